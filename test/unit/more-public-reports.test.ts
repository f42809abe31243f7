import { DRIVER, event, NFS, unattached } from '../support/causes.ts';
import { wire } from '../support/objects.ts';
import {
  ADMIN,
  attaching,
  crashing,
  detaching,
  mounting,
  NODE,
  OWNER,
  provisioning,
  reports,
  rpc,
  STORAGE,
} from '../support/reports.ts';
import { volume } from '../support/snapshot.ts';

const restoring = (error, changes) =>
  provisioning(error, {
    claim: { dataSource: { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name: 's' } },
    volumeSnapshots: [{ metadata: { namespace: 'ns', name: 's' }, status: { readyToUse: true, restoreSize: '1Gi' } }],
    ...changes,
  });
const APPLIES_FS_GROUP = { drivers: [wire.csiDriver(DRIVER, { fsGroupPolicy: 'File' })] };

reports([
  [
    'kubernetes-sigs/aws-ebs-csi-driver#1801: the disk stays in the state attaching',
    attaching(rpc('Internal', 'expected the device to be attached but it was attaching')),
    STORAGE,
    /state|holds/,
  ],
  [
    'kubernetes-sigs/aws-ebs-csi-driver#795: calls to the cloud are cut off',
    attaching(rpc('Internal', 'RequestCanceled: request context canceled\ncaused by: context deadline exceeded')),
    STORAGE,
    /reach its API/,
  ],
  [
    'kubernetes/kops#3235: the disk is not available',
    attaching("IncorrectState: vol-1 is not 'available'. status code: 400"),
    STORAGE,
    /state|holds/,
  ],
  [
    'kubernetes/kubernetes#71750: the disk is still being created',
    attaching('cannot attach it to instance "i-1" since the volume is in "creating" state'),
    STORAGE,
    /state|holds/,
  ],
  [
    'kubernetes/kubernetes#78657: an earlier detach is not over',
    attaching(
      'StatusCode=409 Code="AttachDiskWhileBeingDetached" Message="the disk is currently being detached or the last detach failed"',
    ),
    STORAGE,
    /operation holds/,
  ],
  [
    'Azure/acs-engine#2906: this kind of machine takes no such disk',
    attaching(
      'StatusCode=409 Code="OperationNotAllowed" Message="A managed disk on a VM with blob based disks is not supported."',
    ),
    ADMIN,
    /machine|node/,
  ],
  [
    'kubernetes-sigs/azuredisk-csi-driver#2349: a policy of the cloud forbids the attach',
    attaching(rpc('Internal', 'Retriable: false, HTTPStatusCode: 403, RawError: {"code":"RequestDisallowedByPolicy"}')),
    STORAGE,
    /permission|policy/,
  ],
  [
    'piraeusdatastore/linstor-csi#52: the disk is detached already',
    detaching(rpc('Internal', 'unpublish failed for pvc-1: 404 Not Found')),
    STORAGE,
    /attached nowhere/,
  ],
  [
    'kubernetes-sigs/vsphere-csi-driver#359: the machine is deleted',
    detaching(rpc('Internal', "Error: node wasn't found")),
    STORAGE,
    /no longer exists/,
  ],
  [
    'ceph/ceph-csi#4050: the node plugin cannot see /dev, and later retries are aborted',
    mounting('', {
      warnings: [
        event('FailedMount', rpc('Aborted', 'an operation with the given Volume ID already exists')),
        event(
          'FailedMount',
          rpc('Internal', 'mapping succeeded but /dev/rbd5 is not accessible. map failed: (22) Invalid argument'),
          3,
        ),
      ],
    }),
    ADMIN,
    /node plugin/,
    /earlier call/,
  ],
  [
    'ceph/ceph-csi#2397: the kernel is too old to map the image',
    mounting(rpc('Internal', 'rbd: map failed: (5) Input/output error')),
    ADMIN,
    /^[^.]*(\.\w[^.]*)*dmesg/,
  ],
  [
    'red-hat-storage/ocs-ci#11605: a restore asks for the other volume mode',
    restoring('the requested volume modifies the mode of the source volume but does not have permission to do so'),
    OWNER,
    /volumeMode/,
  ],
  [
    'openebs/lvm-localpv#13: the driver cannot restore snapshots',
    restoring(rpc('Unimplemented', '')),
    /./,
    /snapshot|data source/,
    /class's parameters/,
  ],
  [
    'kubernetes-sigs/vsphere-csi-driver#2883: the provisioner keeps trying, and reports no error',
    restoring('', {
      warnings: [
        {
          ...event('Provisioning', 'External provisioner is provisioning volume for claim "ns/data"', 2, 'data'),
          type: 'Normal',
        },
      ],
    }),
    /provisioner|administrator/,
    /log/,
  ],
  [
    'CrunchyData/crunchy-containers#161: the folder on NFS has another owner',
    crashing('FATAL: data directory "/data/pg" has wrong ownership', {}, { ...unattached, volumes: [volume(NFS)] }),
    ADMIN,
    /owner/,
  ],
  [
    'zalando/postgres-operator#834: fsGroup opens up a folder that must be private',
    crashing(
      'FATAL: data directory "/data/pg" has invalid permissions\nDETAIL: Permissions should be u=rwx (0700)',
      { securityContext: { fsGroup: 103 } },
      APPLIES_FS_GROUP,
    ),
    OWNER,
    /OnRootMismatch/,
  ],
  [
    'mongodb/mongodb-kubernetes-operator#532: the lock file is not writable',
    crashing(
      'Error reading file: open /data/mongod.lock: permission denied',
      { securityContext: { runAsUser: 2000 } },
      APPLIES_FS_GROUP,
    ),
    OWNER,
    /fsGroup/,
  ],
  [
    'kubernetes/kubernetes#11457: the disk comes back read-only',
    crashing('open /data/meta: read-only file system'),
    OWNER,
    /replace the pod/,
  ],
  [
    'kubernetes-sigs/kind#1002: a host path does not exist on this node',
    mounting('hostPath type check failed: /var/lib/docker is not a directory', {}, 'docker-lib'),
    NODE,
    /path/,
  ],
  [
    "openebs/zfs-localpv#547: the node plugin is set up for another kubelet's folder",
    mounting(
      'applyFSGroup failed for vol data: lstat /var/snap/k8s/var/lib/kubelet/pods/u/volumes/kubernetes.io~csi/data/mount: no such file or directory',
    ),
    STORAGE,
    /kubelet's (root )?(folder|directory)/,
  ],
]);
