import { isAttacherFinalizer, type Attachment } from './attachment.ts';
import { parseCsiDisk, type DiskName } from './disk.ts';
import type { StorageClass } from './storage-class.ts';
import type { Volume } from './volume.ts';

/**
 * What a completed detach does to a node that still has the volume mounted. The CSI specification promises nothing
 * here, so it depends on the driver. docs/safety.md repeats this table.
 */
export type DetachEffect = 'fences' | 'does-not-fence' | 'unknown';

/** What is left of the objects that describe a disk on a node. */
export interface Storage {
  readonly disk: DiskName;
  readonly volume: Volume | undefined;
  readonly storageClass: StorageClass | undefined;
  readonly attachment: Attachment | undefined;
}

const fences = (): DetachEffect => 'fences';

/** By exact name: to take another driver for one of these would give a disk two writers. */
const BY_NAME = new Map<string, (storage: Storage) => DetachEffect>(
  Object.entries({
    // The platform takes the disk from the machine.
    'ebs.csi.aws.com': fences,
    'ebs.csi.eks.amazonaws.com': fences,
    'pd.csi.storage.gke.io': fences,
    'disk.csi.azure.com': fences,
    'cinder.csi.openstack.org': fences,
    'dobs.csi.digitalocean.com': fences,
    'csi.hetzner.cloud': fences,
    // The volume's target is removed by force.
    'io.openebs.csi-mayastor': fences,
    // For a file share it does nothing.
    'csi.vsphere.vmware.com': ({ disk, volume }: Storage) =>
      volume?.source.isFileShare || disk.includes('^file:') ? 'does-not-fence' : 'fences',
    // ontap-san unmaps the LUN. ontap-nas does nothing without autoExportPolicy, which only Trident's own objects show.
    'csi.trident.netapp.io': ({ volume, storageClass }: Storage) => {
      if (volume?.source.isFileShare || storageClass?.backendType?.startsWith('ontap-nas')) return 'does-not-fence';
      return storageClass?.backendType === 'ontap-san' ? 'fences' : 'unknown';
    },
  }),
);

/** Installers add to these names, as in `rook-ceph.rbd.csi.ceph.com` and `org.democratic-csi.iscsi`. */
const NOT_FENCING = [
  // It fences only a node that already has the out-of-service taint.
  /(^|\.)csi\.ceph\.com$/,
  // These implement no unpublish.
  /democratic-csi/,
  /(^|\.)pxd\.(portworx\.com|openstorage\.org)$/,
];

/** The attacher adds its finalizer before it calls the driver. With none, deleting the attachment calls nothing. */
const isNeverUnpublished = ({ attached, deletedAt, finalizers }: Attachment): boolean =>
  attached && deletedAt === undefined && !finalizers.some(isAttacherFinalizer);

export function detachEffectOf(storage: Storage): DetachEffect {
  const driver = parseCsiDisk(storage.disk)?.driver;
  // For iSCSI and Fibre Channel, a detach only edits the Node object.
  if (driver === undefined) return 'does-not-fence';
  if (storage.attachment && isNeverUnpublished(storage.attachment)) return 'does-not-fence';
  if (NOT_FENCING.some((name) => name.test(driver))) return 'does-not-fence';
  return BY_NAME.get(driver)?.(storage) ?? 'unknown';
}
