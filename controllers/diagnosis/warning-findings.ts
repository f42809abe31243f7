import { blameRequest } from '../../pkg/findings/blame.ts';
import { TAKEN_UP, warningsAbout, type Warning } from '../../pkg/findings/details.ts';
import { isEcho } from '../../pkg/findings/error-class.ts';
import { refId, refOf, withBlame, type Finding, type Ref } from '../../pkg/findings/finding.ts';
import { ADMIN, describe, OWNER } from '../../pkg/findings/remedies.ts';
import { driverAdmin, type Operation } from '../../pkg/findings/request.ts';
import { formatAge } from '../../pkg/model/duration.ts';
import { keyOf, type Meta } from '../../pkg/model/meta.ts';
import { REASONS } from '../../pkg/model/reasons.ts';
import type { Link } from './chain.ts';
import { PULLS_IMAGE } from './kubelet-findings.ts';
import type { Snapshot } from './snapshot.ts';

/** Warning events that no other finding accounts for, so that none is passed over in silence. */

/** The API server keeps an event for an hour by default. */
const RECENT_MS = 3_600_000;
/** Anyone with a namespace can make events without end. */
const MOST_PER_OBJECT = 5;
/** Each component adds its own words in front of an error, so two reports of it share only their end. */
const TAIL = 40;

/** Whose request an event with this reason reports. */
const OPERATIONS = new Map<string, Operation>([
  ['ProvisioningFailed', 'provision'],
  ['FailedAttachVolume', 'attach'],
  ['FailedMount', 'mount'],
  ['FailedMapVolume', 'mount'],
  ['VolumeResizeFailed', 'expand'],
  ['FileSystemResizeFailed', 'node-expand'],
  ['VolumeModifyFailed', 'modify'],
  ['VolumeFailedDelete', 'delete'],
]);

/** Events that only repeat, in other words, what a finding has from the objects' status. */
const REPEATS = new Map<string, readonly Finding['reason'][]>([
  ['BackOff', ['PodStuck', 'ContainerVolumeError', 'VolumeFull']],
  ['FailedScheduling', ['Unschedulable', 'PodStuck']],
  ['FailedAttachVolume', ['AttachFailed', 'AttachedElsewhere']],
  ['WaitingForFence', ['NodeUnreachable', 'ForcedDetach']],
  ['ForceDetach', ['ForcedDetach']],
]);
/** Our controllers' events about a wait that the objects show. While the wait lasts, there is a finding for it. */
const OWN_WAITS = new Set([
  'WaitingForFence',
  ...Object.entries(REASONS).flatMap(([reason, traits]) => ('waits' in traits ? reason : [])),
]);

const ABOUT_STORAGE = /volume|mount|attach|\bdisk|file ?system|storage|\bcsi|\bpvc?\b/i;

function objectOf(view: Snapshot, ref: Ref): Meta | undefined {
  const { pods: pod, claims: pvc, volumes: pv, attachments: volumeattachment, nodes: node, classes } = view;
  const tables = {
    pod,
    pvc,
    pv,
    volumeattachment,
    node,
    storageclass: classes,
    volumesnapshot: view.volumeSnapshots,
    ...view.owners,
  };
  return ref.kind in tables ? tables[ref.kind as keyof typeof tables].get(keyOf(ref)) : undefined;
}

/** Whether the step that the event is about has since been done. */
function isOvertaken(view: Snapshot, ref: Ref, { reason, lastAt }: Warning): boolean {
  if (OWN_WAITS.has(reason) && !view.volumes.hidden) return true;
  const operation = OPERATIONS.get(reason);
  if (ref.kind === 'pvc') {
    const claim = view.claims.get(keyOf(ref));
    if (operation === 'expand' || operation === 'node-expand')
      return !!claim?.capacity && claim.capacity.nanos >= claim.request.nanos;
    return (
      claim?.phase === 'Bound' && (operation === 'provision' || ['FailedBinding', 'VolumeMismatch'].includes(reason))
    );
  }
  const pod = ref.kind === 'pod' ? view.pods.get(keyOf(ref)) : undefined;
  if (reason === 'FailedScheduling') return !!pod?.nodeName;
  return (
    (operation === 'attach' || operation === 'mount') &&
    !!pod?.containers.some(({ changedAt, fault = '' }) => changedAt > lastAt || PULLS_IMAGE.test(fault))
  );
}

function findingOf(view: Snapshot, object: Ref, warning: Warning): Finding {
  const { reason, message: error, firstAt, lastAt } = warning;
  const pod = object.kind === 'pod' ? view.pods.get(keyOf(object)) : undefined;
  const claim = view.claims.get(
    object.kind === 'pvc' ? keyOf(object) : ((pod?.claims.length === 1 ? pod.claims[0] : '') ?? ''),
  );
  const volume = view.volumes.get(object.kind === 'pv' ? object.name : (claim?.volumeName ?? ''));
  const driver = volume?.source.driver ?? view.classes.get(claim?.className ?? '')?.provisioner;
  const isPast = isOvertaken(view, object, warning);
  const owner = object.namespace ? OWNER : ADMIN;
  const finding: Finding = {
    reason: 'RecentWarning',
    severity: isPast ? 'info' : undefined,
    object,
    message: `${reason}, last ${formatAge(Math.max(0, view.now - lastAt))} ago${isPast ? ' and since overtaken' : ''}: ${error}`,
    since: firstAt,
    ...(driver && !isPast && (!pod || ABOUT_STORAGE.test(reason))
      ? describe(
          driverAdmin(driver),
          object,
          "If it recurs, check the volume's health in the storage, and fix what the event names",
        )
      : describe(owner, object, isPast ? 'Nothing, unless it recurs' : 'If it recurs, fix what the event names')),
  };
  const operation = OPERATIONS.get(reason);
  if (!operation || isPast) return finding;
  if (isEcho(warning))
    return {
      ...finding,
      ...describe(owner, object, 'It says only that the request is late, so fix any other finding first'),
    };
  const asked = pod && operation === 'expand' ? 'node-expand' : operation;
  return withBlame(
    finding,
    blameRequest(view, { operation: asked, error, object, driver, claim, volume, pod, node: pod?.nodeName }),
  );
}

function unaccounted(view: Snapshot, ref: Ref, findings: readonly Finding[]): Warning[] {
  const object = objectOf(view, ref);
  const shown = new Map<string, Warning>();
  for (const warning of object ? warningsAbout(view.warnings, object) : []) {
    const { reason, message, lastAt } = warning;
    if (view.now - lastAt > RECENT_MS || shown.size >= MOST_PER_OBJECT) break;
    if (reason === TAKEN_UP) continue;
    const tail = message.trim().slice(-TAIL);
    const accounts = (finding: Finding): boolean =>
      finding.reason === reason || finding.message.includes(tail) || !!REPEATS.get(reason)?.includes(finding.reason);
    // Retries differ only in their times and request IDs.
    const kind = `${reason} ${message.replace(/\S+/g, (word) => (/\d/.test(word) ? '' : word))}`;
    if (!shown.has(kind) && !findings.some(accounts)) shown.set(kind, warning);
  }
  return [...shown.values()];
}

function objectsOf(view: Snapshot, links: readonly Link[]): Ref[] {
  return links.flatMap(({ kind, name, namespace, children }) => {
    const key = keyOf({ name, namespace });
    const claim = kind === 'pvc' ? view.claims.get(key) : undefined;
    const node = kind === 'pod' ? view.pods.get(key)?.nodeName : undefined;
    return [
      { kind, name, namespace },
      ...(node ? [refOf('node', { name: node })] : []),
      ...(claim?.className ? [refOf('storageclass', { name: claim.className })] : []),
      ...(claim?.dataSource && !claim.volumeName ? [refOf('volumesnapshot', claim.dataSource)] : []),
      ...objectsOf(view, children),
    ];
  });
}

function byObject(findings: readonly Finding[]): Map<string, Finding[]> {
  const groups = new Map<string, Finding[]>();
  for (const finding of findings) {
    const group = groups.get(refId(finding.object)) ?? [];
    groups.set(refId(finding.object), group);
    group.push(finding);
  }
  return groups;
}

/** For `explain`: every recent Warning on any object of the chain. */
export function chainWarnings(view: Snapshot, chain: readonly Link[], findings: readonly Finding[]): Finding[] {
  const objects = new Map(objectsOf(view, chain).map((ref) => [refId(ref), ref]));
  const own = byObject(findings);
  // An event on a pod is often accounted for on its claim or attachment. In a large answer, only the first few are tried.
  const first = findings.slice(0, 50);
  return [...objects].flatMap(([id, ref]) =>
    unaccounted(view, ref, [...(own.get(id) ?? []), ...first]).map((warning) => findingOf(view, ref, warning)),
  );
}

function* auditedObjects(view: Snapshot): Generator<Ref> {
  for (const claim of view.claims.values()) yield refOf('pvc', claim);
  for (const volume of view.volumes.values()) yield refOf('pv', volume);
  for (const attachment of view.attachments.values()) yield refOf('volumeattachment', attachment);
  for (const pod of view.pods.values()) if (pod.phase === 'Running') yield refOf('pod', pod);
}

/** For `doctor`: those about storage that still hold, for each object whose ID is not among the explained. */
export function* storageWarnings(view: Snapshot, explained: ReadonlySet<string>): Generator<Finding[]> {
  for (const ref of auditedObjects(view))
    yield (explained.has(refId(ref)) ? [] : unaccounted(view, ref, []))
      .filter(({ reason }) => ref.kind !== 'pod' || ABOUT_STORAGE.test(reason))
      .filter((warning) => !isOvertaken(view, ref, warning))
      .map((warning) => findingOf(view, ref, warning));
}
