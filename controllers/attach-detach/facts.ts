import { sameRecord, type AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import type { DiskName } from '../../pkg/model/disk.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import {
  claimsOfDisk,
  needsAttach,
  orphanedUsers,
  podVolumesOfDisk,
  volumesOfPod,
  type PodVolume,
} from './desired-state.ts';
import { isLive, mayStillRun, nodeStateOf, policyOf, timeoutFor, type NodeState } from './node-state.ts';
import { podsByNode, volumesByDisk, type AttachView, type VolumeOnNode } from './view.ts';

/** Everything that the rules need to know about one disk on one node. */
export interface Facts {
  readonly view: AttachView;
  readonly volumeOnNode: VolumeOnNode;
  readonly now: number;
  readonly nodeState: NodeState;
  readonly listed: boolean;
  readonly podVolumes: readonly PodVolume[];
  /** The live pods that keep an attached disk where it is: those of `podVolumes`, or else orphaned or Terminating users. */
  readonly holdingPods: readonly Pod[];
  readonly stored: AttachmentRecord | undefined;
  /** What the record should say now. */
  readonly record: AttachmentRecord;
}

/** How a node has a disk: through a VolumeAttachment, or for iSCSI and Fibre Channel through its own entry. */
interface Held {
  readonly record: AttachmentRecord | undefined;
  readonly attachment?: Attachment;
}

export function factsOf(view: AttachView, volumeOnNode: VolumeOnNode, now: number, held: Held | undefined): Facts {
  const { record: stored, attachment } = held ?? {};
  const nodeState = nodeStateOf(view, volumeOnNode, now, {
    record: attachment && stored,
    safeToDetach: attachment?.safeToDetach,
  });
  // If the driver turns out to need no attach, an attachment that never completed and is not mounted serves no pod.
  const serves =
    needsAttach(view, volumeOnNode.disk) ||
    attachment?.attached === true ||
    (attachment !== undefined && nodeState.mayBeMounted);
  const podVolumes = serves
    ? podVolumesOfDisk(view, volumeOnNode.disk, volumeOnNode.node).filter(({ pod }) => isLive(pod, nodeState))
    : [];
  const knownClaims =
    held && podVolumes.length === 0 ? claimsOfDisk(view, volumeOnNode.disk, stored, attachment?.volumeName) : [];
  const orphans =
    held && serves && podVolumes.length === 0
      ? orphanedUsers(view, volumeOnNode, stored, knownClaims).filter(({ pod }) => isLive(pod, nodeState))
      : [];
  const users = [...podVolumes, ...orphans].map(({ pod }) => pod);
  const holdingPods = held && users.length === 0 ? terminatingUsers(view, volumeOnNode, nodeState, stored) : users;

  const volume = volumeOf(view, volumeOnNode.disk, held, podVolumes);
  const className = volume?.className ?? stored?.className ?? '';
  const isStranded = holdingPods.length === 0 && !nodeState.ready && nodeState.mayBeMounted;
  const { claims, pods } = usersToRecord(view, stored, stored ? podVolumes : [...podVolumes, ...orphans], knownClaims);
  const record: AttachmentRecord = {
    disk: volumeOnNode.disk,
    manyNodes: podVolumes.length
      ? podVolumes.every((podVolume) => podVolume.manyNodes)
      : (stored?.manyNodes ?? volume?.source.manyNodes ?? false),
    claims,
    pods,
    className,
    forceDetachAfter: policyOf(view, className, stored),
    strandedSince: isStranded ? timerStart(view, volumeOnNode, nodeState, stored, now) : undefined,
    nodeDeletedAt: nodeState.deletedAt,
    nodeLastSeen: nodeState.lastSeen,
  };
  return {
    view,
    volumeOnNode,
    now,
    nodeState,
    podVolumes,
    holdingPods,
    stored,
    record,
    listed: nodeState.node?.attached.has(volumeOnNode.disk) ?? false,
  };
}

/** The PersistentVolume whose class and access modes apply, if one is left. */
function volumeOf(view: AttachView, disk: DiskName, held: Held | undefined, podVolumes: readonly PodVolume[]) {
  const named = view.volumes.get(held?.attachment?.volumeName ?? '');
  if (named?.disk === disk) return named;
  if (podVolumes[0]?.volume) return podVolumes[0].volume;
  // Any other volume of this disk may be of another class than the one that the record remembers.
  return held?.record ? undefined : view.volumes.by(volumesByDisk, disk)[0];
}

function timerStart(
  view: AttachView,
  volumeOnNode: VolumeOnNode,
  nodeState: NodeState,
  stored: Facts['stored'],
  now: number,
): number {
  if (view.memory) return view.memory.strandedSince(volumeOnNode) ?? now;
  // `explain` has only the objects. The Node's own times catch a recovery that the record has missed.
  return Math.max(stored?.strandedSince ?? now, nodeState.changedAt);
}

/** When the disk may be taken from its unreachable node by force. Infinity if no timer runs, or the policy is never. */
export const forceDetachAt = ({ view, record }: Facts): number =>
  (record.strandedSince ?? Infinity) + timeoutFor(view, record.className, record);

function terminatingUsers(
  view: AttachView,
  { node, disk }: VolumeOnNode,
  nodeState: NodeState,
  stored?: AttachmentRecord,
): Pod[] {
  if (nodeState.ready || nodeState.fence || !nodeState.mayBeMounted) return [];
  const isUser = (pod: Pod): boolean =>
    stored?.pods.includes(pod.uid) === true || volumesOfPod(view, pod).some((podVolume) => podVolume.disk === disk);
  return view.pods.by(podsByNode, node).filter((pod) => pod.terminated && mayStillRun(pod) && isUser(pod));
}

/** The lists change only when a new user arrives, so that a pod's departure costs no write. */
function usersToRecord(
  view: AttachView,
  stored: AttachmentRecord | undefined,
  users: readonly { pod: Pod; claimKey?: string }[],
  knownClaims: readonly string[],
) {
  const isKnown = ({ pod, claimKey }: (typeof users)[number]): boolean =>
    !claimKey || (stored?.pods.includes(pod.uid) === true && stored.claims.includes(claimKey));
  if (stored && users.every(isKnown)) return { claims: stored.claims, pods: stored.pods };
  const remaining = (stored?.claims ?? []).flatMap((claimKey) =>
    view.pods.by(podsByClaim, claimKey).flatMap((pod) => (stored?.pods.includes(pod.uid) ? { pod, claimKey } : [])),
  );
  const all = [...remaining, ...users].flatMap(({ pod, claimKey }) => (claimKey ? { uid: pod.uid, claimKey } : []));
  return {
    claims: [...new Set([...knownClaims, ...all.map(({ claimKey }) => claimKey)])].sort(),
    pods: [...new Set(all.map(({ uid }) => uid))].sort(),
  };
}

export const recordIsDue = ({ view, stored, record }: Facts): boolean =>
  view.keepsRecords === true && !(stored && sameRecord(stored, record));
