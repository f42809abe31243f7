import type { AttributesClass } from '../../pkg/model/attributes-class.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { SETTLED, type Decision } from '../../pkg/model/decision.ts';
import { someOf } from '../../pkg/findings/finding.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { keyOf, type Meta } from '../../pkg/model/meta.ts';
import { mayUseClaim } from '../../pkg/model/pod-claims.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { Index, Reader } from '../../pkg/model/reader.ts';
import type { Volume } from '../../pkg/model/volume.ts';

export const CLAIM_PROTECTION = 'kubernetes.io/pvc-protection';
export const VOLUME_PROTECTION = 'kubernetes.io/pv-protection';
export const ATTRIBUTES_CLASS_PROTECTION = 'kubernetes.io/vac-protection';

export interface Protected extends Meta {
  readonly deletedAt: number | undefined;
  readonly finalizers: readonly string[];
}

export interface ProtectionAction {
  readonly kind: 'add-finalizer' | 'remove-finalizer';
  readonly object: Protected;
  readonly finalizers: readonly string[];
}

export type ProtectionDecision = Decision<ProtectionAction, 'StillInUse'>;

function protect<T extends Protected>(
  object: T | undefined,
  finalizer: string,
  usersOf: (object: T) => readonly string[],
): ProtectionDecision {
  if (!object) return SETTLED;
  const { deletedAt, finalizers } = object;
  if (deletedAt === undefined)
    return finalizers.includes(finalizer)
      ? SETTLED
      : { action: { kind: 'add-finalizer', object, finalizers: [...finalizers, finalizer] } };
  if (!finalizers.includes(finalizer)) return SETTLED;
  const users = usersOf(object);
  if (users.length === 0)
    return {
      action: { kind: 'remove-finalizer', object, finalizers: finalizers.filter((name) => name !== finalizer) },
    };
  return {
    wait: {
      reason: 'StillInUse',
      message: `being deleted, but still used by ${someOf(users)}`,
      since: deletedAt,
    },
  };
}

/** The scheduled pods that keep a claim from being deleted. Finished pods count too. */
export function podsHolding(pods: Reader<Pod>, claim: Claim): Pod[] {
  const key = keyOf(claim);
  // A force-deleted pod waits for its ephemeral claim to go, so it must not hold that claim in turn.
  const waitsForClaim = (pod: Pod): boolean => pod.shutDown && pod.ephemeralClaims.includes(key);
  return pods.by(podsByClaim, key).filter((pod) => pod.nodeName && mayUseClaim(pod, key, claim) && !waitsForClaim(pod));
}

export function decideClaimProtection(
  { claims, pods }: { claims: Reader<Claim>; pods: Reader<Pod> },
  key: string,
): ProtectionDecision {
  return protect(claims.get(key), CLAIM_PROTECTION, (claim) =>
    podsHolding(pods, claim).map((pod) => `pod ${pod.name}`),
  );
}

export function decideVolumeProtection({ volumes }: { volumes: Reader<Volume> }, name: string): ProtectionDecision {
  return protect(volumes.get(name), VOLUME_PROTECTION, ({ phase, claimRef }) =>
    phase === 'Bound' ? [`claim ${claimRef ? keyOf(claimRef) : ''}`] : [],
  );
}

export const volumesByAttributesClass: Index<Volume> = (volume) => volume.attributesClass || undefined;
export const claimsByAttributesClass = (claim: Claim): string[] =>
  [claim.attributesClass, claim.currentAttributesClass, claim.modifyStatus?.target ?? ''].filter(Boolean);

export function decideAttributesClassProtection(
  {
    attributesClasses,
    volumes,
    claims,
  }: { attributesClasses: Reader<AttributesClass>; volumes: Reader<Volume>; claims: Reader<Claim> },
  name: string,
): ProtectionDecision {
  return protect(attributesClasses.get(name), ATTRIBUTES_CLASS_PROTECTION, () => [
    ...volumes.by(volumesByAttributesClass, name).map((volume) => `volume ${volume.name}`),
    ...claims.by(claimsByAttributesClass, name).map((claim) => `claim ${keyOf(claim)}`),
  ]);
}
