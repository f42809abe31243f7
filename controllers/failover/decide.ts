import type { Attachment } from '../../pkg/model/attachment.ts';
import { BRAKE_TOPIC, timeoutEndsAt, WHY_BRAKED } from '../../pkg/model/brake.ts';
import { SETTLED, warning, type Decision } from '../../pkg/model/decision.ts';
import { parsePolicy } from '../../pkg/model/detach-policy.ts';
import { isForThisOutage } from '../../pkg/model/failover-mark.ts';
import { attachmentsByNode } from '../../pkg/model/indexes.ts';
import { formatTime } from '../../pkg/model/meta.ts';
import { FAILOVER_AFTER } from '../../pkg/model/names.ts';
import { hasEnded, type Pod } from '../../pkg/model/pod.ts';
import { PODS, STORAGE_CLASSES } from '../../pkg/model/resources.ts';
import { asksForFailover, eligibilityOf, type Detachable } from './decide-eligibility.ts';
import type { FailoverView } from './view.ts';

/**
 * A failover's steps, in order: mark the pod, and delete it gracefully. Once attach-detach has cut it off, set its
 * phase to Failed, for which a Job may wait, and remove it.
 */
export type FailoverStep = 'start-failover' | 'evict-pod' | 'fail-pod' | 'remove-pod';

export interface FailoverAction {
  /** `renew-mark` follows a flip between False and Unknown, after which attach-detach no longer honours the old mark. */
  readonly kind: FailoverStep | 'renew-mark' | 'cancel-failover';
  readonly pod: Pod;
  readonly volumes: readonly Detachable[];
}

export type FailoverDecision = Decision<
  FailoverAction,
  'FailoverPending' | 'FailoverDetaching' | 'FailoverNotPossible' | 'TooManyNodesDown'
>;

/** A replacement that tolerates every taint can land on the dead node again, and would be deleted as fast as it is made. */
const MIN_STAY_MS = 10_000;

/** Decides the next step for one pod. Once it is deleted, all state is on the objects, and any leader can go on. */
export function decideFailover(view: FailoverView, podKey: string, now: number): FailoverDecision {
  const pod = view.pods.get(podKey);
  if (!pod?.nodeName || pod.shutDown) return SETTLED;
  const { failoverMark: mark, nodeName } = pod;
  const isEvicted = mark !== undefined && pod.deletedAt !== undefined;
  if (hasEnded(pod) && !isEvicted) return SETTLED;
  // A failover can be cancelled only before the pod is deleted. After that, a kubelet that has returned finishes the
  // pod.
  const cancel: FailoverDecision =
    mark && !isEvicted ? { action: { kind: 'cancel-failover', pod, volumes: [] } } : SETTLED;
  const node = view.nodes.get(nodeName);
  if (node?.ready || !asksForFailover(view, pod)) return cancel;

  const { since, silentFrom, transitions } = view.outageOf(nodeName);
  const state = `node ${nodeName} is ${node ? 'NotReady' : 'gone'}`;
  const eligibility = eligibilityOf(view, pod);
  if ('refusal' in eligibility) {
    const message = `${state}, but the pod will not fail over: ${eligibility.refusal}`;
    const events = [warning(PODS, pod, 'FailoverNotPossible', message)];
    return { ...cancel, wait: { reason: 'FailoverNotPossible', message, since }, events };
  }
  const { volumes, delayMs } = eligibility;

  // A failover that has deleted its pod goes on, even under the brake.
  if (isEvicted) {
    const left = attachmentsLeft(view, pod, volumes);
    const isPastReturn = left.every(({ deletedAt }) => deletedAt !== undefined);
    if (isPastReturn || isForThisOutage(mark, node)) return decideEvicted(pod, volumes, left);
    if (transitions.includes(mark.outage) && silentFrom <= now) return { action: { kind: 'renew-mark', pod, volumes } };
  }

  const wakeOn = [BRAKE_TOPIC];
  if (view.failoverBrake?.engaged) {
    const message = `${state}. ${WHY_BRAKED}, so no failover starts`;
    return { ...cancel, wait: { reason: 'TooManyNodesDown', message, since, wakeOn } };
  }
  const stayEndsAt = (view.arrivedAt?.(pod) ?? -Infinity) + Math.max(delayMs, MIN_STAY_MS);
  const until = Math.max(timeoutEndsAt(view.failoverBrake, silentFrom, delayMs), stayEndsAt);
  // A mark alone deletes nothing: it may come from a kubelet, or from an etcd snapshot. This leader waits as if it had none.
  if (until <= now)
    return { action: { kind: isForThisOutage(mark, node) ? 'evict-pod' : 'start-failover', pod, volumes } };
  const message =
    silentFrom > now
      ? `${state}, but its kubelet may be running. The pod fails over only once that has stopped renewing its Lease`
      : `${state}. Unless it returns, the pod fails over at ${formatTime(until)}`;
  const wait = {
    reason: 'FailoverPending',
    message,
    since,
    until: until < Infinity ? until : undefined,
    wakeOn,
  } as const;
  return { ...cancel, wait };
}

function attachmentsLeft(view: FailoverView, pod: Pod, volumes: readonly Detachable[]): Attachment[] {
  const isOfPod = ({ name, volumeName }: Attachment): boolean =>
    volumes.some((each) => each.attachmentName === name || each.volume.name === volumeName);
  return view.attachments.by(attachmentsByNode, pod.nodeName).filter(isOfPod);
}

function decideEvicted(pod: Pod, volumes: readonly Detachable[], left: readonly Attachment[]): FailoverDecision {
  if (left.length === 0) return { action: { kind: hasEnded(pod) ? 'remove-pod' : 'fail-pod', pod, volumes } };
  const failing = left.find(({ detachError }) => detachError !== undefined);
  if (!failing) {
    const names = left.map(({ volumeName }) => volumeName).join(', ');
    const message = `the pod stays until volume ${names} is detached from node ${pod.nodeName}`;
    return { wait: { reason: 'FailoverDetaching', message } };
  }
  const message = `the pod stays, since it may still be writing: driver ${failing.driver} fails to detach volume ${failing.volumeName} from node ${pod.nodeName}: ${failing.detachError}`;
  return {
    wait: { reason: 'FailoverDetaching', message },
    events: [warning(PODS, pod, 'FailoverBlocked', message)],
  };
}

export function decideFailoverPolicy(view: Pick<FailoverView, 'classes'>, className: string): Decision<never, never> {
  const storageClass = view.classes.get(className);
  const value = storageClass?.failoverAfter;
  if (!storageClass || value === undefined || parsePolicy(value) !== undefined) return SETTLED;
  const message = `${FAILOVER_AFTER} is ${JSON.stringify(value.slice(0, 100))}, which is not a duration such as 90s. Pods with volumes of this class do not fail over`;
  return { events: [warning(STORAGE_CLASSES, storageClass, 'InvalidFailoverPolicy', message)] };
}
