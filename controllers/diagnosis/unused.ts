import { formatAge } from '../../pkg/model/duration.ts';
import { refOf, type Finding } from '../../pkg/findings/finding.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { ADMIN, describe, OWNER } from '../../pkg/findings/remedies.ts';
import type { Snapshot } from './snapshot.ts';

/** Bound claims that no pod names. Nothing records when the last one left, so the age is the claim's. */
export function unusedClaims(view: Snapshot): Finding[] {
  if (view.pods.hidden) return [];
  return [...view.claims.values()]
    .filter((claim) => claim.phase === 'Bound' && claim.deletedAt === undefined)
    .filter((claim) => view.pods.by(podsByClaim, keyOf(claim)).every(({ terminated }) => terminated))
    .map((claim) => ({
      reason: 'ClaimUnused',
      object: refOf('pvc', claim),
      message: `no pod uses this claim of ${(claim.capacity ?? claim.request).text}, created ${formatAge(view.now - claim.createdAt)} ago`,
      since: claim.createdAt,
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
