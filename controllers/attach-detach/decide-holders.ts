import type { Attachment } from '../../pkg/model/attachment.ts';
import { timeoutEndsAt } from '../../pkg/model/brake.ts';
import { attachmentName, parseCsiDisk, type DiskName } from '../../pkg/model/disk.ts';
import { volumesByDisk } from '../../pkg/model/indexes.ts';
import { ATTACHER_FINALIZER } from '../../pkg/model/names.ts';
import type { Holder } from './actions.ts';
import { podVolumesOfDisk, recordOf } from './desired-state.ts';
import { factsOf, forceDetachAt } from './facts.ts';
import { mayAttachFor, nodeStateOf, timeoutFor } from './node-state.ts';
import {
  attachmentsByDisk,
  exclusiveByDisk,
  inTreeAttachablesOf,
  nodesByInTreeInUse,
  unrecordedByDriver,
  unrecordedByVolume,
  type AttachView,
  type VolumeOnNode,
} from './view.ts';

/** Who has a disk already, and from when each no longer counts. */

/** How long a detach is given before the driver is asked to arbitrate. A deletion's time is rounded down by up to 1 s. */
const DETACH_PATIENCE_MS = 31_000;

/** The attachments of a disk that do not say so themselves. */
function unrecordedOfDisk(view: AttachView, disk: DiskName): Attachment[] {
  const viaVolumes = view.volumes
    .by(volumesByDisk, disk)
    .flatMap(({ name }) => view.attachments.by(unrecordedByVolume, name));
  // The volume that an attachment names may be gone, or made again for another disk. The attachment's own name is a hash of the disk.
  const csi = parseCsiDisk(disk);
  const nodes = new Set(view.attachments.by(unrecordedByDriver, csi?.driver ?? '').map(({ nodeName }) => nodeName));
  const viaName = [...nodes].flatMap((node) => (csi && view.attachments.get(attachmentName(csi, node))) ?? []);
  return [...new Set([...viaVolumes, ...viaName.filter((attachment) => !attachment.disk)])];
}

/** From when a single-node disk may get a second attachment beside this one. docs/safety.md has the rule as a table. */
function lapsesAt(view: AttachView, attachment: Attachment, disk: DiskName, now: number): number {
  const { nodeName, deletedAt, detachError, safeToDetach, finalizers } = attachment;
  // Another finalizer is how a fencer asks for time to cut the node off.
  if (deletedAt === undefined || !finalizers.every((name) => name.startsWith(ATTACHER_FINALIZER))) return Infinity;
  const volumeOnNode = { node: nodeName, disk };
  const record = recordOf(view, attachment);
  const state = nodeStateOf(view, volumeOnNode, now, { record, safeToDetach });
  const patienceEndsAt = deletedAt + DETACH_PATIENCE_MS;
  if (state.fence) return detachError === undefined ? patienceEndsAt : now;
  if (state.node?.attached.has(disk) || view.expectations?.until('report', volumeOnNode) !== undefined) return Infinity;
  if (!state.mayBeMounted || view.memory?.wasNeverListed(volumeOnNode)) return patienceEndsAt;
  // A node that is only NotReady may still be writing, however long its detach has been failing.
  if (state.deletedAt === undefined) return Infinity;
  const className = view.volumes.get(attachment.volumeName)?.className ?? record?.className ?? '';
  return Math.max(patienceEndsAt, timeoutEndsAt(view.brake, state.deletedAt, timeoutFor(view, className, record)));
}

/** For a multi-node use it leaves out attachments that are recorded as multi-node, of which there may be thousands. */
export function csiHolders(view: AttachView, disk: DiskName, manyNodes: boolean, now: number): Holder[] {
  const recorded = view.attachments.by(manyNodes ? exclusiveByDisk : attachmentsByDisk, disk);
  return [...recorded, ...unrecordedOfDisk(view, disk)].map((attachment) => ({
    node: attachment.nodeName,
    attachment,
    manyNodes: recordOf(view, attachment)?.manyNodes ?? view.volumes.get(attachment.volumeName)?.source.manyNodes,
    lapsesAt: lapsesAt(view, attachment, disk, now),
  }));
}

/** Whether a single-node disk's one attachment is elsewhere and stays, so that nothing on this node affects who gets it. */
export function isHeldByAnotherNode(view: AttachView, { node, disk }: VolumeOnNode): boolean {
  const [only, second] = view.attachments.by(attachmentsByDisk, disk, 2);
  return !second && only?.record?.manyNodes === false && only.deletedAt === undefined && only.nodeName !== node;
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
    const lapsesAt = timeoutEndsAt(view.brake, at, timeoutFor(view, className, record));
    return { node: last.name, manyNodes: record?.manyNodes, lapsesAt };
  });
  return [...withRunningPod, ...seenDeleted];
}

/** Nodes that report the disk in use. A kubelet does that while it only waits, so one that may get it is left to `preferredNode`. */
function reportingNodes(view: AttachView, disk: DiskName, now: number): Holder[] {
  return view.nodes.by(nodesByInTreeInUse, disk).flatMap(({ name: node, managed, fenced, ready }) => {
    const facts = factsOf(view, { node, disk }, now, undefined);
    const mayGetIt = managed && facts.podVolumes.some(({ pod }) => mayAttachFor(pod, ready));
    if (fenced || mayGetIt || !facts.nodeState.mayBeMounted) return [];
    return { node, onlyReported: true, lapsesAt: forceDetachAt(facts) };
  });
}

export function inTreeHolders(view: AttachView, { node, disk }: VolumeOnNode, now: number): Holder[] {
  const byNode = new Map<string, Holder>();
  for (const holder of [...listingNodes(view, disk), ...deletedNodes(view, disk), ...reportingNodes(view, disk, now)])
    if (holder.node !== node && !byNode.has(holder.node)) byNode.set(holder.node, holder);
  return [...byNode.values()];
}
