import { sameRecord, type AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import { timeoutEndsAt } from '../../pkg/model/brake.ts';
import { failoverDelayOf } from '../../pkg/model/detach-policy.ts';
import type { DiskName } from '../../pkg/model/disk.ts';
import { isForThisOutage } from '../../pkg/model/failover-mark.ts';
import { volumesByDisk } from '../../pkg/model/indexes.ts';
import { boundVolume, podsOfClaimOn } from '../../pkg/model/pod-claims.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { claimsOfDisk, needsAttach, orphanedUsers, podVolumesOfDisk, type PodVolume } from './desired-state.ts';
import { isLive, nodeStateOf, policyOf, timeoutFor, type NodeState } from './node-state.ts';
import { claimTopic, claimUsersTopic, type AttachView, type VolumeOnNode } from './view.ts';

/** Everything that the rules need to know about one disk on one node. */
export interface Facts {
  readonly view: AttachView;
  readonly volumeOnNode: VolumeOnNode;
  readonly now: number;
  readonly nodeState: NodeState;
  readonly listed: boolean;
  readonly podVolumes: readonly PodVolume[];
  /** The live pods that keep an attached disk where it is: those of `podVolumes`, or else orphaned users. */
  readonly holdingPods: readonly Pod[];
  /** The failover controller has deleted a pod that used the disk here, and waits for it to be cut off. */
  readonly isFailingOver: boolean;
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
  const wanted = serves ? podVolumesOfDisk(view, volumeOnNode.disk, volumeOnNode.node) : [];
  const volume = volumeOf(view, volumeOnNode.disk, held, wanted);
  const className = volume?.className ?? stored?.className ?? '';
  // A kubelet can write a pod's conditions too, so the mark counts only where the class allows a failover.
  const failsOver = (pod: Pod): boolean =>
    pod.deletedAt !== undefined &&
    isForThisOutage(pod.failoverMark, nodeState.node) &&
    attachment !== undefined &&
    failoverDelayOf(view, view.classes.get(className)) < Infinity;
  const holds = ({ pod }: { pod: Pod }): boolean => isLive(pod, nodeState) && !failsOver(pod);
  const podVolumes = wanted.filter(holds);
  const isUnwanted = held !== undefined && podVolumes.length === 0;
  const knownClaims = isUnwanted ? claimsOfDisk(view, volumeOnNode.disk, stored, attachment?.volumeName) : [];
  const orphans = isUnwanted && serves ? orphanedUsers(view, volumeOnNode, stored, knownClaims).filter(holds) : [];
  const holdingPods = [...podVolumes, ...orphans].map(({ pod }) => pod);
  const isFailingOver =
    !nodeState.ready &&
    podVolumes.length === 0 &&
    knownClaims.some((key) =>
      podsOfClaimOn(view.pods, key, volumeOnNode.node).some(
        (pod) => failsOver(pod) && boundVolume(view, pod, key)?.disk === volumeOnNode.disk,
      ),
    );
  const isStranded = holdingPods.length === 0 && !nodeState.ready && nodeState.mayBeMounted;
  const users = stored ? podVolumes : [...podVolumes, ...orphans];
  const { claims, pods } = usersToRecord(view, volumeOnNode.node, stored, users, knownClaims);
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
    isFailingOver,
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

/** When the disk may be taken from its unreachable node by force. Infinity if no timer runs, or policy or brake forbid it. */
export const forceDetachAt = ({ view, record }: Facts): number =>
  timeoutEndsAt(view.brake, record.strandedSince ?? Infinity, timeoutFor(view, record.className, record));

/** The lists change only when a new user arrives, so that a pod's departure costs no write. */
function usersToRecord(
  view: AttachView,
  node: string,
  stored: AttachmentRecord | undefined,
  users: readonly { pod: Pod; claimKey?: string }[],
  knownClaims: readonly string[],
) {
  const isKnown = ({ pod, claimKey }: (typeof users)[number]): boolean =>
    !claimKey || (stored?.pods.includes(pod.uid) === true && stored.claims.includes(claimKey));
  if (stored && users.every(isKnown)) return { claims: stored.claims, pods: stored.pods };
  const remaining = (stored?.claims ?? []).flatMap((claimKey) =>
    podsOfClaimOn(view.pods, claimKey, node).flatMap((pod) =>
      stored?.pods.includes(pod.uid) ? { pod, claimKey } : [],
    ),
  );
  const all = [...remaining, ...users].flatMap(({ pod, claimKey }) => (claimKey ? { uid: pod.uid, claimKey } : []));
  return {
    claims: [...new Set([...knownClaims, ...all.map(({ claimKey }) => claimKey)])].sort(),
    pods: [...new Set(all.map(({ uid }) => uid))].sort(),
  };
}

/** A pod can keep a disk through a claim that the record does not name, and its leaving must end the wait too. */
export const claimTopics = ({ record, holdingPods, podVolumes, volumeOnNode }: Facts): string[] => {
  const others = podVolumes.length ? [] : holdingPods.flatMap(({ claims }) => claims);
  const keys = [...new Set([...record.claims, ...others])];
  return keys.flatMap((key) => [claimTopic(key), claimUsersTopic(key, volumeOnNode.node)]);
};

export const recordIsDue = ({ view, stored, record }: Facts): boolean =>
  view.keepsRecords === true && !(stored && sameRecord(stored, record));
