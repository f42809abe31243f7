import { formatAge } from '../../pkg/model/duration.ts';
import { refOf, type Finding } from '../../pkg/findings/finding.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { conditionOf } from '../../pkg/model/claim-status.ts';
import { keyOf, timeOf } from '../../pkg/model/meta.ts';
import { ADMIN, describe, OWNER } from '../../pkg/findings/remedies.ts';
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

/** Bound claims that no pod names. */
export function unusedClaims(view: Snapshot): Finding[] {
  if (view.pods.hidden) return [];
  return [...view.claims.values()]
    .filter((claim) => claim.phase === 'Bound' && claim.deletedAt === undefined)
    .filter((claim) => view.pods.by(podsByClaim, keyOf(claim)).every(({ terminated }) => terminated))
    .map((claim) => ({
      reason: 'ClaimUnused',
      object: refOf('pvc', claim),
      ...idleness(claim, view.now),
      ...describe(
        OWNER,
        refOf('pvc', claim),
        'See whether its data is still needed; a CronJob or a scaled-down StatefulSet may come back for it',
      ),
    }));
}

export function unusedVolumes(view: Snapshot): Finding[] {
  return [...view.volumes.values()]
    .filter(({ phase, deletedAt }) => phase === 'Available' && deletedAt === undefined)
    .map((volume) => ({
      reason: 'VolumeUnused',
      object: refOf('pv', volume),
      message: `no claim has this volume of ${volume.capacity.text}${volume.phaseSince ? `, Available for ${formatAge(view.now - volume.phaseSince)}` : ''}`,
      since: volume.phaseSince,
      ...describe(ADMIN, refOf('pv', volume), 'See whether it is still needed'),
    }));
}
