import { projectClaim, type Claim } from './claim.ts';
import { Claims, type Kind } from './kinds.ts';
import { BETA_STORAGE_PROVISIONER, MIGRATED_TO, PROVISIONING_FINALIZER, STORAGE_PROVISIONER } from './names.ts';
import type { WireClaim } from './wire.ts';

/** A claim as the CSI sidecars cache it. */
export interface CsiClaim extends Claim {
  /**
   * Kept only while the claim is being provisioned. A provisioner's role allows `update` and not `patch`, so each write
   * needs the whole object, and secret templates may name any annotation.
   */
  readonly whole: WireClaim | undefined;
}

/** The provisioners that the binder has asked for a volume. A tenant can write these too, so the class has the last word. */
export const provisionersOf = ({ annotations }: Claim): string[] =>
  [annotations[STORAGE_PROVISIONER] ?? annotations[BETA_STORAGE_PROVISIONER], annotations[MIGRATED_TO]].filter(
    (name) => name !== undefined,
  );

export const isBeingProvisioned = ({ finalizers }: Claim): boolean =>
  finalizers.some((name) => name.startsWith(PROVISIONING_FINALIZER));

function projectCsiClaim(wire: WireClaim): CsiClaim {
  const claim = projectClaim(wire);
  const isNeeded = isBeingProvisioned(claim) || (claim.phase === 'Pending' && provisionersOf(claim).length > 0);
  // An update that leaves out the status and managedFields leaves them as they are.
  const whole = isNeeded ? { metadata: { ...wire.metadata, managedFields: undefined }, spec: wire.spec } : undefined;
  return { ...claim, whole };
}

export const CsiClaims: Kind<CsiClaim> = { ...Claims, project: projectCsiClaim };
