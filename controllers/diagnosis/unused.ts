import { formatAge } from '../../pkg/model/duration.ts';
import { refOf, type Finding } from '../../pkg/findings/finding.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { conditionOf } from '../../pkg/model/claim-status.ts';
import { keyOf, timeOf } from '../../pkg/model/meta.ts';
import { ADMIN, describe, OWNER } from '../../pkg/findings/remedies.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import type { Snapshot } from './snapshot.ts';

/** Only the `Unused` condition records when the last pod left. Without it, the age is the claim's own. */
function idleness(claim: Claim, now: number): Pick<Finding, 'message' | 'since'> {
  const condition = conditionOf(claim, 'Unused');
  const idleSince = condition?.status === 'True' ? timeOf(condition.lastTransitionTime) : undefined;
  const size = (claim.capacity ?? claim.request).text;
  return idleSince === undefined
    ? {
        message: `no pod uses this claim of ${size}, created ${formatAge(now - claim.createdAt)} ago`,
        since: claim.createdAt,
      }
    : { message: `no pod has used this claim of ${size} for ${formatAge(now - idleSince)}`, since: idleSince };
}

/** For a bound claim that no pod names. */
export function unusedClaim(view: Snapshot, claim: Claim): Finding[] {
  if (view.pods.hidden || claim.phase !== 'Bound' || claim.deletedAt !== undefined) return [];
  if (view.pods.by(podsByClaim, keyOf(claim)).some(({ terminated }) => !terminated)) return [];
  const object = refOf('pvc', claim);
  const advice = 'See whether its data is still needed; a CronJob or a scaled-down StatefulSet may come back for it';
  return [{ reason: 'ClaimUnused', object, ...idleness(claim, view.now), ...describe(OWNER, object, advice) }];
}

export function unusedVolume(view: Snapshot, volume: Volume): Finding[] {
  const { phase, deletedAt, capacity, phaseSince: since } = volume;
  if (phase !== 'Available' || deletedAt !== undefined) return [];
  const object = refOf('pv', volume);
  const message = `no claim has this volume of ${capacity.text}${since ? `, Available for ${formatAge(view.now - since)}` : ''}`;
  const advice = describe(ADMIN, object, 'See whether it is still needed');
  return [{ reason: 'VolumeUnused', object, message, since, ...advice }];
}
