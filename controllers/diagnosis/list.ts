import type { DetailedPod } from '../../pkg/findings/details.ts';
import { refId, refOf, severityOf, worstFirst, type Finding, type Ref } from '../../pkg/findings/finding.ts';
import type { Client } from '../../pkg/kube/client.ts';
import { isForbidden } from '../../pkg/kube/errors.ts';
import { attachmentsByVolume, podsByClaim } from '../../pkg/model/indexes.ts';
import { compareText, keyOf, metaOf } from '../../pkg/model/meta.ts';
import { PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, type Resource } from '../../pkg/model/resources.ts';
import { isOfBackingDisk, type Usage } from '../../pkg/model/usage.ts';
import { systemClock as clock } from '../../pkg/time/clock.ts';
import { candidatesFor, ownerAmong } from '../statefulset-claims/decide-owner.ts';
import { audit } from './audit.ts';
import { diagnose } from './diagnose.ts';
import { gather, gatherCluster } from './gather.ts';
import { inventory, sees, type Item } from './inventory.ts';
import { measure } from './gather-usage.ts';
import { Snapshot, type GivenSettings } from './snapshot.ts';

export interface ListOptions {
  /** Undefined for all namespaces. */
  readonly namespace: string | undefined;
  readonly selector: string | undefined;
  readonly readsUsage: boolean;
}

export interface Row extends Item {
  readonly object: Ref;
  readonly className: string;
  /** As kubectl takes them, such as `sts/db`. */
  readonly workloads: readonly string[];
  readonly nodes: readonly string[];
  readonly usage: Usage | undefined;
  /** The figures are those of a larger disk that the volume is a folder of. */
  readonly sharesDisk: boolean;
  readonly finding: Finding | undefined;
}

export interface Listing {
  readonly rows: readonly Row[];
  readonly namespace: string | undefined;
  /** What could not be seen, so that a gap in the table is not taken for a fact. */
  readonly notes: readonly string[];
  readonly now: number;
}

const sorted = (names: readonly string[]): string[] => [...new Set(names)].filter(Boolean).sort(compareText);

function workloadOf({ name, owner, rollout }: DetailedPod): string {
  if (rollout) return `deploy/${rollout.deployment}`;
  if (!owner) return `pod/${name}`;
  const short = owner.isBuiltIn && { StatefulSet: 'sts', DaemonSet: 'ds', ReplicaSet: 'rs' }[owner.kind];
  return `${typeof short === 'string' ? short : owner.kind.toLowerCase()}/${owner.name}`;
}

/** The state column already tells of storage that is merely idle, and a pod's other troubles are not a volume's. */
const isWorthShowing = (finding: Finding): boolean => severityOf(finding) !== 'info' && finding.reason !== 'PodStuck';

/** Finds the worst finding on any of some objects, at a cost that does not grow with the findings. */
function worstAmong(findings: readonly Finding[]): (objects: readonly Ref[]) => Finding | undefined {
  const ranked = worstFirst(findings.filter(isWorthShowing));
  const ranks = new Map(ranked.map(({ object }, rank) => [refId(object), rank] as const).reverse());
  return (objects) => ranked[objects.reduce((best, each) => Math.min(best, ranks.get(refId(each)) ?? best), Infinity)];
}

function rowOf(view: Snapshot, item: Item, worstOf: ReturnType<typeof worstAmong>): Row {
  const { claim, volume, pods } = item;
  const usage = claim && claim.volumeMode !== 'Block' ? view.usage.get(keyOf(claim)) : undefined;
  const live = pods.filter(({ terminated }) => !terminated);
  const attachments = volume ? view.attachments.by(attachmentsByVolume, volume.name) : [];
  // A StatefulSet that was scaled down leaves claims with no pod, and may come back for them.
  const set = claim && !pods.length ? ownerAmong(candidatesFor(view.statefulSets, claim), claim)?.set : undefined;
  const object = claim ? refOf('pvc', claim) : refOf('pv', { name: volume?.name ?? '' });
  return {
    ...{ ...item, object, usage },
    className: volume?.className ?? claim?.className ?? '',
    workloads: set ? [`sts/${set.name}`] : sorted((live.length ? live : pods).map(workloadOf)),
    nodes: sorted([...live, ...attachments.filter(({ attached }) => attached)].map(({ nodeName }) => nodeName)),
    sharesDisk: usage !== undefined && claim !== undefined && isOfBackingDisk(usage, claim),
    finding: worstOf([
      object,
      ...(volume ? [refOf('pv', volume)] : []),
      ...pods.map((pod) => refOf('pod', pod)),
      ...attachments.map((attachment) => refOf('volumeattachment', attachment)),
    ]),
  };
}

/** The keys of the objects that match. The server judges the selector, so it means what it means to kubectl. */
async function matching(client: Client, resource: Resource, labelSelector: string, namespace?: string) {
  const keys = new Set<string>();
  await client
    .each(resource, { namespace, labelSelector }, (wire) => keys.add(keyOf(metaOf(wire))))
    .catch((error: unknown) => {
      if (!isForbidden(error)) throw error;
    });
  return keys;
}

async function selectedItems(client: Client, view: Snapshot, { namespace, selector }: ListOptions): Promise<Item[]> {
  const items = [...inventory(view)].filter((item) => namespace === undefined || item.namespace === namespace);
  if (!selector) return items;
  const [claims, volumes] = await Promise.all([
    matching(client, PERSISTENT_VOLUME_CLAIMS, selector, namespace),
    matching(client, PERSISTENT_VOLUMES, selector),
  ]);
  return items.filter(({ claim, volume }) => (claim ? claims.has(keyOf(claim)) : volumes.has(volume?.name ?? '')));
}

function gapNotes(view: Snapshot, namespace = ''): string[] {
  const known = [view.pods, view.claims].filter((table) => sees(table, namespace));
  const hidden = view.tables.filter((table) => table.hidden && !known.some((each) => each === table));
  const losses = [
    ...(sees(view.claims, namespace) ? [] : ['claims']),
    ...(view.volumes.hidden ? ['volumes with no claim'] : []),
    ...(sees(view.pods, namespace) ? [] : ['workloads', 'usage']),
    'some findings',
  ];
  const resources = sorted(hidden.map(({ kind }) => kind.resource.plural));
  return [
    ...(hidden.length ? [`You may not read ${resources.join(', ')}. Not shown: ${losses.join(', ')}.`] : []),
    ...[view.claims, view.volumes].flatMap(({ kind, malformed }) =>
      [...malformed].map(([key, why]) => `${kind.resource.kind} ${key} cannot be read and is left out: ${why}`),
    ),
  ];
}

/** Every claim and unclaimed volume, of the cluster or of one namespace. */
export async function listVolumes(client: Client, given: GivenSettings, options: ListOptions): Promise<Listing> {
  const { namespace } = options;
  const view = new Snapshot(client, given, clock.now());
  const target = namespace === undefined ? undefined : ({ kind: 'namespace', name: namespace, namespace: '' } as const);
  await (target ? gather(client, view, target) : gatherCluster(view));
  // `gather` finds a volume that has lost its claim only by what a controller has written on it.
  const mayBeOwn = { cached: true, mentioning: JSON.stringify(namespace) };
  if (target) await view.volumes.list(mayBeOwn, ({ claimRef }) => claimRef?.namespace === namespace);
  if (target && !sees(view.claims, target.name))
    throw new Error(`listing persistentvolumeclaims in namespace ${target.name} is forbidden`);

  const items = await selectedItems(client, view, options);
  const mounted = items.flatMap(({ claim }) => (claim && claim.volumeMode !== 'Block' ? keyOf(claim) : []));
  const users = options.readsUsage ? mounted.flatMap((key) => view.pods.by(podsByClaim, key)) : [];
  const usageNotes = await measure(client, view, users);
  const worstOf = worstAmong(target ? diagnose(view, target) : audit(view));
  const rows = items.map((item) => rowOf(view, item, worstOf));
  return { rows, namespace, notes: [...gapNotes(view, namespace), ...usageNotes], now: view.now };
}
