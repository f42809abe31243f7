import { lastWarning } from '../../pkg/findings/details.ts';
import type { Explainer } from '../../pkg/findings/explainer.ts';
import { aboutPod, refOf, type Finding } from '../../pkg/findings/finding.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { checkQuota, controllerPending, listClaims } from '../../pkg/findings/remedies.ts';
import type { ClusterSnapshot } from '../../pkg/findings/snapshot.ts';
import { decideEphemeral } from './decide.ts';

function ephemeralFindings(view: ClusterSnapshot, pod: Pod): Finding[] {
  const { action, wait } = decideEphemeral(view, keyOf(pod));
  if (pod.terminated || (action && !view.claims.lacks(action.intent))) return [];
  const refusal = action && lastWarning(view.warnings, pod, 'FailedBinding');
  if (refusal) {
    const message = `claim ${action.intent} could not be created: ${refusal.message}`;
    return [aboutPod(pod, 'CreateRefused', message, checkQuota(pod.namespace), refusal.firstAt)];
  }
  if (action)
    return [controllerPending('ephemeral-volume', refOf('pod', pod), `create claim ${action.intent}`, pod.createdAt)];
  const advice = listClaims(pod.namespace, 'Rename the pod or its volume, so that its claim gets a free name');
  return wait ? [aboutPod(pod, wait.reason, wait.message, advice)] : [];
}

export const explainer: Explainer = { pod: ephemeralFindings };
