import { normal, SETTLED, warning, type Decision, type Notice } from '../../pkg/model/decision.ts';
import { migratedDriver } from '../../pkg/model/in-tree.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { keyOf, sameList } from '../../pkg/model/meta.ts';
import * as names from '../../pkg/model/names.ts';
import { RECYCLER_PREFIX, type Pod } from '../../pkg/model/pod.ts';
import type { Index } from '../../pkg/model/reader.ts';
import { PERSISTENT_VOLUME_CLAIMS as CLAIMS, PERSISTENT_VOLUMES as VOLUMES } from '../../pkg/model/resources.ts';
import type { ClaimRef, Volume } from '../../pkg/model/volume.ts';
import { podsTopic, type BinderView } from './view.ts';

export type VolumeAction =
  | {
      readonly kind: 'update-migration';
      readonly volume: Volume;
      readonly driver: string | undefined;
      readonly finalizers: readonly string[];
    }
  | { readonly kind: 'mark-available' | 'release' | 'unbind'; readonly volume: Volume }
  | { readonly kind: 'mark-failed'; readonly volume: Volume; readonly notice: Notice }
  | { readonly kind: 'start-recycler'; readonly volume: Volume; readonly job: string }
  | { readonly kind: 'finish-recycling'; readonly volume: Volume }
  | { readonly kind: 'remove-recycler'; readonly pod: Pod };

export type VolumeWaitReason =
  'VolumeModeMismatch' | 'Retained' | 'ExternalDeletion' | 'ReclaimFailed' | 'RecycleBlocked' | 'Recycling';
export type VolumeDecision = Decision<VolumeAction, VolumeWaitReason>;

export const recyclersByVolume: Index<Pod> = (pod) => pod.recycler && pod.name.slice(RECYCLER_PREFIX.length);

/** Names one scrub, so that the success of an earlier one is never taken for this one's. */
const recycleJob = ({ uid, claimRef }: Volume): string => `${uid}/${claimRef?.uid ?? ''}`;

/** Binding is the claim's business: this decides only what happens to a volume without one. */
export function decideVolume(view: BinderView, name: string, now: number): VolumeDecision {
  const volume = view.volumes.get(name);
  const recyclers = view.pods.by(recyclersByVolume, name);
  const decision = volume ? (decideMigration(volume) ?? decidePhase(view, volume, recyclers, now)) : SETTLED;
  // A scrubber that is no longer wanted must be gone before anyone else gets the volume.
  const isWanted = (pod: Pod): boolean =>
    volume?.reclaimPolicy === 'Recycle' && pod.recycler?.job === recycleJob(volume);
  const stale = recyclers.filter((pod) => pod.recycler?.job && !isWanted(pod));
  const running = stale.find((pod) => pod.phase !== 'Succeeded' && pod.phase !== 'Failed');
  if (running) return removeRecycler(running);
  return stale[0] && !decision.action && stale[0].deletedAt === undefined ? removeRecycler(stale[0]) : decision;
}

function removeRecycler(pod: Pod): VolumeDecision {
  if (pod.deletedAt === undefined) return { action: { kind: 'remove-recycler', pod } };
  return {
    wait: {
      reason: 'Recycling',
      message: `the earlier recycler pod ${keyOf(pod)} is still being deleted`,
      since: pod.deletedAt,
    },
  };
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
export function goesBackOnOffer(view: BinderView, { name, claimRef, annotations, reclaimPolicy }: Volume): boolean {
  const claim = claimRef && view.claims.get(keyOf(claimRef));
  if (!claim?.volumeName || claim.uid !== claimRef?.uid || claim.volumeName === name) return false;
  return !(names.PROVISIONED_BY in annotations) || reclaimPolicy !== 'Delete';
}

function decidePhase(view: BinderView, volume: Volume, recyclers: readonly Pod[], now: number): VolumeDecision {
  const { claimRef } = volume;
  if (!claimRef?.uid) return volume.phase === 'Available' ? SETTLED : { action: { kind: 'mark-available', volume } };
  const claim = view.claims.get(keyOf(claimRef));
  if (claim?.uid === claimRef.uid) {
    if (claim.volumeName === volume.name) return SETTLED;
    if (!claim.volumeName) {
      if (claim.volumeMode === volume.volumeMode) return SETTLED;
      const message = `Cannot bind volume ${volume.name} to claim ${keyOf(claim)}: incompatible volumeMode, ${volume.volumeMode} against ${claim.volumeMode}`;
      const notices = [
        warning(VOLUMES, volume, 'VolumeMismatch', message),
        warning(CLAIMS, claim, 'VolumeMismatch', message),
      ];
      return { wait: { reason: 'VolumeModeMismatch', message }, notices };
    }
    if (goesBackOnOffer(view, volume)) return { action: { kind: 'unbind', volume } };
  }
  if (volume.phase !== 'Released' && volume.phase !== 'Failed') return { action: { kind: 'release', volume } };
  return reclaim(view, volume, claimRef, recyclers, now);
}

function fail(volume: Volume, reason: string, message: string): VolumeDecision {
  const wakeOn = volume.claimRef && [podsTopic(keyOf(volume.claimRef))];
  if (volume.phase === 'Failed')
    return { wait: { reason: 'ReclaimFailed', message, since: volume.phaseSince, wakeOn } };
  return { action: { kind: 'mark-failed', volume, notice: warning(VOLUMES, volume, reason, message) } };
}

function reclaim(
  view: BinderView,
  volume: Volume,
  claimRef: ClaimRef,
  recyclers: readonly Pod[],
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
  if (volume.reclaimPolicy === 'Recycle') return recycle(view, volume, claimRef, recyclers, now);
  if (volume.reclaimPolicy !== 'Delete')
    return fail(volume, 'VolumeUnknownReclaimPolicy', `The reclaim policy ${volume.reclaimPolicy} is not known`);
  if (plugin && !plugin.startsWith(names.IN_TREE_PREFIX)) return external(plugin);
  if (!plugin && volume.source.type === 'csi') return external(volume.source.driver ?? '');
  const why =
    volume.source.type === 'hostPath'
      ? 'The binder never deletes files on its own host, so a hostPath volume stays'
      : `Nothing can delete this ${volume.source.type} volume`;
  return fail(volume, 'VolumeFailedDelete', `${why}. Remove its data by hand, then delete the PersistentVolume`);
}

function recycle(
  view: BinderView,
  volume: Volume,
  claimRef: ClaimRef,
  recyclers: readonly Pod[],
  now: number,
): VolumeDecision {
  const claimKey = keyOf(claimRef);
  const job = recycleJob(volume);
  const ownPod = recyclers.find(({ recycler }) => recycler?.job === job);
  // If the name belongs to a new claim, its pods are that claim's.
  // A pod that came after the scrub began never had a claim to mount.
  const users =
    (ownPod ?? view.claims.get(claimKey)) ? [] : view.pods.by(podsByClaim, claimKey).filter((pod) => !pod.terminated);
  if (users.length) {
    const message = `Volume is used by pods: ${users.map(keyOf).sort().join()}`;
    return {
      wait: { reason: 'RecycleBlocked', message, wakeOn: [podsTopic(claimKey)] },
      notices: [normal(VOLUMES, volume, 'VolumeFailedRecycle', message)],
    };
  }
  const { type } = volume.source;
  if (type !== 'nfs' && type !== 'hostPath')
    return fail(volume, 'VolumeFailedRecycle', `Only nfs and hostPath volumes can be recycled, not ${type}`);

  const pod = ownPod ?? recyclers[0];
  if (!pod) {
    const until = view.recycleRetryAt?.(volume);
    if (until === undefined || until <= now) return { action: { kind: 'start-recycler', volume, job } };
    return { wait: { reason: 'ReclaimFailed', message: volume.message, since: volume.phaseSince, until } };
  }
  if (pod.recycler?.job !== job) return removeRecycler(pod);
  if (pod.phase === 'Succeeded') return { action: { kind: 'finish-recycling', volume } };
  if (pod.phase === 'Failed') {
    if (volume.phase === 'Failed') return removeRecycler(pod);
    return fail(
      volume,
      'VolumeFailedRecycle',
      `Recycle failed: ${pod.recycler.message || `pod ${keyOf(pod)} ended with an error`}`,
    );
  }
  const message = `Recycler pod: ${keyOf(pod)} is ${pod.phase}`;
  return {
    wait: { reason: 'Recycling', message, since: pod.createdAt },
    notices: [normal(VOLUMES, volume, 'RecyclerPod', message)],
  };
}
