import type { Attachment } from '../../pkg/model/attachment.ts';
import { BRAKE_TOPIC, timeoutEndsAt, WHY_BRAKED } from '../../pkg/model/brake.ts';
import { SETTLED, warning, type Decision } from '../../pkg/model/decision.ts';
import { parsePolicy } from '../../pkg/model/detach-policy.ts';
import { isForThisOutage } from '../../pkg/model/failover-mark.ts';
import { attachmentsByNode } from '../../pkg/model/indexes.ts';
import { formatTime } from '../../pkg/model/meta.ts';
import { FAILOVER_AFTER } from '../../pkg/model/names.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { PODS, STORAGE_CLASSES } from '../../pkg/model/resources.ts';
import { asksForFailover, eligibilityOf, isOver, type Detachable } from './decide-eligibility.ts';
import type { FailoverView } from './view.ts';

/** A failover's steps, in order: mark the pod, delete it gracefully, and remove it once attach-detach has cut it off. */
export type FailoverStep = 'start-failover' | 'evict-pod' | 'remove-pod';

export interface FailoverAction {
  readonly kind: FailoverStep | 'cancel-failover';
  readonly pod: Pod;
  readonly volumes: readonly Detachable[];
}

export type FailoverDecision = Decision<
  FailoverAction,
  'FailoverPending' | 'FailoverDetaching' | 'FailoverNotPossible' | 'TooManyNodesDown'
>;

function decideDetaching(pod: Pod, left: readonly Attachment[]): FailoverDecision {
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

function decideMarked(view: FailoverView, pod: Pod, volumes: readonly Detachable[]): FailoverDecision {
  if (pod.deletedAt === undefined) return { action: { kind: 'evict-pod', pod, volumes } };
  const isOfPod = ({ name, volumeName }: Attachment): boolean =>
    volumes.some((each) => each.attachmentName === name || each.volume.name === volumeName);
  const left = view.attachments.by(attachmentsByNode, pod.nodeName).filter(isOfPod);
  return left.length ? decideDetaching(pod, left) : { action: { kind: 'remove-pod', pod, volumes } };
}

/** Decides the next step for one pod. All state is on the objects, so any leader can go on from any step. */
export function decideFailover(view: FailoverView, podKey: string, now: number): FailoverDecision {
  const pod = view.pods.get(podKey);
  if (!pod?.nodeName || isOver(pod)) return SETTLED;
  const node = view.nodes.get(pod.nodeName);
  // A deleted pod cannot be brought back. A kubelet that has returned will finish it.
  const cancel: FailoverDecision =
    pod.failoverMark && pod.deletedAt === undefined
      ? { action: { kind: 'cancel-failover', pod, volumes: [] } }
      : SETTLED;
  if (node?.ready || !asksForFailover(view, pod)) return cancel;

  const since = view.downSince(pod.nodeName);
  const state = `node ${pod.nodeName} is ${node ? 'NotReady' : 'gone'}`;
  const eligibility = eligibilityOf(view, pod);
  if ('refusal' in eligibility) {
    const message = `${state}, but the pod will not fail over: ${eligibility.refusal}`;
    const events = [warning(PODS, pod, 'FailoverNotPossible', message)];
    return { ...cancel, wait: { reason: 'FailoverNotPossible', message, since }, events };
  }
  const { volumes, delayMs } = eligibility;
  if (isForThisOutage(pod.failoverMark, node)) return decideMarked(view, pod, volumes);

  const wakeOn = [BRAKE_TOPIC];
  if (view.brake?.engaged) {
    const message = `${state}. ${WHY_BRAKED}, so no failover starts`;
    return { ...cancel, wait: { reason: 'TooManyNodesDown', message, since, wakeOn } };
  }
  const until = timeoutEndsAt(view.brake, since, delayMs);
  if (until <= now) return { action: { kind: 'start-failover', pod, volumes } };
  const message = `${state}. Unless it returns, the pod fails over at ${formatTime(until)}`;
  return { ...cancel, wait: { reason: 'FailoverPending', message, since, until, wakeOn } };
}

export function decideFailoverPolicy(view: Pick<FailoverView, 'classes'>, className: string): Decision<never, never> {
  const storageClass = view.classes.get(className);
  const value = storageClass?.failoverAfter;
  if (!storageClass || value === undefined || parsePolicy(value) !== undefined) return SETTLED;
  const message = `${FAILOVER_AFTER} is ${JSON.stringify(value.slice(0, 100))}, which is not a duration such as 90s. Pods with volumes of this class do not fail over`;
  return { events: [warning(STORAGE_CLASSES, storageClass, 'InvalidFailoverPolicy', message)] };
}
