import type { DiskName } from '../../../pkg/model/disk.ts';
import { volumesByDisk } from '../../../pkg/model/indexes.ts';
import type { Holder } from '../actions.ts';
import type { Contest } from '../decide-exclusion.ts';
import { countdownOf, goneSince, timeoutFor, type Countdown } from '../decide-timeout.ts';
import { podVolumesOfDisk } from '../desired-state.ts';
import { factsOf, type Facts } from '../facts.ts';
import { mayAttachFor } from '../node-state.ts';
import type { AttachView, VolumeOnNode } from '../view.ts';
import { inTreeAttachablesOf, nodesByInTreeInUse } from './view.ts';

/** The nodes that may have an iSCSI or Fibre Channel disk mounted. No driver would refuse a second mount. */

function listingNodes(view: AttachView, disk: DiskName): Holder[] {
  // Let the PersistentVolume say that it is shared. By its Node's record alone, a kubelet could keep it from other
  // nodes.
  const volumes = view.volumes.by(volumesByDisk, disk);
  const isShared = volumes.length > 0 && volumes.every(({ source }) => source.manyNodes);
  return view.nodes
    .by(inTreeAttachablesOf, disk)
    .map(({ name, records }) => ({ node: name, manyNodes: isShared || records.get(disk)?.manyNodes }));
}

/** The entry went with its Node, but the machine may still have the disk mounted. Undefined if it is known not to. */
export function deletedNodeCountdown(
  view: AttachView,
  { node, disk }: VolumeOnNode,
  now: number,
): Countdown | undefined {
  const volumes = view.volumes.by(volumesByDisk, disk);
  if (view.nodes.get(node) || volumes.some(({ nodeNotes }) => nodeNotes?.declaredSafe === node)) return undefined;
  const deletion = view.nodes.recentlyDeleted.get(node);
  if (deletion?.final && (deletion.last.fenced || !deletion.last.inUse.has(disk))) return undefined;
  const record = deletion?.last.records.get(disk);
  const noting = volumes.find(({ nodeNotes }) => nodeNotes?.nodes.includes(node));
  if (!noting && !record && !deletion?.last.attached.has(disk)) return undefined;
  const className = (noting ?? volumes[0])?.className ?? record?.className ?? '';
  const since = goneSince(view, deletion?.at ?? 0) || now;
  return countdownOf(view, since, timeoutFor(view, className, record ?? noting?.nodeNotes, true), now);
}

function deletedNodes(view: AttachView, disk: DiskName, now: number): Holder[] {
  const { recentlyDeleted } = view.nodes;
  const withRunningPod = podVolumesOfDisk(view, disk)
    .filter(({ pod }) => pod.phase === 'Running' && !pod.shutDown && !view.nodes.get(pod.nodeName))
    .filter(({ pod }) => !recentlyDeleted.get(pod.nodeName)?.last.fenced)
    .map(({ pod, manyNodes }) => ({ node: pod.nodeName, manyNodes }));
  // Only single-node volumes are noted.
  const noted = view.volumes.by(volumesByDisk, disk).flatMap(({ nodeNotes }) => nodeNotes?.nodes ?? []);
  const counting = [...noted, ...recentlyDeleted.keys()].flatMap((node) => {
    const countdown = deletedNodeCountdown(view, { node, disk }, now);
    if (!countdown) return [];
    const manyNodes = noted.includes(node) ? false : recentlyDeleted.get(node)?.last.records.get(disk)?.manyNodes;
    return { node, manyNodes, lapsesAt: countdown.deadline };
  });
  return [...withRunningPod, ...counting];
}

/**
 * Nodes that report the disk in use. A kubelet also does that while it only waits, so two waiting nodes would block
 * each other. Those that may get the disk are therefore left to `preferredNode`.
 */
function reportingNodes(view: AttachView, disk: DiskName, now: number): Holder[] {
  return view.nodes.by(nodesByInTreeInUse, disk).flatMap(({ name: node, managed, fenced, ready }) => {
    const facts = factsOf(view, { node, disk }, now, undefined);
    const mayGetIt = managed && facts.podVolumes.some(({ pod }) => mayAttachFor(pod, ready));
    if (fenced || mayGetIt || !facts.nodeState.mayBeMounted) return [];
    return { node, onlyReported: true, lapsesAt: facts.countdown?.deadline };
  });
}

function holders({ view, volumeOnNode: { node, disk }, now }: Facts): Holder[] {
  const all = [...listingNodes(view, disk), ...deletedNodes(view, disk, now), ...reportingNodes(view, disk, now)];
  const byNode = new Map<string, Holder>();
  for (const holder of all) if (holder.node !== node && !byNode.has(holder.node)) byNode.set(holder.node, holder);
  return [...byNode.values()];
}

export const IN_TREE_CONTEST: Contest = {
  holders,
  write: 'report',
  mayHaveHadIt: ({ view, volumeOnNode: { disk } }, { name, records, ready, inUse }) =>
    inUse.has(disk) && (records.has(disk) || (!ready && !view.memory?.neverListed.has({ node: name, disk }))),
};
