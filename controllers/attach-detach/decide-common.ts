import { BRAKE_TOPIC, WHY_BRAKED } from '../../pkg/model/brake.ts';
import { SETTLED, warning, type Event, type Wait } from '../../pkg/model/decision.ts';
import { formatTime, keyOf } from '../../pkg/model/meta.ts';
import { PODS } from '../../pkg/model/resources.ts';
import type { AttachDecision, AttachWaitReason, Holder } from './actions.ts';
import { decideExclusion } from './decide-exclusion.ts';
import type { PodVolume } from './desired-state.ts';
import { claimTopics, forceDetachAt, type Facts } from './facts.ts';
import { mayAttachFor, timeoutFor, type ForceCause } from './node-state.ts';
import type { WriteKind } from './view.ts';

/** The rules that hold for CSI disks and for iSCSI and Fibre Channel ones alike. */

export const attachFailed = (podVolumes: readonly PodVolume[], why: string): Event[] =>
  podVolumes.map(({ pod, name }) =>
    warning(PODS, pod, 'FailedAttachVolume', `AttachVolume.Attach failed for volume "${name}" : ${why}`),
  );

/** Waits until a write of this kind is known to have taken effect or not. */
export function awaitOutcome(
  { view, volumeOnNode, now }: Pick<Facts, 'view' | 'volumeOnNode' | 'now'>,
  write: WriteKind,
): AttachDecision | undefined {
  const until = view.expectations?.until(write, volumeOnNode);
  if (until === undefined) return undefined;
  if (until <= now) return { action: { kind: 'settle', volumeOnNode, write, until } };
  const message = `an earlier request to ${write} has had no answer and may still take effect`;
  const isStillOpen = until === Infinity;
  return { wait: { reason: 'OutcomeUnknown', message, until: isStillOpen ? undefined : until, routine: isStillOpen } };
}

/** For a node that does not have the disk. `attach` is called if it should get it now. */
export function decideUnattached(
  facts: Facts,
  attach: (podVolume: PodVolume, overridden: readonly Holder[]) => AttachDecision,
): AttachDecision {
  const { volumeOnNode, podVolumes, nodeState } = facts;
  const unlessUncertain = (decision: AttachDecision): AttachDecision =>
    awaitOutcome(facts, 'attach') ?? awaitOutcome(facts, 'report') ?? decision;
  const podVolume = podVolumes.find(({ pod }) => mayAttachFor(pod, nodeState.ready));
  if (!podVolume) return unlessUncertain(SETTLED);
  if (!nodeState.node) {
    const message = `pod ${keyOf(podVolume.pod)} is bound to node ${volumeOnNode.node}, which does not exist`;
    return unlessUncertain({ wait: { reason: 'NodeMissing', message } });
  }
  const exclusion = decideExclusion(facts);
  return 'blocked' in exclusion ? unlessUncertain(exclusion.blocked) : attach(podVolume, exclusion.overridden);
}

/** Why a disk stays attached, if that is worth an operator's attention. */
export function whyKept(facts: Facts): Wait<AttachWaitReason> | undefined {
  const { holdingPods, podVolumes, nodeState, volumeOnNode } = facts;
  const names = (): string => [...new Set(holdingPods.map(keyOf))].join(', ');
  if (!nodeState.ready && holdingPods.every((pod) => pod.deletedAt !== undefined)) {
    const message = `pod ${names()} is Terminating on node ${volumeOnNode.node}, which is ${nodeState.node ? 'NotReady' : 'gone'}. It holds the volume until it is force-deleted or the node is fenced`;
    return { reason: 'PodOnDeadNode', message, wakeOn: claimTopics(facts) };
  }
  if (podVolumes.length) return undefined;
  const message = `its claim or PersistentVolume is gone or has changed, but pod ${names()} may still use it`;
  return { reason: 'HeldByPod', message, wakeOn: claimTopics(facts) };
}

/** Whether an unwanted disk may leave its node now, and by what force. */
export function decideRelease(facts: Facts): { force: ForceCause | undefined } | { wait: Wait<AttachWaitReason> } {
  const { view, volumeOnNode, nodeState, record, now } = facts;
  if (!nodeState.mayBeMounted) return { force: undefined };
  if (nodeState.fence) return { force: nodeState.fence };
  if (facts.isFailingOver) return { force: 'failover' };
  const wakeOn = [...claimTopics(facts), BRAKE_TOPIC];
  if (record.strandedSince === undefined) {
    const message = `node ${volumeOnNode.node} still lists it in volumesInUse`;
    return { wait: { reason: 'WaitingForUnmount', message, wakeOn, routine: true } };
  }
  const deadline = forceDetachAt(facts);
  if (deadline <= now) return { force: 'timeout' };
  const state = `node ${volumeOnNode.node} is ${nodeState.node ? 'NotReady' : 'gone'} and may still have it mounted`;
  if (view.brake?.engaged && timeoutFor(view, record.className, record) < Infinity) {
    const message = `${state}. ${WHY_BRAKED}, so no timeout detaches it`;
    return { wait: { reason: 'TooManyNodesDown', message, since: record.strandedSince, wakeOn } };
  }
  const until = Number.isFinite(deadline) ? deadline : undefined;
  const outlook = until
    ? `It will be detached by force at ${formatTime(until)}`
    : 'Its policy is never to detach by force';
  const message = `${state}. ${outlook}`;
  return { wait: { reason: 'NodeUnreachable', message, since: record.strandedSince, until, wakeOn } };
}
