import { areBound, type Claim } from './claim.ts';
import { podsByClaim, podsByNode } from './indexes.ts';
import type { Pod } from './pod.ts';
import type { Reader } from './reader.ts';
import type { Volume } from './volume.ts';

/** Past this many pods on a claim, it is cheaper to go through those of one node. */
const FEW_PODS = 16;

/** The pods on one node that name a claim, at a cost that does not grow with the nodes that share it. */
export function podsOfClaimOn(pods: Reader<Pod>, claimKey: string, nodeName: string): Pod[] {
  const ofClaim = pods.by(podsByClaim, claimKey, FEW_PODS);
  if (ofClaim.length < FEW_PODS) return ofClaim.filter((pod) => pod.nodeName === nodeName);
  return pods.by(podsByNode, nodeName).filter(({ claims }) => claims.includes(claimKey));
}

/** A pod may use any claim that it names, but a generic ephemeral volume's only if it owns that claim. */
export const mayUseClaim = (pod: Pod, claimKey: string, claim: Claim | undefined): boolean =>
  claim?.ownerUid === pod.uid || !pod.ephemeralClaims.includes(claimKey);

/** The scheduler places no pod before its claims exist. So a younger claim has replaced one whose disk the pod may have mounted. */
export const wasMadeAgainUnder = ({ scheduledAt = Infinity }: Pod, claim: Claim | undefined): boolean =>
  claim !== undefined && claim.createdAt > scheduledAt;

/** The volume behind one of a pod's claims, if the two are bound and the pod may use the claim. */
export function boundVolume<V extends Volume>(
  view: { readonly claims: Reader<Claim>; readonly volumes: Reader<V> },
  pod: Pod,
  claimKey: string,
): V | undefined {
  const claim = view.claims.get(claimKey);
  const volume = claim && view.volumes.get(claim.volumeName);
  return volume && areBound(claim, volume) && mayUseClaim(pod, claimKey, claim) ? volume : undefined;
}
