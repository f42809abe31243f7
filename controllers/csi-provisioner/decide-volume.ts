import type { Attachment } from '../../pkg/model/attachment.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { SETTLED, warning, type Decision, type Wait } from '../../pkg/model/decision.ts';
import type { DiskName } from '../../pkg/model/disk.ts';
import { attachmentsByVolume } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { EXTERNAL_DELETION_FINALIZER as FINALIZER, MIGRATED_TO, PROVISIONED_BY } from '../../pkg/model/names.ts';
import type { Index, Reader } from '../../pkg/model/reader.ts';
import { PERSISTENT_VOLUMES } from '../../pkg/model/resources.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { isServedBy } from './decide-class.ts';

export interface DeletionView {
  readonly driver: string;
  readonly volumes: Reader<Volume>;
  readonly claims: Reader<Claim>;
  readonly attachments?: Reader<Attachment>;
}

export type VolumeAction = { readonly volume: Volume; readonly intent: string } & (
  | { readonly kind: 'protect' | 'unprotect' | 'delete' }
  /** Deletes the volume and not its disk, which `heir` retains. */
  | { readonly kind: 'leave-disk'; readonly heir: string }
);

export type VolumeWaitReason = 'StillAttached' | 'DiskShared' | 'HeldForRestoredClaim' | 'CannotDelete';

/** One disk can be spelled in two ways: a migrated GCE handle lacks the project, and Azure ignores case. */
function commonSpelling(disk: DiskName): string {
  if (disk.includes('azure.com^')) return disk.toLowerCase();
  return disk.includes('gke.io^') ? disk.replace(/\^projects\/[^/]*/, '^') : disk;
}

const byDisk: Index<Volume> = ({ disk }) => disk && commonSpelling(disk);

export const volumesOfDisk = (volumes: Reader<Volume>, disk: DiskName | undefined): readonly Volume[] =>
  disk ? volumes.by(byDisk, commonSpelling(disk)) : [];

/** Whether this driver's provisioner is the one to delete the volume. That goes for static volumes too. */
export function isOurs({ annotations, source }: Volume, driver: string): boolean {
  const maker = annotations[PROVISIONED_BY] ?? (source.type === 'csi' ? source.driver : undefined);
  return annotations[MIGRATED_TO] === driver || isServedBy(maker ?? '', driver);
}

/** One that is being deleted and lacks the finalizer has been dealt with, or an administrator wants its disk left. */
const isDue = ({ phase, reclaimPolicy, deletedAt, finalizers }: Volume): boolean =>
  phase === 'Released' && reclaimPolicy === 'Delete' && (deletedAt === undefined || finalizers.includes(FINALIZER));

/** The claim that asks for a volume. Only the one that it names counts: any tenant can write a `volumeName`. */
export function claimAskingFor(claims: Reader<Claim>, { name, claimRef }: Volume): Claim | undefined {
  const claim = claimRef && claims.get(keyOf(claimRef));
  return claim && (claim.volumeName === name || (!claim.volumeName && claim.uid === claimRef.uid)) ? claim : undefined;
}

/** What still needs a Released volume. */
function userOf({ claims, attachments }: DeletionView, volume: Volume): Wait<VolumeWaitReason> | undefined {
  const { name, claimRef } = volume;
  const claim = claimAskingFor(claims, volume);
  // The claim that it was released from is most likely only in the cache. The live read before the deletion tells.
  if (claim && claim.uid !== claimRef?.uid) {
    const message = `claim ${keyOf(claim)} asks for it, so its disk is kept. Remove spec.claimRef.uid to bind the two, or delete the claim to give up the data`;
    return { reason: 'HeldForRestoredClaim', message };
  }
  const [attachment] = attachments?.by(attachmentsByVolume, name, 1) ?? [];
  if (!attachment) return undefined;
  return { reason: 'StillAttached', message: `it is still attached to node ${attachment.nodeName}`, routine: true };
}

/** The next step for one PersistentVolume. */
export function decideVolume(view: DeletionView, name: string): Decision<VolumeAction, VolumeWaitReason> {
  const volume = view.volumes.get(name);
  if (!volume || !isOurs(volume, view.driver)) return SETTLED;
  const base = { volume, intent: volume.uid };
  const isProtected = volume.finalizers.includes(FINALIZER);
  if (volume.reclaimPolicy !== 'Delete') return isProtected ? { action: { ...base, kind: 'unprotect' } } : SETTLED;
  if (volume.phase === 'Bound' && !isProtected && volume.deletedAt === undefined)
    return { action: { ...base, kind: 'protect' } };
  // An administrator who clears the UID is taking the volume back, and the binder has yet to change its phase.
  if (!isDue(volume) || !volume.claimRef?.uid) return SETTLED;

  const waitFor = (wait: Wait<VolumeWaitReason>) => ({
    wait: { ...wait, since: volume.phaseSince },
    events: wait.routine ? [] : [warning(PERSISTENT_VOLUMES, volume, 'VolumeFailedDelete', wait.message)],
  });
  if (volume.source.driver !== view.driver)
    return waitFor({ reason: 'CannotDelete', message: volume.source.error ?? `it is not a volume of ${view.driver}` });
  const user = userOf(view, volume);
  if (user) return waitFor(user);

  const twins = volumesOfDisk(view.volumes, volume.disk).filter((other) => other.name !== name);
  // Waiting would not do: the disk would be deleted on the day that someone removes the volume which retains it.
  const heir = twins.find(({ reclaimPolicy }) => reclaimPolicy !== 'Delete');
  if (heir) return { action: { ...base, kind: 'leave-disk', heir: heir.name } };
  const isDone = (other: Volume) => other.phase === 'Released' && Boolean(other.claimRef?.uid) && !userOf(view, other);
  const twin = twins.find((other) => !isDone(other));
  if (!twin) return { action: { ...base, kind: 'delete' } };
  const message = `volume ${twin.name} names the same disk, which is kept until that volume is released too`;
  return waitFor({ reason: 'DiskShared', message });
}
