import { sameRecord, type AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import { detachEffectOf, type Storage } from '../../pkg/model/detach-effect.ts';
import type { DiskName } from '../../pkg/model/disk.ts';
import { volumesByDisk } from '../../pkg/model/indexes.ts';
import { countdownOf, policyOf, timeoutFor, type Countdown } from './decide-timeout.ts';
import { usersOf, type Users } from './decide-users.ts';
import { needsAttach, podVolumesOfDisk, type PodVolume } from './desired-state.ts';
import { nodeStateOf, type NodeState } from './node-state.ts';
import { claimTopic, claimUsersTopic, type AttachView, type Held, type VolumeOnNode } from './view.ts';

/** Everything that the rules need to know about one disk on one node. */
export interface Facts extends Omit<Users, 'toRecord'> {
  readonly view: AttachView;
  readonly volumeOnNode: VolumeOnNode;
  readonly now: number;
  readonly nodeState: NodeState;
  readonly storage: Storage;
  readonly listed: boolean;
  readonly countdown: Countdown | undefined;
  readonly stored: AttachmentRecord | undefined;
  /** What the record should say now. */
  readonly record: AttachmentRecord;
}

export function factsOf(view: AttachView, volumeOnNode: VolumeOnNode, now: number, held: Held | undefined): Facts {
  const { node, disk } = volumeOnNode;
  const { record: stored, attachment } = held ?? {};
  const nodeState = nodeStateOf(view, volumeOnNode, now, attachment);
  // If the driver turns out to need no attach, an attachment that never completed and is not mounted serves no pod.
  const serves = needsAttach(view, disk) || (attachment && (attachment.attached || nodeState.mayBeMounted));
  const candidates = serves ? podVolumesOfDisk(view, disk, node) : undefined;
  const volume = volumeOf(view, disk, held, candidates?.[0]);
  const className = volume?.className ?? stored?.className ?? '';
  const storage = { disk, volume, storageClass: view.classes.get(className), attachment };
  const users = usersOf(view, { volumeOnNode, held, storage, nodeState, candidates });
  const { podVolumes, holdingPods, isFailingOver, toRecord } = users;

  let countdown: Countdown | undefined;
  if (holdingPods.length === 0 && !nodeState.ready && nodeState.mayBeMounted) {
    // `explain` has no leader's memory. The record may have missed a recovery, so start no earlier than the Node's last
    // change.
    const fromObjects = Math.max(stored?.strandedSince ?? now, nodeState.changedAt);
    const since = view.memory ? (view.memory.strandedSince(volumeOnNode) ?? now) : fromObjects;
    countdown = countdownOf(view, since, timeoutFor(view, className, stored, cutsOff({ nodeState, storage })), now);
  }

  const record: AttachmentRecord = {
    disk,
    manyNodes: podVolumes.length
      ? podVolumes.every((podVolume) => podVolume.manyNodes)
      : (stored?.manyNodes ?? volume?.source.manyNodes ?? false),
    claims: toRecord.claims,
    pods: toRecord.pods,
    className,
    forceDetachAfter: policyOf(view, className, stored),
    strandedSince: countdown?.since,
    watchedMs: countdown?.watchedMs,
    declared: nodeState.isDeclaredSafe,
    outage: countdown?.watchedMs || nodeState.isDeclaredSafe ? nodeState.node?.readyChangedAt : undefined,
    nodeDeletedAt: nodeState.deletedAt,
    nodeLastSeen: nodeState.lastSeen,
    detaching: attachment?.deletedAt !== undefined && (nodeState.lastSeen ?? 'in-use') !== 'in-use',
  };
  const listed = nodeState.node?.attached.has(disk) ?? false;
  return {
    view,
    volumeOnNode,
    now,
    nodeState,
    storage,
    listed,
    podVolumes,
    holdingPods,
    isFailingOver,
    countdown,
    stored,
    record,
  };
}

/** Whether the node is known to be unable to write after a detach. Whoever deletes a Node says that its machine is gone. */
export const cutsOff = ({ nodeState, storage }: Pick<Facts, 'nodeState' | 'storage'>): boolean =>
  !nodeState.node || detachEffectOf(storage) === 'fences';

/** The PersistentVolume whose class and access modes apply, if one is left. */
function volumeOf(view: AttachView, disk: DiskName, held: Held | undefined, user: PodVolume | undefined) {
  const named = view.volumes.get(held?.attachment?.volumeName ?? '');
  if (named?.disk === disk) return named;
  if (user?.volume) return user.volume;
  // Among volumes that share this disk, take one of the recorded class: another class may have a shorter timeout.
  const volumes = view.volumes.by(volumesByDisk, disk);
  return held?.record ? volumes.find(({ className }) => className === held.record?.className) : volumes[0];
}

/**
 * Includes claims that the record does not name. Otherwise nothing would wake the wait when such a claim's pod leaves.
 */
export const claimTopics = ({ record, holdingPods, podVolumes, volumeOnNode }: Facts): string[] => {
  const others = podVolumes.length ? [] : holdingPods.flatMap(({ claims }) => claims);
  const keys = [...new Set([...record.claims, ...others])];
  return keys.flatMap((key) => [claimTopic(key), claimUsersTopic(key, volumeOnNode.node)]);
};

export const recordIsDue = ({ view, stored, record }: Facts): boolean =>
  view.keepsRecords === true && !(stored && sameRecord(stored, record));
