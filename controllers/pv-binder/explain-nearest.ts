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
  const distanceOf = (faults: NearVolume['mismatches']): number =>
    faults.reduce((sum, { field }) => sum + (DISTANCE[field] ?? 1), 0);
  const ranked = [...volumes]
    .filter(({ deletedAt, claimRef }) => deletedAt === undefined && (!claimRef || keyOf(claimRef) === keyOf(claim)))
    .map((volume) => {
      const isReserved = isReservedFor(volume, claim);
      const faults: NearVolume['mismatches'] = mismatches(volume, claim, isReserved ? 'reserved' : 'free');
      return { volume, faults, isReserved, distance: isReserved ? 0 : distanceOf(faults), gap: gap(volume) };
    });
  type Ranked = (typeof ranked)[number];
  const compare = (a: Ranked, b: Ranked): number =>
    a.distance - b.distance || a.gap - b.gap || comparePreference(a.volume, b.volume);
  // Other obstacles cost more to find, and only add distance. So the search ends once no later volume can be nearer.
  let best: Ranked[] = [];
  for (const each of ranked.sort(compare)) {
    const worst = best[SHOWN - 1];
    if (worst && compare(worst, each) <= 0) break;
    const more = others(each.volume);
    const distance = each.isReserved ? 0 : each.distance + distanceOf(more);
    best = [...best, { ...each, faults: [...each.faults, ...more], distance }].sort(compare).slice(0, SHOWN);
  }
  return best.map(({ volume, faults }) => ({ volume: volume.name, mismatches: faults }));
}
