import type { Explainer } from '../../pkg/findings/explainer.ts';
import { refOf, type Finding } from '../../pkg/findings/finding.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { FAILOVER_AFTER } from '../../pkg/model/names.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { ADMIN, controllerPending, describe, fence, on } from '../../pkg/findings/remedies.ts';
import type { ClusterSnapshot } from '../../pkg/findings/snapshot.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import { decideFailover, decideFailoverPolicy } from './decide.ts';
import type { FailoverView } from './view.ts';

type FailoverSnapshot = ClusterSnapshot & FailoverView & { readonly failoverEnabled: boolean | undefined };

/** Where a pod's failover stands, if one of its classes asks for it. */
export function failoverFindings(view: FailoverSnapshot, pod: Pod): Finding[] {
  if (!view.seesAttachments || !view.failsOver) return [];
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
  cluster: (view) => [...view.classes.values()].flatMap((storageClass) => failoverPolicyFindings(view, storageClass)),
};
