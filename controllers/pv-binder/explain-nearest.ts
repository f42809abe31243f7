import { comparePreference, isReservedFor, mismatches } from './match.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import type { NearVolume } from '../../pkg/findings/finding.ts';

const SHOWN = 3;
/** A volume of another class, or with a stale claimRef, is further off than one with a wrong size or mode. */
const DISTANCE: Readonly<Record<string, number>> = { storageClassName: 2.5, claimRef: 2 };

export type Obstacles = (volume: Volume) => NearVolume['mismatches'];

/**
 * The volumes that come closest to the claim, each with the binder's objections and any others. One that
 * is being deleted, or that belongs to another claim, cannot be had and is left out.
 */
export function nearestVolumes(volumes: Iterable<Volume>, claim: Claim, others: Obstacles = () => []): NearVolume[] {
  const gap = ({ capacity }: Volume): number => Math.abs(Number(capacity.nanos - claim.request.nanos));
  return [...volumes]
    .filter(({ deletedAt, claimRef }) => deletedAt === undefined && (!claimRef || keyOf(claimRef) === keyOf(claim)))
    .map((volume) => {
      const isReserved = isReservedFor(volume, claim);
      const faults = [...mismatches(volume, claim, isReserved ? 'reserved' : 'free'), ...others(volume)];
      const distance = isReserved ? 0 : faults.reduce((sum, { field }) => sum + (DISTANCE[field] ?? 1), 0);
      return { volume, faults, distance, gap: gap(volume) };
    })
    .sort((a, b) => a.distance - b.distance || a.gap - b.gap || comparePreference(a.volume, b.volume))
    .slice(0, SHOWN)
    .map(({ volume, faults }) => ({ volume: volume.name, mismatches: faults }));
}
