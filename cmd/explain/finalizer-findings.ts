import {
  CLAIM_PROTECTION,
  decideClaimProtection,
  decideVolumeProtection,
  podsHolding,
  VOLUME_PROTECTION,
  type ProtectionDecision,
} from '../../controllers/protection/decide.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { attachmentsByVolume } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { EXTERNAL_DELETION_FINALIZER, IN_TREE_DELETION_FINALIZER } from '../../pkg/model/names.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { refOf, someOf, type Advice, type Finding, type Ref } from './finding.ts';
import { controllerPending, describe, on, OWNER } from './remedies.ts';
import type { Snapshot } from './snapshot.ts';

const HOLDERS: readonly (readonly [prefix: string, holder: string])[] = [
  [EXTERNAL_DELETION_FINALIZER, "the driver's provisioner, until it has deleted the storage"],
  [IN_TREE_DELETION_FINALIZER, 'kube-controller-manager, until an in-tree plugin has deleted the storage'],
  ['external-attacher/', "the driver's attacher, until the volume is detached from every node"],
  ['snapshot.storage.kubernetes.io/', 'the snapshot controller, until a snapshot of it is ready'],
  ['provisioner.storage.kubernetes.io/cloning-protection', "the driver's provisioner, until a clone of it is ready"],
  ['batch.kubernetes.io/job-tracking', 'the job controller, until it has counted the pod'],
  ['foregroundDeletion', 'the garbage collector, until its dependents are gone'],
  ['orphan', 'the garbage collector, until its dependents are released'],
];

/** One finding for each of these finalizers, if the object is being deleted. */
export function heldBy(object: Ref, since: number | undefined, finalizers: readonly string[], detail = ''): Finding[] {
  if (since === undefined) return [];
  return finalizers.map((finalizer) => {
    const known = HOLDERS.find(([prefix]) => finalizer.startsWith(prefix))?.[1];
    const holder = known ?? `the controller that added it (${finalizer.split('/')[0] ?? ''})`;
    return {
      reason: 'FinalizerHeld',
      severity: 'blocking',
      object,
      message: `being deleted, but finalizer ${finalizer} is held by ${holder}${detail}`,
      since,
      actor: holder.split(',')[0] ?? holder,
      advice:
        'Check that the holder runs; managedFields show who added the finalizer. Removing it by hand skips the clean-up that it guards',
      remedy: on('get', object, '-o', 'yaml', '--show-managed-fields'),
    };
  });
}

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
  return [{ reason: wait.reason, severity: 'blocking', object, message, since: wait.since, ...advice }];
}

export function claimDeletionFindings(view: Snapshot, claim: Claim): Finding[] {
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

export function volumeDeletionFindings(view: Snapshot, volume: Volume): Finding[] {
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
