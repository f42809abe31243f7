import type { Explainer } from '../../pkg/findings/explainer.ts';
import { CLUSTER, refOf, type Finding } from '../../pkg/findings/finding.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { FAILOVER_AFTER } from '../../pkg/model/names.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { ADMIN, controllerPending, describe, fence, on } from '../../pkg/findings/remedies.ts';
import type { ClusterSnapshot } from '../../pkg/findings/snapshot.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import { boundVolume } from '../../pkg/model/pod-claims.ts';
import { isOver } from './decide-eligibility.ts';
import { decideFailover, decideFailoverPolicy } from './decide.ts';
import type { FailoverView } from './view.ts';

type FailoverSnapshot = ClusterSnapshot & FailoverView & { readonly failoverEnabled: boolean | undefined };

const ENABLE = {
  actor: ADMIN,
  advice: 'Run attach-detach with --enable-failover, or remove the annotation from the class',
  remedy: ['get', 'deployments', '-A', '-l', 'app.kubernetes.io/name=volume-controllers'],
};
const OFF = `sets ${FAILOVER_AFTER}, but the controller runs without --enable-failover`;
const OPT_IN = {
  actor: ADMIN,
  advice: `Annotate a class with ${FAILOVER_AFTER} if its driver's detach cuts a node off, and its pods are to fail over unattended`,
  remedy: ['get', 'storageclass'],
};

/** Failover takes both the controller's flag and the class's annotation. Who set one expects a pod on a dead node to move. */
function halfEnabledFindings(view: FailoverSnapshot, pod: Pod): Finding[] {
  const node = view.nodes.get(pod.nodeName);
  if (!node || node.ready || isOver(pod) || view.failoverEnabled === undefined || view.classes.hidden) return [];
  const classes = pod.claims.flatMap((key) => view.classes.get(boundVolume(view, pod, key)?.className ?? '') ?? []);
  const asking = classes.find(({ failoverAfter }) => failoverAfter !== undefined);
  const common = { reason: 'FailoverHalfEnabled', object: refOf('pod', pod), cause: refOf('node', node) } as const;
  if (!view.failoverEnabled)
    return asking ? [{ ...common, message: `the pod will not fail over: class ${asking.name} ${OFF}`, ...ENABLE }] : [];
  if (asking || !classes[0]) return [];
  const message = `the pod will not fail over: the controller runs with --enable-failover, but class ${classes[0].name} does not set ${FAILOVER_AFTER}`;
  return [{ ...common, message, ...OPT_IN }];
}

function halfEnabledClasses(view: FailoverSnapshot): Finding[] {
  const asking = [...view.classes.values()].filter(({ failoverAfter }) => failoverAfter !== undefined);
  const reason = 'FailoverHalfEnabled';
  if (view.failoverEnabled === false)
    return asking.map((each) => ({
      reason,
      object: refOf('storageclass', each),
      message: `no pod will fail over: class ${each.name} ${OFF}`,
      ...ENABLE,
    }));
  if (!view.failoverEnabled || asking.length || view.classes.hidden) return [];
  const message = `no pod will fail over: the controller runs with --enable-failover, but no class sets ${FAILOVER_AFTER}`;
  return [{ reason, object: CLUSTER, message, ...OPT_IN }];
}

/** Where a pod's failover stands, if one of its classes asks for it. */
export function failoverFindings(view: FailoverSnapshot, pod: Pod): Finding[] {
  const halfEnabled = halfEnabledFindings(view, pod);
  if (!view.seesAttachments || !view.failsOver || halfEnabled.length) return halfEnabled;
  const { action, wait } = decideFailover(view, keyOf(pod), view.now);
  const object = refOf('pod', pod);
  const proviso = view.failoverEnabled ? '' : ', provided that the controller runs with --enable-failover';
  if (action && !wait)
    return action.kind === 'cancel-failover'
      ? []
      : [controllerPending('failover', object, `fail the pod over${proviso}`)];
  if (!wait) return [];
  const { reason, since, until } = wait;
  const node = refOf('node', { name: pod.nodeName });
  const advice =
    reason === 'FailoverDetaching' || !view.nodes.get(pod.nodeName)
      ? describe(ADMIN, object, 'Read its events. Do not delete it by force while its machine may be running')
      : fence(pod.nodeName);
  const message = reason === 'FailoverPending' ? `${wait.message}${proviso}` : wait.message;
  return [{ reason, object, message, since, deadline: until, cause: node, ...advice }];
}

export function failoverPolicyFindings(view: FailoverView, storageClass: StorageClass): Finding[] {
  const object = refOf('storageclass', storageClass);
  return (decideFailoverPolicy(view, storageClass.name).events ?? []).map(({ message }) => ({
    reason: 'InvalidFailoverPolicy',
    object,
    message,
    actor: ADMIN,
    advice: 'Set a duration, or remove the annotation, which keeps the present behaviour',
    remedy: on('annotate', object, `${FAILOVER_AFTER}-`),
  }));
}

export const explainer: Explainer<FailoverSnapshot> = {
  pod: failoverFindings,
  cluster: (view) => [
    ...[...view.classes.values()].flatMap((storageClass) => failoverPolicyFindings(view, storageClass)),
    ...halfEnabledClasses(view),
  ],
};
