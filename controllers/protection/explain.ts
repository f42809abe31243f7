import { areBound, type Claim } from '../../pkg/model/claim.ts';
import { heldBy } from '../../pkg/findings/finalizers.ts';
import { refOf, someOf, type Advice, type Finding, type Ref } from '../../pkg/findings/finding.ts';
import { attachmentsByVolume } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { ADMIN, controllerPending, describe, on, OWNER, printCopy, retain } from '../../pkg/findings/remedies.ts';
import type { ClusterSnapshot } from '../../pkg/findings/snapshot.ts';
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
    ...(holder ? dataAtStake(view, claim) : []),
  ];
}

/** A deletion cannot be undone, but while pods hold the claim there is time to keep what it holds. */
function dataAtStake(view: ClusterSnapshot, claim: Claim): Finding[] {
  const volume = view.volumes.get(claim.volumeName);
  if (!volume || !areBound(claim, volume) || volume.reclaimPolicy === 'Retain' || claim.ownerUid) return [];
  return [
    {
      reason: 'DataWillBeDeleted',
      object: refOf('pv', volume),
      message: `claim ${keyOf(claim)} is being deleted and the reclaim policy is ${volume.reclaimPolicy}, so the data will be deleted when its last pod goes`,
      since: claim.deletedAt,
      actor: ADMIN,
      advice:
        'If that was a mistake, retain the volume before any pod stops. Then explain the volume, to bind a new claim to it',
      remedy: retain(volume.name),
    },
  ];
}

/** The volume stays Terminating until its claim is gone, so both are deleted and created again for the same storage. */
function undoDeletion(volume: Volume, claim: Claim): Advice {
  const [pv, pvc] = [refOf('pv', volume), refOf('pvc', claim)];
  const [volumeFile, claimFile] = [`pv-${volume.name}.json`, `pvc-${volume.name}.json`];
  return {
    actor: ADMIN,
    advice:
      'The volume works until its claim is deleted, and its data may go then. Leave the finalizer alone. If the deletion was a mistake, retain the volume now. When you can stop the pods of the claim, save both objects, delete the claim, and create both again',
    remedy: retain(volume.name),
    nextSteps: [
      { args: printCopy(pv, { claimRef: { uid: null, resourceVersion: null } }), saveAs: volumeFile },
      { args: printCopy(pvc, {}), saveAs: claimFile },
      { args: on('delete', pvc) },
      { args: on('delete', pv, '--ignore-not-found') },
      { args: ['create', '-f', volumeFile, '-f', claimFile] },
    ],
  };
}

export function volumeDeletionFindings(view: ClusterSnapshot, volume: Volume): Finding[] {
  if (volume.deletedAt === undefined) return [];
  const object = refOf('pv', volume);
  const claim = volume.claimRef && view.claims.get(keyOf(volume.claimRef));
  const isWanted = claim && claim.deletedAt === undefined && areBound(claim, volume);
  const advice = isWanted
    ? undoDeletion(volume, claim)
    : describe(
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
