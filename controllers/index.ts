/** The package's exports: pure helpers over plain Kubernetes objects. docs/reference/library.md describes them. */
export {
  checkAccessModes,
  checkNodeAffinity,
  checkVolumeMode,
  findMatchingVolume,
  findMismatches,
  isDelayBindingMode,
  isVolumeBoundToClaim,
  type NodeIdentity,
  type PersistentVolume,
  type PersistentVolumeClaim,
  type StorageClass,
} from './pv-binder/library.ts';
export type { Mismatch, MismatchField } from './pv-binder/match.ts';
