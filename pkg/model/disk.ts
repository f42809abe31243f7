import { hash } from 'node:crypto';
import type { WireVolumeSpec } from './wire.ts';

/**
 * A "disk" is the storage behind a volume, named by the unique volume name that Nodes use in
 * `volumesAttached` and `volumesInUse`. Two PersistentVolumes with one handle are one disk.
 */
export type DiskName = string;

export const CSI_PLUGIN = 'kubernetes.io/csi';
const ISCSI_PLUGIN = 'kubernetes.io/iscsi';
const FC_PLUGIN = 'kubernetes.io/fc';

export interface CsiIdentity {
  readonly driver: string;
  readonly handle: string;
}

export function csiDiskName(driver: string, handle: string): DiskName {
  // `join` gives one flat string, where `+` would keep all of its parts alive.
  return [CSI_PLUGIN, '/', driver, '^', handle].join('');
}

/** The inverse of `csiDiskName`. A driver's name cannot contain `^`, so a handle may. */
export function parseCsiDisk(disk: DiskName): CsiIdentity | undefined {
  const start = CSI_PLUGIN.length + 1;
  const caret = disk.indexOf('^');
  if (!disk.startsWith(`${CSI_PLUGIN}/`) || caret <= start || caret === disk.length - 1) return undefined;
  return { driver: disk.slice(start, caret), handle: disk.slice(caret + 1) };
}

/** The name of an iSCSI or Fibre Channel disk. These need no attacher and have no VolumeAttachment. */
export function inTreeAttachableName({ iscsi, fc }: Pick<WireVolumeSpec, 'iscsi' | 'fc'>): DiskName | undefined {
  if (iscsi) return `${ISCSI_PLUGIN}/${iscsi.targetPortal}:${iscsi.iqn}:${iscsi.lun}`;
  if (fc?.targetWWNs?.length && fc.lun !== undefined) return `${FC_PLUGIN}/[${fc.targetWWNs.join(' ')}]:${fc.lun}`;
  return fc?.wwids?.length ? `${FC_PLUGIN}/[${fc.wwids.join(' ')}]` : undefined;
}

export function isInTreeAttachable(disk: DiskName): boolean {
  return disk.startsWith(`${ISCSI_PLUGIN}/`) || disk.startsWith(`${FC_PLUGIN}/`);
}

/** Where the data of an NFS or hostPath volume is. Only these two types can be recycled. */
export function recyclablePathOf({ nfs, hostPath }: Pick<WireVolumeSpec, 'nfs' | 'hostPath'>): string | undefined {
  return nfs ? `nfs ${nfs.server}:${nfs.path}` : hostPath && `hostPath ${hostPath.path}`;
}

/** The plugin label of upstream's metrics. */
export function pluginOfDisk(disk: DiskName): string {
  const csi = parseCsiDisk(disk);
  return csi ? `${CSI_PLUGIN}:${csi.driver}` : disk.split('/', 2).join('/');
}

/** The name under which a kubelet looks for the VolumeAttachment. */
export function attachmentName({ driver, handle }: CsiIdentity, node: string): string {
  return `csi-${hash('sha256', handle + driver + node)}`;
}

export function allowsManyNodes(accessModes: readonly string[]): boolean {
  return accessModes.length === 0 || accessModes.includes('ReadWriteMany') || accessModes.includes('ReadOnlyMany');
}
