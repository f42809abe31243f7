import { projectClaim, type Claim } from '../../pkg/model/claim.ts';
import { matchesNodeSelector } from '../../pkg/model/selector.ts';
import { projectStorageClass } from '../../pkg/model/storage-class.ts';
import { projectVolume } from '../../pkg/model/volume.ts';
import type { StringMap, WireClaim, WireStorageClass, WireVolume } from '../../pkg/model/wire.ts';
import { reservedMatch } from './decide-claim.ts';
import { coversModes, FreeVolumes, isReservedFor, mismatches, type Mismatch } from './match.ts';

/** An object as the API sends it, or as @kubernetes/client-node returns it, with its times as Dates. */
export type ApiObject<T> = T extends string ? T | Date : T extends object ? { [K in keyof T]: ApiObject<T[K]> } : T;
export type PersistentVolume = ApiObject<WireVolume>;
export type PersistentVolumeClaim = ApiObject<WireClaim>;
export type StorageClass = ApiObject<WireStorageClass>;

export interface NodeIdentity {
  readonly metadata?: { readonly name?: string; readonly labels?: StringMap };
}

/** The object as JSON would carry it. A manifest that has no name yet is given one. */
function toWire(object: { metadata?: object }): never {
  return JSON.parse(JSON.stringify({ ...object, metadata: { name: 'unnamed', ...object.metadata } })) as never;
}

const readVolume = (volume: PersistentVolume) => projectVolume(toWire(volume));
const readClaim = (claim: PersistentVolumeClaim): Claim => projectClaim(toWire(claim));

/** Whether the claim's class is WaitForFirstConsumer. A class that is not in the list binds at once. */
export function isDelayBindingMode(claim: PersistentVolumeClaim, classes: readonly StorageClass[]): boolean {
  const { className } = readClaim(claim);
  return classes
    .map((each) => projectStorageClass(toWire(each)))
    .some(({ name, waitsForConsumer }) => name === className && waitsForConsumer);
}

/** Whether the volume's claimRef names the claim: by namespace and name, and by UID if it has one. */
export function isVolumeBoundToClaim(volume: PersistentVolume, claim: PersistentVolumeClaim): boolean {
  return isReservedFor(readVolume(volume), readClaim(claim));
}

/** Whether both are Block or both Filesystem. An unset mode is Filesystem. */
export function checkVolumeMode(volume: PersistentVolume, claim: PersistentVolumeClaim): boolean {
  return readVolume(volume).volumeMode === readClaim(claim).volumeMode;
}

/** Whether the volume offers every access mode that the claim asks for. */
export function checkAccessModes(volume: PersistentVolume, claim: PersistentVolumeClaim): boolean {
  return coversModes(readVolume(volume).accessModes, readClaim(claim).accessModes);
}

/** Whether the volume can be reached from the node. A volume without node affinity can be reached from any. */
export function checkNodeAffinity(volume: PersistentVolume, { metadata }: NodeIdentity): boolean {
  const { nodeAffinity } = readVolume(volume);
  return (
    !nodeAffinity || matchesNodeSelector(nodeAffinity, { name: metadata?.name ?? '', labels: metadata?.labels ?? {} })
  );
}

/** Every reason why the binder would not pick this volume for the claim. */
export function findMismatches(volume: PersistentVolume, claim: PersistentVolumeClaim): Mismatch[] {
  const [offered, wanted] = [readVolume(volume), readClaim(claim)];
  return mismatches(offered, wanted, isReservedFor(offered, wanted) ? 'reserved' : 'free');
}

/**
 * The volume that the claim would get: one that is reserved for it, else the Available one with the fewest access
 * modes and then the least capacity. With `delayBinding` and no `node`, only a reserved one counts. With a `node`,
 * as for a scheduler, only volumes that it can reach count, and a claim whose reserved volume is elsewhere gets none.
 */
export function findMatchingVolume<V extends PersistentVolume>(
  claim: PersistentVolumeClaim,
  volumes: readonly V[],
  { delayBinding = false, node }: { delayBinding?: boolean; node?: NodeIdentity } = {},
): V | undefined {
  const wanted = readClaim(claim);
  const originals = new Map(volumes.map((volume) => [readVolume(volume), volume]));
  const offered = [...originals.keys()];
  const isReachable = (volume: (typeof offered)[number]): boolean =>
    !node || checkNodeAffinity(originals.get(volume) ?? {}, node);
  const found =
    reservedMatch(offered, wanted) ??
    (delayBinding && !node ? undefined : new FreeVolumes(offered).best(wanted, isReachable));
  return found && isReachable(found) ? originals.get(found) : undefined;
}
