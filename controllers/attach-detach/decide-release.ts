import { BRAKE_TOPIC, WHY_BRAKED } from '../../pkg/model/brake.ts';
import type { Wait } from '../../pkg/model/decision.ts';
import { failoverDelayOf, leastOwnWatch } from '../../pkg/model/detach-policy.ts';
import { formatTime, keyOf } from '../../pkg/model/meta.ts';
import { OUT_OF_SERVICE, SAFE_TO_DETACH } from '../../pkg/model/names.ts';
import type { AttachDecision, AttachWaitReason } from './actions.ts';
import { aboutDisk } from './decide-common.ts';
import { timeoutFor, type Countdown } from './decide-timeout.ts';
import { claimTopics, cutsOff, type Facts } from './facts.ts';
import type { ForceCause } from './node-state.ts';

/** When a disk may leave a node that has it. The rules hold for CSI disks and for iSCSI and Fibre Channel ones alike. */

/** Why pods keep a disk attached, if that is worth an operator's attention. */
export function whyKept(facts: Facts): Wait<AttachWaitReason> | undefined {
  const { view, holdingPods, podVolumes, nodeState, volumeOnNode, record } = facts;
  const names = (): string => [...new Set(holdingPods.map(keyOf))].join(', ');
  if (!nodeState.ready && holdingPods.every((pod) => pod.deletedAt !== undefined)) {
    const hasTimeout = timeoutFor(view, record.className, record, cutsOff(facts)) < Infinity;
    const message = `pod ${names()} is Terminating on node ${volumeOnNode.node}, which is ${nodeState.node ? 'NotReady' : 'gone'}. It holds the volume until ${hasTimeout ? 'it is force-deleted or ' : ''}the node is fenced`;
    return { reason: 'PodOnDeadNode', message, wakeOn: claimTopics(facts) };
  }
  if (podVolumes.length) return undefined;
  const message = `its claim or PersistentVolume is gone or has changed, but pod ${names()} may still use it`;
  return { reason: 'HeldByPod', message, wakeOn: claimTopics(facts) };
}

/** Whether a disk that no pod wants may leave its node now, and by what force. */
export function decideRelease(facts: Facts): { force: ForceCause | undefined } | { blocked: AttachDecision } {
  const { view, volumeOnNode, nodeState, storage, countdown, now } = facts;
  if (!nodeState.mayBeMounted) return { force: undefined };
  if (nodeState.fence) return { force: nodeState.fence };
  if (facts.isFailingOver) {
    // The mark may come from an etcd snapshot of an outage that has long ended.
    const until = (view.memory?.startedAt() ?? 0) + leastOwnWatch(failoverDelayOf(view, storage.storageClass));
    if (until <= now) return { force: 'failover' };
    const message = `its pod is failing over, and a new leader first watches node ${volumeOnNode.node} until ${formatTime(until)}`;
    return { blocked: { wait: { reason: 'NodeUnreachable', message, until, wakeOn: claimTopics(facts) } } };
  }
  if (!countdown) {
    const message = `node ${volumeOnNode.node} still lists it in volumesInUse`;
    return { blocked: { wait: { reason: 'WaitingForUnmount', message, wakeOn: claimTopics(facts), routine: true } } };
  }
  if (countdown.deadline <= now) return { force: 'timeout' };
  return { blocked: awaitCountdown(facts, countdown) };
}

export function awaitCountdown(facts: Facts, countdown: Countdown): AttachDecision {
  const { view, volumeOnNode, nodeState, record } = facts;
  const { since, timeoutMs, deadline, nextCheckpoint = deadline } = countdown;
  const state = `node ${volumeOnNode.node} is ${nodeState.node ? 'NotReady' : 'gone'} and may still have it mounted`;
  const common = { since, wakeOn: [...claimTopics(facts), BRAKE_TOPIC, volumeOnNode.disk] };
  if (deadline < Infinity) {
    const message = `${state}. It will be detached by force at ${formatTime(deadline)}`;
    const until = view.keepsRecords ? Math.min(nextCheckpoint, deadline) : deadline;
    return { wait: { ...common, reason: 'NodeUnreachable', message, until } };
  }
  if (timeoutMs < Infinity) {
    const message = `${state}. ${WHY_BRAKED}, so no timeout detaches it`;
    return { wait: { ...common, reason: 'TooManyNodesDown', message } };
  }
  const why =
    timeoutFor(view, record.className, record, true) < Infinity
      ? 'A detach is not known to stop that node writing, so it waits for a fence'
      : 'Its policy is never to detach by force';
  const remedy = nodeState.node
    ? `Bring the node back, or power it off and only then run: kubectl taint node ${volumeOnNode.node} ${OUT_OF_SERVICE}=nodeshutdown:NoExecute`
    : `Make sure that the machine is off, and only then set ${SAFE_TO_DETACH}, as "kubectl volumes explain" shows`;
  return {
    wait: { ...common, reason: 'NodeUnreachable', message: `${state}. ${why}` },
    events: aboutDisk(facts, 'WaitingForFence', `The volume is no longer wanted, but ${state}. ${why}. ${remedy}`),
    awaitsFence: true,
  };
}
