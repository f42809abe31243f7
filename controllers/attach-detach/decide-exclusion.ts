import type { Attachment } from '../../pkg/model/attachment.ts';
import { warning, type Event } from '../../pkg/model/decision.ts';
import { attachmentName, isInTreeAttachable, parseCsiDisk, type DiskName } from '../../pkg/model/disk.ts';
import { attachmentsByVolume } from '../../pkg/model/indexes.ts';
import type { Node } from '../../pkg/model/node.ts';
import { PODS } from '../../pkg/model/resources.ts';
import type { Holder, AttachDecision } from './actions.ts';
import { forceDetachAt, factsOf, type Facts } from './facts.ts';
import { recordOf, podVolumesOfDisk, type PodVolume } from './desired-state.ts';
import { nodeStateOf, timeoutFor } from './node-state.ts';
import {
  attachmentsByDisk,
  attachmentTopic,
  inTreeAttachablesOf,
  nodesByInTreeInUse,
  nodeTopic,
  unrecordedByDriver,
  volumesByDisk,
  type AttachView,
  type VolumeOnNode,
} from './view.ts';

/** `overridden` are attachments that still exist and no longer count. */
export type Exclusion = { readonly blocked: AttachDecision } | { readonly overridden: readonly Holder[] };

/** Every VolumeAttachment of a disk, whoever made it and in whatever state. */
export function attachmentsOfDisk(view: AttachView, disk: DiskName): Attachment[] {
  const viaVolumes = view.volumes
    .by(volumesByDisk, disk)
    .flatMap(({ name }) => view.attachments.by(attachmentsByVolume, name));
  // The volume that an attachment names may be gone, or made again for another disk. The attachment's own name is a hash of the disk.
  const csi = parseCsiDisk(disk);
  const nodes = new Set(view.attachments.by(unrecordedByDriver, csi?.driver ?? '').map(({ nodeName }) => nodeName));
  const viaName = [...nodes]
    .flatMap((node) => (csi && view.attachments.get(attachmentName(csi, node))) ?? [])
    .filter((attachment) => !attachment.disk && !viaVolumes.includes(attachment));
  return [
    ...view.attachments.by(attachmentsByDisk, disk),
    ...viaVolumes.filter((attachment) => !attachment.disk),
    ...viaName,
  ];
}

function csiHolders(view: AttachView, disk: DiskName, now: number): Holder[] {
  return attachmentsOfDisk(view, disk).map((attachment) => {
    const { nodeName: node, deletedAt, detachError, safeToDetach } = attachment;
    const record = recordOf(view, attachment);
    const volume = view.volumes.get(attachment.volumeName);
    const holder = { node, attachment, manyNodes: record?.manyNodes ?? volume?.source.manyNodes };
    if (deletedAt === undefined || detachError === undefined) return holder;
    // A node that is only NotReady may still be writing, however long its detach has been failing.
    const nodeState = nodeStateOf(view, { node, disk }, now, { record, safeToDetach });
    if (nodeState.fence) return { ...holder, lapsesAt: now };
    const className = volume?.className ?? record?.className ?? '';
    return nodeState.deletedAt === undefined
      ? holder
      : { ...holder, lapsesAt: nodeState.deletedAt + timeoutFor(view, className, record) };
  });
}

/** Nodes that list or record an iSCSI or Fibre Channel disk. */
function listingNodes(view: AttachView, disk: DiskName): Holder[] {
  // A kubelet can write its Node's record, and must not keep a shared volume from the other nodes.
  const volumes = view.volumes.by(volumesByDisk, disk);
  const isShared = volumes.length > 0 && volumes.every(({ source }) => source.manyNodes);
  return view.nodes
    .by(inTreeAttachablesOf, disk)
    .map(({ name, records }) => ({ node: name, manyNodes: isShared || records.get(disk)?.manyNodes }));
}

/** The entry went with its Node, but the machine may still have the disk mounted. */
function deletedNodes(view: AttachView, disk: DiskName): Holder[] {
  const withRunningPod = podVolumesOfDisk(view, disk)
    .filter(({ pod }) => pod.phase === 'Running' && !pod.shutDown && !view.nodes.get(pod.nodeName))
    .filter(({ pod }) => !view.nodes.recentlyDeleted.get(pod.nodeName)?.last.fenced)
    .map(({ pod, manyNodes }) => ({ node: pod.nodeName, manyNodes }));
  const seenDeleted = [...view.nodes.recentlyDeleted.values()].flatMap(({ last, at, final }) => {
    const record = last.records.get(disk);
    if (!record && !last.attached.has(disk)) return [];
    if (final && (last.fenced || !last.inUse.has(disk))) return [];
    const className = view.volumes.by(volumesByDisk, disk)[0]?.className ?? record?.className ?? '';
    return { node: last.name, manyNodes: record?.manyNodes, lapsesAt: at + timeoutFor(view, className, record) };
  });
  return [...withRunningPod, ...seenDeleted];
}

/** Nodes that report the disk in use. A kubelet does that while it only waits, so one with a pod is left to `preferredNode`. */
function reportingNodes(view: AttachView, disk: DiskName, now: number): Holder[] {
  return view.nodes.by(nodesByInTreeInUse, disk).flatMap(({ name: node, managed, fenced }) => {
    const facts = factsOf(view, { node, disk }, now, undefined);
    if (fenced || (managed && facts.podVolumes.length)) return [];
    return { node, onlyReported: true, lapsesAt: forceDetachAt(facts) };
  });
}

function inTreeHolders(view: AttachView, { node, disk }: VolumeOnNode, now: number): Holder[] {
  const byNode = new Map<string, Holder>();
  for (const holder of [...listingNodes(view, disk), ...deletedNodes(view, disk), ...reportingNodes(view, disk, now)])
    if (holder.node !== node && !byNode.has(holder.node)) byNode.set(holder.node, holder);
  return [...byNode.values()];
}

/** When several nodes want a free disk, it goes to the one that has it mounted, and else to the oldest pod. */
function preferredNode(
  view: AttachView,
  { node: own, disk }: VolumeOnNode,
  podVolumes: readonly PodVolume[],
): string | undefined {
  /** No driver would refuse a second mount of this disk, and the node may have had it before its entry was lost. */
  const mayHaveHadIt = ({ records, ready, inUse }: Node): boolean =>
    isInTreeAttachable(disk) && inUse.has(disk) && (records.has(disk) || !ready);
  const score = ({ pod }: PodVolume): number => {
    const node = view.nodes.get(pod.nodeName);
    const signs = [pod.phase === 'Running', node !== undefined && mayHaveHadIt(node), node?.inUse.has(disk) === true];
    // Each sign outweighs all that follow it.
    return signs.reduce((sum, sign) => 2 * sum + Number(sign), 0);
  };
  const outranks = (a: PodVolume, b: PodVolume): boolean =>
    (score(a) - score(b) || b.pod.createdAt - a.pod.createdAt) > 0;
  const canTakeIt = ({ pod }: PodVolume): boolean => {
    const node = view.nodes.get(pod.nodeName);
    if (!node?.managed || node.fenced || node.name === own) return false;
    return node.ready || (!pod.shutDown && (pod.phase === 'Running' || mayHaveHadIt(node)));
  };
  return podVolumesOfDisk(view, disk).find(
    (rival) => canTakeIt(rival) && podVolumes.every((podVolume) => outranks(rival, podVolume)),
  )?.pod.nodeName;
}

function describe({ node, attachment, onlyReported }: Holder, view: AttachView): string {
  if (onlyReported) return `reported in use by node ${node}`;
  if (attachment?.deletedAt === undefined)
    return view.nodes.get(node) ? `attached to node ${node}` : `attached to deleted node ${node}`;
  return attachment.detachError === undefined
    ? `being detached from node ${node}`
    : `failing to detach from node ${node}: ${attachment.detachError}`;
}

function multiAttachEvent({ pod, name }: PodVolume, others: readonly PodVolume[], state: string): Event {
  // A pod's owner may not be allowed to learn the names of pods in other namespaces.
  const near = [
    ...new Set(others.filter((other) => other.pod.namespace === pod.namespace).map((other) => other.pod.name)),
  ].sort();
  const far = new Set(others.filter((other) => other.pod.namespace !== pod.namespace).map((other) => other.pod.uid))
    .size;
  const users = [near.length ? `pod(s) ${near.join(', ')}` : '', far ? `${far} pod(s) in different namespaces` : '']
    .filter(Boolean)
    .join(' and ');
  const why = users ? `Volume is already used by ${users}` : 'Volume is already exclusively attached to one node';
  return warning(PODS, pod, 'FailedAttachVolume', `Multi-Attach error for volume "${name}" ${why}. It is ${state}`);
}

/** Whether a node that does not have the disk may get it. */
export function decideExclusion(facts: Facts): Exclusion {
  const { view, volumeOnNode, podVolumes, record, now } = facts;
  const { disk } = volumeOnNode;
  const { manyNodes } = record;
  const isCsi = parseCsiDisk(disk) !== undefined;
  const all = isCsi ? csiHolders(view, disk, now) : inTreeHolders(view, volumeOnNode, now);
  const rivals = all.filter((holder) => !manyNodes || holder.manyNodes === false);
  const holders = rivals.filter(({ lapsesAt = Infinity }) => lapsesAt > now);
  if (holders.length) return { blocked: heldElsewhere(facts, holders) };

  const reserved = view.expectations?.nodes(isCsi ? 'attach' : 'report', disk) ?? [];
  const isExclusive = (node: string): boolean =>
    !manyNodes || podVolumesOfDisk(view, disk, node).some((podVolume) => !podVolume.manyNodes);
  const isContested = !manyNodes && reserved.length === 0 && podVolumes.length > 0;
  const ahead = isContested
    ? preferredNode(view, volumeOnNode, podVolumes)
    : reserved.find((node) => node !== volumeOnNode.node && isExclusive(node));
  if (ahead === undefined) return { overridden: rivals };
  const message = `volume ${podVolumes[0]?.name ?? disk} can be attached to one node only, and goes to node ${ahead} first`;
  const wait = { reason: 'AttachedElsewhere', message, wakeOn: [disk, nodeTopic(ahead)], routine: true } as const;
  return { blocked: { wait, holders: [{ node: ahead }] } };
}

function heldElsewhere({ view, volumeOnNode, podVolumes }: Facts, holders: readonly Holder[]): AttachDecision {
  const { disk } = volumeOnNode;
  const state = holders
    .map((holder) => describe(holder, view))
    .sort()
    .join(' and ');
  const others = holders.flatMap(({ node }) => (node === volumeOnNode.node ? [] : podVolumesOfDisk(view, disk, node)));
  const lapsesAt = Math.max(...holders.map((holder) => holder.lapsesAt ?? Infinity));
  const wakeOn = [
    disk,
    ...holders.map(({ node }) => nodeTopic(node)),
    ...holders.flatMap(({ attachment }) => (attachment ? attachmentTopic(attachment.name) : [])),
  ];
  const message = `volume ${podVolumes[0]?.name ?? disk} can be attached to one node only, and is ${state}`;
  return {
    wait: { reason: 'AttachedElsewhere', message, until: Number.isFinite(lapsesAt) ? lapsesAt : undefined, wakeOn },
    holders,
    events: podVolumes.map((podVolume) => multiAttachEvent(podVolume, others, state)),
  };
}
