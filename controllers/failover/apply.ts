import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import type { DetachCluster } from '../../pkg/fencing/cluster.ts';
import { isForbidden } from '../../pkg/kube/errors.ts';
import { normal, warning } from '../../pkg/model/decision.ts';
import { Pods } from '../../pkg/model/kinds.ts';
import { formatTime, keyOf, metaOf } from '../../pkg/model/meta.ts';
import { FAILING_OVER, OUT_OF_SERVICE } from '../../pkg/model/names.ts';
import type { NodeLease } from '../../pkg/model/node-lease.ts';
import type { Node } from '../../pkg/model/node.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { PODS } from '../../pkg/model/resources.ts';
import type { WirePod } from '../../pkg/model/wire.ts';
import { sendConfirmed } from '../../pkg/runtime/confirmed-write.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import type { FailoverAction } from './decide.ts';
import { leaseKeyOf } from './outages.ts';

export interface FailoverTools extends DetachCluster {
  readonly context: Context;
  readonly leases: CachedClient<NodeLease>;
  completed(pod: Pod): void;
}

/** The reason of both conditions. DisruptionTarget tells a Job's failure policy that the pod was not at fault. */
const REASON = 'VolumeFailover';
const DISRUPTION_TARGET = 'DisruptionTarget';
const DEFAULT_GRACE_SECONDS = 30;

/** Reads live all that the step rests on, and returns the pod. */
async function readLive(tools: FailoverTools, { kind, pod, volumes }: FailoverAction): Promise<WirePod | undefined> {
  const { pods, attachments, leases } = tools;
  const wire = pods.refresh<WirePod>(keyOf(pod));
  const lease = leases.refresh(leaseKeyOf(pod.nodeName)).catch((error: unknown) => {
    // With no right to Leases at all, the decision has waited for Ready=Unknown instead.
    if (!isForbidden(error) || !leases.forbidden) throw error;
  });
  const detached = kind === 'fail-pod' || kind === 'remove-pod' ? volumes : [];
  await tools.readBeforeForcing(
    [pod.nodeName],
    volumes.flatMap(({ classNames }) => classNames),
    [wire, lease, ...detached.map(({ attachmentName }) => attachments.refresh(attachmentName))],
  );
  return wire;
}

const withoutMark = ({ status }: WirePod) =>
  (status?.conditions ?? []).filter(
    ({ type, reason }) => type !== FAILING_OVER && !(type === DISRUPTION_TARGET && reason === REASON),
  );

function withMark(wire: WirePod, node: Node | undefined, message: string, now: number) {
  const others = withoutMark(wire).filter(({ type, status }) => type !== DISRUPTION_TARGET || status === 'True');
  const common = { status: 'True', reason: REASON, message, lastTransitionTime: formatTime(now) };
  const lastProbeTime = node?.readyChangedAt === undefined ? undefined : formatTime(node.readyChangedAt);
  const isTarget = others.some(({ type }) => type === DISRUPTION_TARGET);
  return [
    ...others,
    ...(isTarget ? [] : [{ type: DISRUPTION_TARGET, ...common }]),
    { type: FAILING_OVER, ...common, lastProbeTime },
  ];
}

async function takeStep(
  tools: FailoverTools,
  pods: CachedClient<Pod>,
  { kind, pod }: FailoverAction,
  wire: WirePod,
): Promise<void> {
  const { context, nodes } = tools;
  const { event } = context.recorder;
  const asRead = metaOf(wire);
  switch (kind) {
    case 'start-failover':
    case 'renew-mark': {
      const message = `Node ${pod.nodeName} has been unreachable for as long as the pod's storage classes allow`;
      const conditions = withMark(wire, nodes.get(pod.nodeName), message, context.clock.now());
      await pods.patch(asRead, { status: { conditions } }, 'status');
      return kind === 'start-failover' ? event(warning(PODS, pod, 'FailoverStarted', message)) : undefined;
    }
    case 'cancel-failover':
      await pods.patch(asRead, { status: { conditions: withoutMark(wire) } }, 'status');
      return event(normal(PODS, pod, 'FailoverCancelled', 'The failover is not due now, and the pod is left alone'));
    case 'evict-pod': {
      // With no grace period the server would remove the pod at once, and its successor could start beside it.
      const gracePeriodSeconds = Math.max(1, wire.spec?.terminationGracePeriodSeconds ?? DEFAULT_GRACE_SECONDS);
      await pods.delete(pod, { gracePeriodSeconds, resourceVersion: asRead.resourceVersion });
      const message = `Deleted the pod. It stays until its volumes are detached from node ${pod.nodeName}. If volume-controllers is removed before that, it stays until that node is back, or is powered off and given the taint ${OUT_OF_SERVICE}`;
      return event(warning(PODS, pod, 'FailoverEvicted', message));
    }
    case 'fail-pod':
      await pods.patch(asRead, { status: { phase: 'Failed' } }, 'status');
      return;
    case 'remove-pod': {
      await pods.delete(pod, { gracePeriodSeconds: 0 });
      tools.completed(pod);
      const message = `Removed the pod, since all its volumes are detached from node ${pod.nodeName}`;
      return event(normal(PODS, pod, 'FailoverCompleted', message));
    }
  }
}

export async function applyFailover(
  tools: FailoverTools,
  action: FailoverAction,
  decideAgain: () => FailoverAction | undefined,
): Promise<void> {
  const { kind, pod } = action;
  const wire = await readLive(tools, action);
  const isStillDue = (): boolean => {
    const again = decideAgain();
    return again?.kind === kind && again.pod.uid === pod.uid;
  };
  if (wire?.metadata?.uid !== pod.uid || !isStillDue()) return;
  await sendConfirmed(tools.context, Pods, { isStillDue }, (pods) => takeStep(tools, pods, action, wire));
}
