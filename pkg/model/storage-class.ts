import { metaOf, timeOf, volumeAnnotations, type Meta } from './meta.ts';
import {
  BETA_IS_DEFAULT_CLASS,
  FAILOVER_AFTER,
  FORCE_DETACH_AFTER,
  IS_DEFAULT_CLASS,
  KEEP_DELETED_FOR,
} from './names.ts';
import type { StringMap, WireStorageClass } from './wire.ts';

export interface StorageClass extends Meta {
  readonly createdAt: number;
  readonly provisioner: string;
  readonly waitsForConsumer: boolean;
  readonly isDefault: boolean;
  readonly allowsExpansion: boolean;
  readonly annotations: StringMap;
  readonly forceDetachAfter: string | undefined;
  readonly failoverAfter: string | undefined;
  readonly keepDeletedFor: string | undefined;
  /** Trident's parameter for the kind of storage behind the class. */
  readonly backendType: string | undefined;
}

export function projectStorageClass(wire: WireStorageClass): StorageClass {
  const annotations = wire.metadata?.annotations ?? {};
  return {
    ...metaOf(wire),
    createdAt: timeOf(wire.metadata?.creationTimestamp) ?? 0,
    provisioner: wire.provisioner,
    waitsForConsumer: wire.volumeBindingMode === 'WaitForFirstConsumer',
    isDefault: annotations[IS_DEFAULT_CLASS] === 'true' || annotations[BETA_IS_DEFAULT_CLASS] === 'true',
    allowsExpansion: wire.allowVolumeExpansion ?? false,
    annotations: volumeAnnotations(wire),
    forceDetachAfter: annotations[FORCE_DETACH_AFTER],
    failoverAfter: annotations[FAILOVER_AFTER],
    keepDeletedFor: annotations[KEEP_DELETED_FOR],
    backendType: wire.parameters?.backendType,
  };
}
