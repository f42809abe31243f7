import type { Claim } from '../../pkg/model/claim.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { BIND_COMPLETED } from '../../pkg/model/names.ts';
import type { Index, Reader } from '../../pkg/model/reader.ts';
import type { Volume } from '../../pkg/model/volume.ts';

const volumeIfCompleted = ({ annotations, volumeName }: Claim): string | undefined =>
  BIND_COMPLETED in annotations && volumeName ? volumeName : undefined;
export const completedByVolume: Index<Claim> = volumeIfCompleted;
export const boundByVolume: Index<Claim> = (claim) => (claim.phase === 'Bound' ? volumeIfCompleted(claim) : undefined);

/** The claim that matches this volume by name both ways but not by UID, as after a restore or a GitOps sync. */
export function claimPairedByName(claims: Reader<Claim>, { name, claimRef }: Volume): Claim | undefined {
  const claim = claimRef && claims.get(keyOf(claimRef));
  return claim?.volumeName === name && claim.uid !== claimRef?.uid ? claim : undefined;
}

/**
 * The claim that a volume of this name was bound to, and that still names it. A volume that is made again holds that
 * claim's data. If two are returned, they have equal right and there may be more.
 *
 * A tenant can write `bind-completed` and `volumeName`, and the binder itself then marks such a claim Lost. So only
 * the phase Bound shows that the claim really had the volume.
 */
export function previouslyBoundClaims(claims: Reader<Claim>, volumeName: string): readonly Claim[] {
  const bound = claims.by(boundByVolume, volumeName, 2);
  return bound.length ? bound : claims.by(completedByVolume, volumeName, 2);
}
