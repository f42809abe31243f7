import { expect, test } from '@jest/globals';
import { detachEffectOf } from '../../pkg/model/detach-effect.ts';
import { projectStorageClass } from '../../pkg/model/storage-class.ts';
import { projectVolume } from '../../pkg/model/volume.ts';
import { wire } from '../support/objects.ts';

const csi = (driver, fields) => ({ csi: { driver, volumeHandle: 'data', ...fields } });
const ATTACHED = { attached: true, finalizers: ['external-attacher/example'] };

test.each([
  ['EBS', 'fences', csi('ebs.csi.aws.com')],
  ['a migrated GCE disk', 'fences', { gcePersistentDisk: { pdName: 'data' } }],
  ['a vSphere block volume', 'fences', csi('csi.vsphere.vmware.com')],
  ['a vSphere file volume', 'does-not-fence', csi('csi.vsphere.vmware.com', { volumeHandle: 'file:data' })],
  ['Trident ontap-san', 'fences', csi('csi.trident.netapp.io'), { backendType: 'ontap-san' }],
  ['Trident ontap-nas', 'does-not-fence', csi('csi.trident.netapp.io'), { backendType: 'ontap-nas-economy' }],
  ['a Trident share', 'does-not-fence', csi('csi.trident.netapp.io', { volumeAttributes: { protocol: 'file' } })],
  ['Trident with no backend type', 'unknown', csi('csi.trident.netapp.io')],
  ['Ceph RBD', 'does-not-fence', csi('rbd.csi.ceph.com')],
  ["Rook's name for it", 'does-not-fence', csi('openshift-storage.rbd.csi.ceph.com')],
  ['democratic-csi', 'does-not-fence', csi('org.democratic-csi.iscsi')],
  ['Portworx', 'does-not-fence', csi('pxd.portworx.com')],
  ['iSCSI', 'does-not-fence', { iscsi: { targetPortal: 'san', iqn: 'data', lun: 0 } }],
  ['Longhorn', 'unknown', csi('driver.longhorn.io')],
  ['a name that only ends like a cloud driver', 'unknown', csi('my-ebs.csi.aws.com')],
  ['a name that every object has', 'unknown', csi('constructor')],
  ['an attachment with no finalizer', 'does-not-fence', csi('ebs.csi.aws.com'), {}, { ...ATTACHED, finalizers: [] }],
])('%s: %s', (...[, expected, source, parameters, attachment = ATTACHED]) => {
  const volume = projectVolume(wire.volume('data', { source }));
  const storageClass = projectStorageClass(wire.storageClass('class', { parameters }));
  expect(detachEffectOf({ disk: volume.disk, volume, storageClass, attachment })).toBe(expected);
});
