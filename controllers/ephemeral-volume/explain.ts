import { aboutPod, refOf, type Finding } from '../../pkg/model/finding.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { controllerPending, listClaims } from '../../pkg/model/remedies.ts';
import type { ClusterSnapshot } from '../../pkg/model/snapshot.ts';
import { decideEphemeral } from './decide.ts';

export function ephemeralFindings(view: ClusterSnapshot, pod: Pod): Finding[] {
  if (view.claims.hidden) return [];
  const { action, wait } = decideEphemeral(view, keyOf(pod));
  if (action)
    return [controllerPending('ephemeral-volume', refOf('pod', pod), `create claim ${action.intent}`, pod.createdAt)];
  const advice = listClaims(pod.namespace, 'Rename the pod or its volume, so that its claim gets a free name');
  return wait ? [aboutPod(pod, wait.reason, wait.message, advice)] : [];
}
