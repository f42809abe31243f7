import type { AccessMode, VolumeCapability } from './csi-messages.ts';
import { csiSpecOf, type CsiSource } from './in-tree.ts';
import { Volumes, type Kind } from './kinds.ts';
import { projectVolume, type Volume } from './volume.ts';
import type { WireVolume, WireVolumeSpec } from './wire.ts';

/** What the calls to a driver need to know of a volume. */
export interface CsiSpec extends Pick<WireVolumeSpec, 'accessModes' | 'volumeMode' | 'mountOptions'> {
  readonly csi: CsiSource;
}

/** A PersistentVolume with its CSI spec, which it has if a driver serves it natively or through migration. */
export interface CsiVolume extends Volume {
  readonly spec: CsiSpec | undefined;
}

export function slimSpec(spec: WireVolumeSpec | undefined): CsiSpec | undefined {
  const { csi, accessModes, volumeMode, mountOptions } = spec ?? {};
  return csi && { csi, accessModes, volumeMode, mountOptions };
}

function projectCsiVolume(wire: WireVolume): CsiVolume {
  const volume = projectVolume(wire);
  return { ...volume, spec: volume.source.driver ? slimSpec(csiSpecOf(wire)) : undefined };
}

export const CsiVolumes: Kind<CsiVolume> = { ...Volumes, project: projectCsiVolume };

/** A driver's name as the sidecars write it in finalizers and Lease names. */
export function sanitizeName(name: string): string {
  return name.replace(/[^a-zA-Z0-9-]/g, '-').replace(/-$/, '-X');
}

/** The one CSI mode for a volume's access modes. Throws if there is none. */
export function accessModeOf(modes: readonly string[], hasMultiWriterModes: boolean): AccessMode {
  const has = (mode: string): boolean => modes.includes(mode);
  if (has('ReadWriteOncePod')) {
    if (new Set(modes).size > 1) throw new Error('ReadWriteOncePod cannot be combined with other access modes');
    return hasMultiWriterModes ? 'SINGLE_NODE_SINGLE_WRITER' : 'SINGLE_NODE_WRITER';
  }
  if (has('ReadWriteMany')) return 'MULTI_NODE_MULTI_WRITER';
  if (has('ReadOnlyMany') && has('ReadWriteOnce'))
    throw new Error('CSI does not support ReadOnlyMany and ReadWriteOnce on the same PersistentVolume');
  if (has('ReadOnlyMany')) return 'MULTI_NODE_READER_ONLY';
  if (!has('ReadWriteOnce')) throw new Error(`no CSI mode fits the access modes [${modes.join(', ')}]`);
  return hasMultiWriterModes ? 'SINGLE_NODE_MULTI_WRITER' : 'SINGLE_NODE_WRITER';
}

export function capabilityOf(spec: CsiSpec, mode: AccessMode, defaultFsType = ''): VolumeCapability {
  const accessMode = { mode };
  if (spec.volumeMode === 'Block') return { accessMode, block: {} };
  return { accessMode, mount: { fsType: spec.csi.fsType || defaultFsType, mountFlags: spec.mountOptions } };
}
