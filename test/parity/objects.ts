import { buildersFor } from '../support/builders.ts';

export { uses } from '../support/builders.ts';

// In every step, `@` stands for the name of the sequence, so that one sequence can run under many names.

export const DRIVER = '@.csi.example.com';
export const [RWO, ROX, RWX, RWOP] = ['ReadWriteOnce', 'ReadOnlyMany', 'ReadWriteMany', 'ReadWriteOncePod'];
export const [PV, PVC] = ['PersistentVolume', 'PersistentVolumeClaim'];
const NAMESPACED = [PVC, 'Pod'];

export const ref = (kind, name) => ({
  kind,
  metadata: NAMESPACED.includes(kind) ? { name, namespace: '@' } : { name: `@-${name}` },
});

const build = buildersFor({ namespace: '@', driver: DRIVER, className: '@-a', prefix: '@-' });

const secretRef = { name: 'secret' };

/** Volume sources by the name of a disk. Those in INLINE_SOURCES are valid in a pod too. */
export const SOURCES = {
  csi: (disk) => ({ csi: { driver: DRIVER, volumeHandle: disk } }),
  csiThatFails: (disk) => ({ csi: { driver: DRIVER, volumeHandle: `broken-${disk}` } }),
  csiWithoutAttach: (disk) => ({ csi: { driver: `plain.${DRIVER}`, volumeHandle: disk } }),
  nfs: (disk) => ({ nfs: { server: 'nfs.invalid', path: `/@/${disk}` } }),
  // Never under /tmp, where kube-controller-manager would really delete it.
  hostPath: (disk) => ({ hostPath: { path: `/nonexistent/@/${disk}` } }),
  local: (disk) => ({
    local: { path: `/nonexistent/@/${disk}` },
    nodeAffinity: {
      required: { nodeSelectorTerms: [{ matchExpressions: [{ key: 'rack', operator: 'In', values: ['1'] }] }] },
    },
  }),
  iscsi: (disk) => ({ iscsi: { targetPortal: 'san.invalid:3260', iqn: `iqn.2001-04.com.example:@-${disk}`, lun: 1 } }),
  fc: (disk) => ({ fc: { targetWWNs: [`@-${disk}`, 'second'], lun: 0 } }),
  fcById: (disk) => ({ fc: { wwids: [`@-${disk}`] } }),
  ebs: (disk) => ({ awsElasticBlockStore: { volumeID: `vol-@-${disk}`, fsType: 'ext4' } }),
  ebsByUrl: (disk) => ({ awsElasticBlockStore: { volumeID: `aws://us-east-1a/vol-@-${disk}`, partition: 2 } }),
  gce: (disk) => ({ gcePersistentDisk: { pdName: `@-${disk}`, partition: 1 } }),
  gceReadOnly: (disk) => ({ gcePersistentDisk: { pdName: `@-${disk}-ro`, readOnly: true } }),
  azureDisk: (disk) => ({
    azureDisk: { kind: 'Managed', diskName: disk, diskURI: `/subscriptions/s/resourceGroups/g/disks/@-${disk}` },
  }),
  azureFile: (disk) => ({ azureFile: { secretName: 'azure-storage-account-a-secret', shareName: `@-${disk}` } }),
  cinder: (disk) => ({ cinder: { volumeID: `@-${disk}`, fsType: 'xfs' } }),
  vsphere: (disk) => ({ vsphereVolume: { volumePath: `[store] @/${disk}.vmdk` } }),
  // Written in a pod, this one crashes kube-controller-manager.
  vsphereWithPolicy: (disk) => ({ vsphereVolume: { volumePath: `[store] @/${disk}.vmdk`, storagePolicyName: 'gold' } }),
  portworx: (disk) => ({ portworxVolume: { volumeID: `@-${disk}`, readOnly: disk.endsWith('1') } }),
  flex: (disk) => ({ flexVolume: { driver: 'example.com/flex', options: { disk } } }),
  rbd: (disk) => ({ rbd: { monitors: ['ceph.invalid'], image: `@-${disk}` } }),
  cephfs: (disk) => ({ cephfs: { monitors: ['ceph.invalid'], path: `/@/${disk}` } }),
  glusterfs: (disk) => ({ glusterfs: { endpoints: 'gluster', path: `@-${disk}` } }),
  flocker: (disk) => ({ flocker: { datasetName: `@-${disk}` } }),
  quobyte: (disk) => ({ quobyte: { registry: 'quobyte.invalid:7861', volume: `@-${disk}` } }),
  scaleIO: (disk) => ({ scaleIO: { gateway: 'gateway', system: 'system', volumeName: `@-${disk}`, secretRef } }),
  storageos: (disk) => ({ storageos: { volumeName: `@-${disk}` } }),
  photon: (disk) => ({ photonPersistentDisk: { pdID: `@-${disk}` } }),
};
export const INLINE_SOURCES = Object.keys(SOURCES).filter((name) => !/^(csi|local|vsphereWithPolicy)/.test(name));

export const MIGRATED_PLUGINS = 'aws-ebs gce-pd azure-disk azure-file cinder vsphere-volume portworx-volume'
  .split(' ')
  .map((name) => `kubernetes.io/${name}`);

export const { claim, claimSpec } = build;

export const volume = (name, { metadata, ...spec } = {}) =>
  build.volume(name, { metadata: { ...metadata, labels: { sequence: '@', ...metadata?.labels } }, ...spec });

export const storageClass = (name, fields) =>
  build.storageClass(`@-${name}`, { allowVolumeExpansion: true, ...fields });

export const attributesClass = (name) => build.attributesClass(`@-${name}`, { parameters: { iops: '100' } });

export const node = (name, { managed = true } = {}) =>
  build.node(name, managed ? {} : { metadata: { annotations: {} } });

/** With the annotation by which a kubelet says that it has migrated its in-tree plugins to CSI. */
export const csiNode = (name) =>
  build.csiNode(`@-${name}`, {
    metadata: { annotations: { 'storage.alpha.kubernetes.io/migrated-plugins': MIGRATED_PLUGINS.join() } },
    drivers: [],
  });

export const plainDriver = build.csiDriver(`plain.${DRIVER}`, { attachRequired: false });

export function pod(name, nodeName, sources) {
  const volumes = sources.map((source, index) => ({ name: `e${index}`, ...source }));
  return build.pod(name, nodeName && `@-${nodeName}`, volumes, { containers: [{ name: 'app', image: 'app' }] });
}
