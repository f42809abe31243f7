import type { Claim } from '../../pkg/model/claim.ts';
import { SETTLED, warning, type Decision, type Event } from '../../pkg/model/decision.ts';
import { keyOf, splitKey } from '../../pkg/model/meta.ts';
import { mayUseClaim } from '../../pkg/model/pod-claims.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { Reader } from '../../pkg/model/reader.ts';
import { PODS } from '../../pkg/model/resources.ts';

export interface EphemeralAction {
  readonly kind: 'create-claim';
  /** The claim's key. */
  readonly intent: string;
  readonly pod: Pod;
  readonly volumeName: string;
}

export const failedBinding = (pod: Pod, volumeName: string, why: string): Event =>
  warning(PODS, pod, 'FailedBinding', `ephemeral volume ${volumeName}: ${why}`);

export function decideEphemeral(
  view: { pods: Reader<Pod>; claims: Reader<Claim> },
  podKey: string,
): Decision<EphemeralAction, 'ClaimNotOwned'> {
  const pod = view.pods.get(podKey);
  if (!pod || pod.deletedAt !== undefined) return SETTLED;
  for (const key of pod.ephemeralClaims) {
    const claim = view.claims.get(key);
    const volumeName = splitKey(key).name.slice(pod.name.length + 1);
    if (!claim) return { action: { kind: 'create-claim', intent: key, pod, volumeName } };
    if (mayUseClaim(pod, key, claim)) continue;
    const message = `PVC ${key} was not created for pod ${keyOf(pod)} (pod is not owner)`;
    return { wait: { reason: 'ClaimNotOwned', message }, events: [failedBinding(pod, volumeName, message)] };
  }
  return SETTLED;
}
