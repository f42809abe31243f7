import type { Claim } from '../../pkg/model/claim.ts';
import { heldBy } from '../../pkg/model/finalizers.ts';
import { refOf, someOf, type Advice, type Finding, type Ref } from '../../pkg/model/finding.ts';
import { attachmentsByVolume } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { controllerPending, describe, OWNER } from '../../pkg/model/remedies.ts';
import type { ClusterSnapshot } from '../../pkg/model/snapshot.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import {
  CLAIM_PROTECTION,
  decideClaimProtection,
  decideVolumeProtection,
  podsHolding,
  VOLUME_PROTECTION,
  type ProtectionDecision,
} from './decide.ts';

function protectionFindings(
  { action, wait }: ProtectionDecision,
  object: Ref,
  finalizer: string,
  advice: Advice,
): Finding[] {
  if (action?.kind === 'remove-finalizer')
    return [
      controllerPending(`${object.kind}-protection`, object, `remove finalizer ${finalizer}`, action.object.deletedAt),
    ];
  if (!wait) return [];
  const message = `${wait.message}, so finalizer ${finalizer} stays`;
  return [{ reason: wait.reason, object, message, since: wait.since, ...advice }];
}

export function claimDeletionFindings(view: ClusterSnapshot, claim: Claim): Finding[] {
  if (claim.deletedAt === undefined) return [];
  const object = refOf('pvc', claim);
  if (view.pods.hidden) return heldBy(object, claim.deletedAt, claim.finalizers);
  const [holder] = podsHolding(view.pods, claim);
  const advice = describe(
    OWNER,
    holder ? refOf('pod', holder) : object,
    'The claim goes when these pods are deleted, finished ones included, and its data may go with it. Leave the finalizer alone',
  );
  const others = claim.finalizers.filter((name) => name !== CLAIM_PROTECTION);
  return [
    ...protectionFindings(decideClaimProtection(view, keyOf(claim)), object, CLAIM_PROTECTION, advice),
    ...heldBy(object, claim.deletedAt, others),
  ];
}

export function volumeDeletionFindings(view: ClusterSnapshot, volume: Volume): Finding[] {
  if (volume.deletedAt === undefined) return [];
  const object = refOf('pv', volume);
  const advice = describe(
    OWNER,
    volume.claimRef ? refOf('pvc', volume.claimRef) : object,
    'The volume goes when its claim is deleted, and its data may go with it. Leave the finalizer alone',
  );
  const nodes = view.attachments.by(attachmentsByVolume, volume.name).map(({ nodeName }) => nodeName);
  const others = volume.finalizers.filter((name) => name !== VOLUME_PROTECTION);
  return [
    ...protectionFindings(decideVolumeProtection(view, volume.name), object, VOLUME_PROTECTION, advice),
    ...heldBy(object, volume.deletedAt, others, nodes.length ? `. It has an attachment on node ${someOf(nodes)}` : ''),
  ];
}
