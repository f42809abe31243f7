import type { AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import { detachEffectOf, type Storage } from '../../pkg/model/detach-effect.ts';
import { failoverDelayOf } from '../../pkg/model/detach-policy.ts';
import { isForThisOutage } from '../../pkg/model/failover-mark.ts';
import { boundVolume, podsOfClaimOn } from '../../pkg/model/pod-claims.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { claimsOfDisk, orphanedUsers, type PodVolume } from './desired-state.ts';
import { isLive, type NodeState } from './node-state.ts';
import type { AttachView, Held, VolumeOnNode } from './view.ts';

/** The pods that keep one disk on one node. */
export interface Users {
  /** The live pods whose claims, or inline volumes, lead to the disk. */
  readonly podVolumes: readonly PodVolume[];
  /** The pods of `podVolumes`; or, with none, live pods that may still use the disk although their claims are broken. */
  readonly holdingPods: readonly Pod[];
  /** The failover controller has deleted a pod that used the disk here, and waits for it to be cut off. */
  readonly isFailingOver: boolean;
  readonly toRecord: Pick<AttachmentRecord, 'claims' | 'pods'>;
}

interface Situation {
  readonly volumeOnNode: VolumeOnNode;
  readonly held: Held | undefined;
  readonly storage: Storage;
  readonly nodeState: NodeState;
  /** The pods that refer to the disk, live or not. Undefined if an attachment of it would serve no pod. */
  readonly candidates: readonly PodVolume[] | undefined;
}

/** A kubelet can write a pod's conditions too, so a failover's mark counts only where a failover is allowed. */
const failsOver = (view: AttachView, { storage, nodeState }: Situation, pod: Pod): boolean =>
  pod.deletedAt !== undefined &&
  isForThisOutage(pod.failoverMark, nodeState.node) &&
  failoverDelayOf(view, storage.storageClass) < Infinity &&
  storage.attachment !== undefined &&
  detachEffectOf(storage) !== 'does-not-fence';

export function usersOf(view: AttachView, situation: Situation): Users {
  const { volumeOnNode, held, nodeState, candidates } = situation;
  const { node, disk } = volumeOnNode;
  const stored = held?.record;
  const holds = ({ pod }: { pod: Pod }): boolean => isLive(pod, nodeState) && !failsOver(view, situation, pod);
  const podVolumes = candidates?.filter(holds) ?? [];
  if (!held || podVolumes.length) {
    const toRecord = usersToRecord(view, node, stored, podVolumes, []);
    return { podVolumes, holdingPods: podVolumes.map(({ pod }) => pod), isFailingOver: false, toRecord };
  }

  // The node has the disk, and no live pod's claim leads to it.
  const knownClaims = claimsOfDisk(view, disk, stored, held.attachment?.volumeName);
  const orphans = candidates ? orphanedUsers(view, volumeOnNode, stored, knownClaims).filter(holds) : [];
  const isFailingOver = knownClaims.some((key) =>
    podsOfClaimOn(view.pods, key, node).some(
      (pod) => failsOver(view, situation, pod) && boundVolume(view, pod, key)?.disk === disk,
    ),
  );
  const toRecord = usersToRecord(view, node, stored, stored ? [] : orphans, knownClaims);
  return { podVolumes, holdingPods: orphans.map(({ pod }) => pod), isFailingOver, toRecord };
}

/** The record's pods and claims change only when a new user arrives, so that a pod's departure costs no write. */
function usersToRecord(
  view: AttachView,
  node: string,
  stored: AttachmentRecord | undefined,
  users: readonly { pod: Pod; claimKey?: string }[],
  knownClaims: readonly string[],
): Users['toRecord'] {
  const isKnown = ({ pod, claimKey }: (typeof users)[number]): boolean =>
    !claimKey || (stored?.pods.includes(pod.uid) === true && stored.claims.includes(claimKey));
  if (stored && users.every(isKnown)) return stored;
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
