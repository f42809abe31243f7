import type { Attachment } from '../../pkg/model/attachment.ts';
import { warning, type Notice } from '../../pkg/model/decision.ts';
import { attachmentName, isDirectDisk, parseCsiDisk, type DiskName } from '../../pkg/model/disk.ts';
import { attachmentsByVolume } from '../../pkg/model/indexes.ts';
import type { Node } from '../../pkg/model/node.ts';
import { PODS } from '../../pkg/model/resources.ts';
import type { Holder, PairDecision } from './actions.ts';
import { forceDetachAt, gather, type Facts } from './decide-facts.ts';
import { recordOf, usesOfDisk, type Use } from './demand.ts';
import { standingOf, timeoutFor } from './failover.ts';
import {
  attachmentsByDisk,
  attachmentTopic,
  directDisksOf,
  nodesByDirectUse,
  nodeTopic,
  unrecordedByDriver,
  volumesByDisk,
  type AttachView,
  type Pair,
} from './view.ts';

/** `overridden` are attachments that still exist and no longer count. */
export type Exclusion = { readonly blocked: PairDecision } | { readonly overridden: readonly Holder[] };

/** Every VolumeAttachment of a disk, whoever made it and in whatever state. */
export function attachmentsOfDisk(view: AttachView, disk: DiskName): Attachment[] {
  const viaVolumes = view.volumes
    .by(volumesByDisk, disk)
    .flatMap(({ name }) => view.attachments.by(attachmentsByVolume, name));
  // The volume that an attachment names may be gone, or made again for another disk. Its name still tells.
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
    const standing = standingOf(view, { node, disk }, now, { record, safeToDetach });
    if (standing.fence) return { ...holder, lapsesAt: now };
    const className = volume?.className ?? record?.className ?? '';
    return standing.deletedAt === undefined
      ? holder
      : { ...holder, lapsesAt: standing.deletedAt + timeoutFor(view, className, record) };
  });
}

/** Nodes that list or record an iSCSI or Fibre Channel disk. */
function listingNodes(view: AttachView, disk: DiskName): Holder[] {
  // A kubelet can write its Node's record, and must not keep a shared volume from the other nodes.
  const volumes = view.volumes.by(volumesByDisk, disk);
  const isShared = volumes.length > 0 && volumes.every(({ source }) => source.manyNodes);
  return view.nodes
    .by(directDisksOf, disk)
    .map(({ name, records }) => ({ node: name, manyNodes: isShared || records.get(disk)?.manyNodes }));
}

/** The entry went with its Node, but the machine may still have the disk mounted. */
function deletedNodes(view: AttachView, disk: DiskName): Holder[] {
  const withRunningPod = usesOfDisk(view, disk)
    .filter(({ pod }) => pod.phase === 'Running' && !pod.shutDown && !view.nodes.get(pod.nodeName))
    .filter(({ pod }) => !view.nodes.departed.get(pod.nodeName)?.last.fenced)
    .map(({ pod, manyNodes }) => ({ node: pod.nodeName, manyNodes }));
  const seenDeleted = [...view.nodes.departed.values()].flatMap(({ last, at, final }) => {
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
  return view.nodes.by(nodesByDirectUse, disk).flatMap(({ name: node, managed, fenced }) => {
    const facts = gather(view, { node, disk }, now, undefined);
    if (fenced || (managed && facts.uses.length)) return [];
    return { node, onlyReported: true, lapsesAt: forceDetachAt(facts) };
  });
}

function directHolders(view: AttachView, { node, disk }: Pair, now: number): Holder[] {
  const byNode = new Map<string, Holder>();
  for (const holder of [...listingNodes(view, disk), ...deletedNodes(view, disk), ...reportingNodes(view, disk, now)])
    if (holder.node !== node && !byNode.has(holder.node)) byNode.set(holder.node, holder);
  return [...byNode.values()];
}

/** When several nodes want a free disk, it goes to the one that has it mounted, and else to the oldest pod. */
function preferredNode(view: AttachView, { node: own, disk }: Pair, uses: readonly Use[]): string | undefined {
  /** No driver would refuse a second mount of this disk, and the node may have had it before its entry was lost. */
  const mayHaveHadIt = ({ records, ready, inUse }: Node): boolean =>
    isDirectDisk(disk) && inUse.has(disk) && (records.has(disk) || !ready);
  const score = ({ pod }: Use): number => {
    const node = view.nodes.get(pod.nodeName);
    const signs = [pod.phase === 'Running', node !== undefined && mayHaveHadIt(node), node?.inUse.has(disk) === true];
    // Each sign outweighs all that follow it.
    return signs.reduce((sum, sign) => 2 * sum + Number(sign), 0);
  };
  const outranks = (a: Use, b: Use): boolean => (score(a) - score(b) || b.pod.createdAt - a.pod.createdAt) > 0;
  const canTakeIt = ({ pod }: Use): boolean => {
    const node = view.nodes.get(pod.nodeName);
    if (!node?.managed || node.fenced || node.name === own) return false;
    return node.ready || (!pod.shutDown && (pod.phase === 'Running' || mayHaveHadIt(node)));
  };
  return usesOfDisk(view, disk).find((rival) => canTakeIt(rival) && uses.every((use) => outranks(rival, use)))?.pod
    .nodeName;
}

function describe({ node, attachment, onlyReported }: Holder, view: AttachView): string {
  if (onlyReported) return `reported in use by node ${node}`;
  if (attachment?.deletedAt === undefined)
    return view.nodes.get(node) ? `attached to node ${node}` : `attached to deleted node ${node}`;
  return attachment.detachError === undefined
    ? `being detached from node ${node}`
    : `failing to detach from node ${node}: ${attachment.detachError}`;
}

function multiAttachNotice({ pod, name }: Use, others: readonly Use[], state: string): Notice {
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

/** Whether a pair that has no attachment of its own may get one. */
export function decideExclusion(facts: Facts): Exclusion {
  const { view, pair, uses, record, now } = facts;
  const { disk } = pair;
  const { manyNodes } = record;
  const isCsi = parseCsiDisk(disk) !== undefined;
  const all = isCsi ? csiHolders(view, disk, now) : directHolders(view, pair, now);
  const rivals = all.filter((holder) => !manyNodes || holder.manyNodes === false);
  const holders = rivals.filter(({ lapsesAt = Infinity }) => lapsesAt > now);
  if (holders.length) return { blocked: heldElsewhere(facts, holders) };

  const reserved = view.unsettled?.nodes(isCsi ? 'attach' : 'report', disk) ?? [];
  const isExclusive = (node: string): boolean =>
    !manyNodes || usesOfDisk(view, disk, node).some((use) => !use.manyNodes);
  const isContested = !manyNodes && reserved.length === 0 && uses.length > 0;
  const ahead = isContested
    ? preferredNode(view, pair, uses)
    : reserved.find((node) => node !== pair.node && isExclusive(node));
  if (ahead === undefined) return { overridden: rivals };
  const message = `volume ${uses[0]?.name ?? disk} can be attached to one node only, and goes to node ${ahead} first`;
  const wait = { reason: 'AttachedElsewhere', message, wakeOn: [disk, nodeTopic(ahead)], routine: true } as const;
  return { blocked: { wait, holders: [{ node: ahead }] } };
}

function heldElsewhere({ view, pair, uses }: Facts, holders: readonly Holder[]): PairDecision {
  const { disk } = pair;
  const state = holders
    .map((holder) => describe(holder, view))
    .sort()
    .join(' and ');
  const others = holders.flatMap(({ node }) => (node === pair.node ? [] : usesOfDisk(view, disk, node)));
  const lapsesAt = Math.max(...holders.map((holder) => holder.lapsesAt ?? Infinity));
  const wakeOn = [
    disk,
    ...holders.map(({ node }) => nodeTopic(node)),
    ...holders.flatMap(({ attachment }) => (attachment ? attachmentTopic(attachment.name) : [])),
  ];
  const message = `volume ${uses[0]?.name ?? disk} can be attached to one node only, and is ${state}`;
  return {
    wait: { reason: 'AttachedElsewhere', message, until: Number.isFinite(lapsesAt) ? lapsesAt : undefined, wakeOn },
    holders,
    notices: uses.map((use) => multiAttachNotice(use, others, state)),
  };
}
