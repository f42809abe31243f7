import type { Claim } from '../../pkg/model/claim.ts';
import { SETTLED, warning } from '../../pkg/model/decision.ts';
import { migratedDriver } from '../../pkg/model/in-tree.ts';
import { hasStoredWait } from '../../pkg/model/kept-record.ts';
import { keyOf, sameList } from '../../pkg/model/meta.ts';
import * as names from '../../pkg/model/names.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { PERSISTENT_VOLUME_CLAIMS as CLAIMS, PERSISTENT_VOLUMES as VOLUMES } from '../../pkg/model/resources.ts';
import type { ClaimRef, Volume } from '../../pkg/model/volume.ts';
import type { VolumeDecision } from './actions.ts';
import { decideCopy, decideKept } from './decide-kept.ts';
import { claimPairedByName } from './decide-previous-claim.ts';
import { decideRecycle, failReclaim, recyclerPodsOf, withoutStaleRecyclers } from './decide-recycle.ts';
import type { BinderView } from './view.ts';

/** Decides what happens to a volume that has no claim. decide-claim.ts does the binding. */
export function decideVolume(view: BinderView, name: string, now: number): VolumeDecision {
  const volume = view.volumes.get(name);
  const recyclers = recyclerPodsOf(view, name);
  const decision = volume ? (decideMigration(volume) ?? decideFate(view, volume, recyclers.own, now)) : SETTLED;
  return withoutStaleRecyclers(recyclers, decision);
}

function decideFate(view: BinderView, volume: Volume, recycler: Pod | undefined, now: number): VolumeDecision {
  const kept = decideKept(view, volume, now);
  if (kept) return kept;
  const decision = decidePhase(view, volume, recycler, now);
  // A volume that is held after its wait has ended keeps the record of that wait, or it would begin again.
  if (decision.action || decision.wait?.reason === 'HeldForRestoredClaim') return decision;
  const copy = decideCopy(view, volume);
  return copy ? { ...decision, ...copy } : decision;
}

/** Keeps the annotation and finalizer that tell who deletes a volume that an in-tree plugin provisioned. */
function decideMigration(volume: Volume): VolumeDecision | undefined {
  const plugin = volume.annotations[names.PROVISIONED_BY];
  if (plugin === undefined) return undefined;
  const driver = migratedDriver(plugin);
  let { finalizers } = volume;
  if (driver) finalizers = finalizers.filter((name) => name !== names.IN_TREE_DELETION_FINALIZER);
  else if (plugin.startsWith(names.IN_TREE_PREFIX)) {
    // No in-tree plugin deletes here, so the finalizer is never added. One that upstream added still guards the storage.
    const keeps = (name: string): boolean =>
      name !== names.EXTERNAL_DELETION_FINALIZER &&
      (name !== names.IN_TREE_DELETION_FINALIZER || volume.reclaimPolicy === 'Delete');
    finalizers = finalizers.filter(keeps);
  }
  const isCurrent =
    driver === (volume.annotations[names.MIGRATED_TO] || undefined) && sameList(finalizers, volume.finalizers);
  return isCurrent ? undefined : { action: { kind: 'update-migration', volume, driver, finalizers } };
}

/** Whether its claim took another volume. One that was made just for that claim is surplus instead, and is released. */
export function isAboutToBeUnbound(view: BinderView, { name, claimRef, annotations, reclaimPolicy }: Volume): boolean {
  const claim = claimRef && view.claims.get(keyOf(claimRef));
  if (!claim?.volumeName || claim.uid !== claimRef?.uid || claim.volumeName === name) return false;
  return !(names.PROVISIONED_BY in annotations) || reclaimPolicy !== 'Delete';
}

/**
 * Whether holding the volume can still save its data. Once it is Released, a provisioner deletes the storage at once.
 * Recycling is the binder's own work, which it can stop in any phase.
 */
const canSaveData = ({ reclaimPolicy, phase }: Volume): boolean =>
  reclaimPolicy === 'Recycle' || (reclaimPolicy === 'Delete' && phase !== 'Released' && phase !== 'Failed');

/** Neither releases nor binds: only an administrator can tell that the new claim may have the old one's data. */
function holdFor(claim: Claim, volume: Volume): VolumeDecision {
  const message = `volume ${volume.name} holds the UID of an earlier claim ${keyOf(claim)}, and a new claim of that name asks for it. Its reclaim policy ${volume.reclaimPolicy} would destroy the data, so it is held. Remove spec.claimRef.uid to bind the two, or delete the claim to give up the data`;
  const reason = 'HeldForRestoredClaim';
  return {
    wait: { reason, message, since: claim.createdAt },
    events: [warning(VOLUMES, volume, reason, message), warning(CLAIMS, claim, reason, message)],
  };
}

function decidePhase(view: BinderView, volume: Volume, recycler: Pod | undefined, now: number): VolumeDecision {
  const { claimRef } = volume;
  const paired = claimPairedByName(view.claims, volume);
  if (!claimRef?.uid) {
    // Its claim is about to write the UID back. A moment as Available would let pv-protection drop its finalizer.
    const isHealing = paired !== undefined && volume.phase === 'Bound';
    return isHealing || volume.phase === 'Available' ? SETTLED : { action: { kind: 'mark-available', volume } };
  }
  // Deleting a kept volume gives up its data, whichever claim asks for it.
  const isGivenUp = volume.deletedAt !== undefined && hasStoredWait(volume);
  if (paired && canSaveData(volume) && !isGivenUp) return holdFor(paired, volume);
  const claim = view.claims.get(keyOf(claimRef));
  if (claim?.uid === claimRef.uid) {
    if (claim.volumeName === volume.name) return SETTLED;
    if (!claim.volumeName) {
      if (claim.volumeMode === volume.volumeMode) return SETTLED;
      const message = `Cannot bind volume ${volume.name} to claim ${keyOf(claim)}: incompatible volumeMode, ${volume.volumeMode} against ${claim.volumeMode}`;
      const events = [
        warning(VOLUMES, volume, 'VolumeMismatch', message),
        warning(CLAIMS, claim, 'VolumeMismatch', message),
      ];
      return { wait: { reason: 'VolumeModeMismatch', message }, events };
    }
    if (isAboutToBeUnbound(view, volume)) return { action: { kind: 'unbind', volume } };
  }
  if (volume.phase !== 'Released' && volume.phase !== 'Failed') return { action: { kind: 'release', volume } };
  return reclaim(view, volume, claimRef, recycler, now);
}

function reclaim(
  view: BinderView,
  volume: Volume,
  claimRef: ClaimRef,
  recycler: Pod | undefined,
  now: number,
): VolumeDecision {
  const since = volume.phaseSince;
  if (volume.reclaimPolicy === 'Retain') {
    return {
      wait: {
        reason: 'Retained',
        message: `claim ${keyOf(claimRef)} is gone, and the volume keeps its data until its claimRef is cleared`,
        since,
        routine: true,
      },
    };
  }
  const plugin = volume.annotations[names.PROVISIONED_BY];
  const external = (deleter: string): VolumeDecision => ({
    wait: {
      reason: 'ExternalDeletion',
      message: `waiting for the provisioner ${deleter} to delete the volume`,
      since,
      routine: true,
    },
  });
  const migratedTo = volume.annotations[names.MIGRATED_TO];
  if (migratedTo) return external(migratedTo);
  if (volume.reclaimPolicy === 'Recycle') return decideRecycle(view, volume, claimRef, recycler, now);
  if (volume.reclaimPolicy !== 'Delete')
    return failReclaim(volume, 'VolumeUnknownReclaimPolicy', `The reclaim policy ${volume.reclaimPolicy} is not known`);
  if (plugin && !plugin.startsWith(names.IN_TREE_PREFIX)) return external(plugin);
  if (!plugin && volume.source.type === 'csi') return external(volume.source.driver ?? '');
  const why =
    volume.source.type === 'hostPath'
      ? 'The binder never deletes files on its own host, so a hostPath volume stays'
      : `Nothing can delete this ${volume.source.type} volume`;
  return failReclaim(volume, 'VolumeFailedDelete', `${why}. Remove its data by hand, then delete the PersistentVolume`);
}
