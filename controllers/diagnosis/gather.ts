import type { Client } from '../../pkg/kube/client.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import { areBound, type Claim } from '../../pkg/model/claim.ts';
import { attachmentName, isInTreeAttachable, parseCsiDisk, type DiskName } from '../../pkg/model/disk.ts';
import { attachmentsByNode, attachmentsByVolume } from '../../pkg/model/indexes.ts';
import { keyOf, splitKey, type Meta } from '../../pkg/model/meta.ts';
import { RECYCLER_PREFIX, type Pod } from '../../pkg/model/pod.ts';
import { attachmentsOfDisk } from '../attach-detach/decide-holders.ts';
import { needsAttach, volumesOfPod } from '../attach-detach/desired-state.ts';
import { inTreeAttachablesOf } from '../attach-detach/view.ts';
import type { Snapshot } from './snapshot.ts';
import { TARGET_KINDS, type Target } from './target.ts';

/**
 * No field selector finds the pods of a claim or the attachments of a volume. Those take a list, which the API
 * server's watch cache answers several times faster than etcd does.
 */
const CACHED = { cached: true } as const;

const unique = <T>(items: Iterable<T>): T[] => [...new Set(items)];

/** Reads into the snapshot the chain of one object, and as little else as the decisions allow. */
export async function gather(client: Client, view: Snapshot, target: Target): Promise<void> {
  const { kind, name, namespace } = target;
  const { resource } = TARGET_KINDS[kind];
  const wire = await client.get(resource, target);
  if (!wire)
    throw new Error(
      `${resource.kind} ${JSON.stringify(name)} not found${namespace ? ` in namespace ${namespace}` : ''}`,
    );
  const table = { pod: view.pods, pvc: view.claims, pv: view.volumes, node: view.nodes }[kind];
  table.add(wire);
  const fault = table.malformed.get(keyOf(target));
  if (fault) throw new Error(`${resource.kind} ${JSON.stringify(name)} cannot be read: ${fault}`);
  if (!table.get(keyOf(target))) return;

  await Promise.all([view.classes.list(), view.drivers.list(), readChain(view, target)]);
  await Promise.all([readAlternatives(view), readWarnings(view, target), readHolders(view, target)]);
}

async function readChain(view: Snapshot, target: Target): Promise<void> {
  const { kind, name } = target;
  if (kind === 'node') {
    await Promise.all([
      view.pods.list({ ...CACHED, fieldSelector: `spec.nodeName=${name}` }),
      view.attachments.list(CACHED),
    ]);
    await readVolumesOf(view, view.attachments.by(attachmentsByNode, name));
    await view.claims.fetch([...(view.nodes.get(name)?.records.values() ?? [])].flatMap(({ claims }) => claims));
  }
  const volume = kind === 'pv' ? view.volumes.get(name) : undefined;
  if (volume?.reclaimPolicy === 'Recycle')
    await view.pods.list({ ...CACHED, fieldSelector: `metadata.name=${RECYCLER_PREFIX}${name}` });
  const claimKey = kind === 'pvc' ? keyOf(target) : volume?.claimRef && keyOf(volume.claimRef);
  await view.claims.fetch(claimKey ? [claimKey] : [...view.pods.values()].flatMap(({ claims }) => claims));
  await view.volumes.fetch([...view.claims.values()].map(({ volumeName }) => volumeName));

  const { namespace } = splitKey(claimKey ?? '');
  const hasDeletedClaim = [...view.claims.values()].some(({ deletedAt }) => deletedAt !== undefined);
  await Promise.all([
    claimKey && namespace && readUsers(view, namespace, [claimKey]),
    // A claim that is being deleted is held by all of its pods, not only by the one that was asked about.
    kind === 'pod' && hasDeletedClaim && readUsers(view, target.namespace, [...view.claims.keys()]),
    (view.volumes.hidden || disksOf(view).some((disk) => !isInTreeAttachable(disk))) && view.attachments.list(CACHED),
  ]);
}

/** Narrows the list where it can: no pod has started with a claim that was never bound. */
async function usersSelector(view: Snapshot, claimKeys: readonly string[]): Promise<string | undefined> {
  const claims = claimKeys.map((key) => view.claims.get(key));
  if (!claims.every((claim) => claim?.phase === 'Pending' && !claim.volumeName && claim.deletedAt === undefined))
    return undefined;
  await view.classes.list();
  // Only with delayed binding does it matter that a pod has been given a node by hand.
  const mayDelay = view.classes.hidden || claimKeys.some((key) => isPlaceBound(view, key));
  return mayDelay ? 'status.phase=Pending' : 'spec.nodeName=';
}

async function readUsers(view: Snapshot, namespace: string, claimKeys: readonly string[]): Promise<void> {
  const [key = ''] = claimKeys;
  // Parsing every pod is most of the cost. A pod spells out its claim, unless it is an ephemeral volume.
  const mentioning =
    claimKeys.length === 1 && !view.claims.get(key)?.ownerUid ? JSON.stringify(splitKey(key).name) : undefined;
  const scope = { ...CACHED, namespace, mentioning, fieldSelector: await usersSelector(view, claimKeys) };
  await view.pods.list(scope, (pod) => pod.claims.some((key) => claimKeys.includes(key)));
}

async function readVolumesOf(view: Snapshot, attachments: readonly Attachment[]): Promise<void> {
  await view.volumes.fetch(attachments.map(({ volumeName }) => volumeName));
  await view.claims.fetch(
    attachments.flatMap(({ volumeName, record }) => {
      const claimRef = view.volumes.get(volumeName)?.claimRef;
      return [...(record?.claims ?? []), ...(claimRef ? [keyOf(claimRef)] : [])];
    }),
  );
}

function disksOf(view: Snapshot): DiskName[] {
  return unique([
    ...[...view.volumes.values()].flatMap(({ disk }) => disk ?? []),
    ...[...view.pods.values()].flatMap(({ inline }) => inline.map(({ disk }) => disk)),
  ]);
}

/** The nodes that have the chain's disks, and the pods that keep them there. */
async function readHolders(view: Snapshot, { kind, name }: Target): Promise<void> {
  const disks = disksOf(view).filter((disk) => needsAttach(view, disk));
  const pods = [...view.pods.values()];
  const podVolumes = pods.filter((pod) => pod.nodeName && !pod.terminated).flatMap((pod) => volumesOfPod(view, pod));
  // Another volume may stand for the same disk. That matters only if nothing else explains a missing attachment.
  const isUnexplained = (disk: DiskName): boolean =>
    disks.includes(disk) && !view.attachments.hidden && attachmentsOfDisk(view, disk).length === 0;
  const needsEveryNode =
    disks.some(isInTreeAttachable) ||
    pods.some((pod) => !pod.nodeName && !pod.terminated && pod.claims.some((key) => isPlaceBound(view, key)));
  await Promise.all([
    podVolumes.some(({ disk }) => isUnexplained(disk)) && view.volumes.list(CACHED),
    needsEveryNode && view.nodes.list(CACHED),
  ]);

  const attachments = [
    ...disks.flatMap((disk) => attachmentsOfDisk(view, disk)),
    ...(kind === 'pv' ? view.attachments.by(attachmentsByVolume, name) : []),
  ];
  const podNodes = pods.map(({ nodeName }) => nodeName);
  const holders = unique([
    ...attachments.map(({ nodeName }) => nodeName),
    ...disks
      .filter(isInTreeAttachable)
      .flatMap((disk) => view.nodes.by(inTreeAttachablesOf, disk).map((node) => node.name)),
  ]);
  await Promise.all([
    readVolumesOf(view, attachments),
    view.nodes.fetch([...podNodes, ...holders]),
    view.csiNodes.fetch(podNodes),
    view.attachments.fetch(
      podVolumes.flatMap(({ disk, pod }) => {
        const csi = parseCsiDisk(disk);
        return csi && disks.includes(disk) ? attachmentName(csi, pod.nodeName) : [];
      }),
    ),
  ]);
  const isInChain = (pod: Pod): boolean =>
    pod.claims.some(
      (key) => view.claims.get(key) !== undefined || attachments.some(({ record }) => record?.claims.includes(key)),
    ) || pod.inline.some(({ disk }) => disks.includes(disk));
  await Promise.all(
    holders.map((node) => view.pods.list({ ...CACHED, fieldSelector: `spec.nodeName=${node}` }, isInChain)),
  );
}

/** Whether the claim's volume, or one that it may yet get, can limit where a pod runs. */
function isPlaceBound(view: Snapshot, claimKey: string): boolean {
  const claim = view.claims.get(claimKey);
  if (!claim) return false;
  if (claim.volumeName) return view.volumes.get(claim.volumeName)?.nodeAffinity !== undefined;
  return view.classes.get(claim.className ?? '')?.waitsForConsumer ?? false;
}

/** Every volume is a candidate for a claim that has none. */
async function readAlternatives(view: Snapshot): Promise<void> {
  const claims = [...view.claims.values()];
  const isUnclaimed = ({ volumeName }: Claim): boolean => view.volumes.get(volumeName)?.claimRef === undefined;
  const named = claims.filter((claim) => view.volumes.get(claim.volumeName) && isUnclaimed(claim));
  await Promise.all([
    claims.some(({ volumeName }) => !volumeName) && view.volumes.list(CACHED),
    // Another claim may have a right to a volume that was made again.
    ...named.map(({ volumeName }) => view.claims.list({ ...CACHED, mentioning: JSON.stringify(volumeName) })),
    view.attributesClasses.fetch(
      claims.flatMap(({ attributesClass: wanted, currentAttributesClass, modifyStatus }) =>
        wanted === currentAttributesClass && !modifyStatus ? [] : [wanted, modifyStatus?.target ?? ''],
      ),
    ),
  ]);
}

/** The API server keeps no cache of events, so they are read only for objects that wait, and once a namespace. */
async function readWarnings(view: Snapshot, { kind }: Target): Promise<void> {
  const waiting: Meta[] = [
    ...[...view.pods.values()].filter((pod) => pod.nodeName && pod.phase === 'Pending' && kind !== 'pv'),
    ...[...view.claims.values()].filter((claim) => {
      const volume = view.volumes.get(claim.volumeName);
      const isBound = volume ? areBound(claim, volume) : claim.phase === 'Bound';
      return !isBound || claim.request.nanos > (claim.capacity?.nanos ?? 0n);
    }),
    ...[...view.volumes.values()].filter(
      ({ phase, reclaimPolicy }) => phase === 'Released' && reclaimPolicy === 'Delete',
    ),
  ];
  const namespaces = unique(waiting.map(({ namespace }) => namespace || 'default'));
  await Promise.all(namespaces.map((namespace) => view.warnings.list({ namespace, fieldSelector: 'type=Warning' })));
}
