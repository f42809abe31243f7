import { creating, event, NFS, unattached } from '../support/causes.ts';
import {
  ADMIN,
  attaching,
  crashing,
  deleting,
  detaching,
  expanding,
  mounting,
  NODE,
  OWNER,
  provisioning,
  reports,
  rpc,
  STORAGE,
} from '../support/reports.ts';
import { volume } from '../support/snapshot.ts';

const mountOutput = (text) =>
  `mount failed: exit status 32\nMounting command: mount\nMounting arguments: -t nfs -o soft,timeo=30 server:/x /var/lib/kubelet/x\nOutput: ${text}`;

reports([
  [
    'hetznercloud/csi-driver#41: the cloud holds the disk for another server',
    attaching(rpc('Internal', 'publishing failed: the volume is already attached to a server (service_error)')),
    STORAGE,
    /detach it/,
  ],
  [
    'siderolabs/talos#8921: an old host keeps the NVMe reservation',
    attaching(
      rpc(
        'Internal',
        "status code '500 Internal Server Error': Failed to acquire write exclusive reservation on a child of the nexus",
      ),
    ),
    STORAGE,
    /holds|reservation/,
  ],
  [
    'kubernetes/kubernetes#120571: a new pod waits behind a detach that fails',
    detaching(rpc('DeadlineExceeded', 'context deadline exceeded'), {
      target: 'pod/app',
      ...creating(),
      warnings: [
        event('FailedMount', 'MountVolume.WaitForAttach failed for volume "data" : volume attachment is being deleted'),
      ],
    }),
    STORAGE,
    /backend|reach/,
    /node plugin|check that it runs/,
  ],
  [
    'rook/rook#8315: a parameter of the class has a typing error',
    provisioning('nfsservers.nfs.example.com "files" not found'),
    ADMIN,
    /class.*(parameter|name)/,
  ],
  [
    'helm/charts#11481: the provisioner reports in a Normal event that no backend fits',
    provisioning('no available backends for storage class k', { type: 'Normal' }),
    ADMIN,
    /capacity|backend|parameter/,
  ],
  [
    'ceph/ceph-csi#4009: a first call hangs, and every retry is aborted',
    provisioning(rpc('Aborted', 'an operation with the given Volume ID pvc-1 already exists')),
    STORAGE,
    /network|reach/,
  ],
  [
    'kadalu/kadalu#167: the pool is full',
    provisioning(rpc('ResourceExhausted', 'no hosting volume is left')),
    STORAGE,
    /Add or free/,
  ],
  [
    'helm/helm#1911: the chart gives its claim a selector',
    provisioning('claim.Spec.Selector is not supported for dynamic provisioning', {
      claim: { selector: { matchLabels: { app: 'db' } } },
    }),
    OWNER,
    /without its selector/,
  ],
  [
    'aleofreddi/csi-sanlock-lvm#38: one code is wrapped in another',
    provisioning(rpc('Internal', `cannot create it: ${rpc('OutOfRange', 'insufficient free space')}`)),
    STORAGE,
    /Add or free|smaller/,
  ],
  [
    'longhorn/longhorn#3994: multipathd has taken the device',
    mounting(rpc('Internal', mountOutput('mount: /dev/longhorn/data already mounted or mount point busy.'))),
    NODE,
    /multipath/,
  ],
  [
    'longhorn/longhorn#3229: the node has no NFS client',
    mounting(
      rpc(
        'Internal',
        mountOutput(
          'mount: wrong fs type, bad option, bad superblock on server:/x,\n  missing codepage or helper program, or other error\n  (for several filesystems (e.g. nfs, cifs) you might\n  need a /sbin/mount.<type> helper program)',
        ),
      ),
    ),
    NODE,
    /Install/,
    /fsck/,
  ],
  [
    'alibaba/nacos#5203: the exported folder does not exist',
    mounting(
      mountOutput('mount.nfs: mounting server:/x failed, reason given by server: No such file or directory'),
      unattached,
    ),
    STORAGE,
    /export.*exists/,
  ],
  [
    'huggingface/dataset-viewer#270: the NFS server cannot be reached',
    mounting(mountOutput('mount.nfs: Connection timed out'), unattached),
    ADMIN,
    /firewall/,
  ],
  [
    'kubernetes-csi/csi-driver-smb#852: the share refuses the login',
    mounting(rpc('Internal', mountOutput('mount error(13): Permission denied'))),
    STORAGE,
    /credentials/,
    /fsGroup/,
  ],
  [
    'kubernetes-sigs/aws-efs-csi-driver#192: the volume names no file system',
    mounting(
      rpc('Internal', `Could not mount "": ${mountOutput("mount: /var/lib/kubelet/x: can't find in /etc/fstab.")}`),
    ),
    ADMIN,
    /PersistentVolume|handle/,
  ],
  [
    'gardener/pvc-autoscaler#293: the new size is above the largest volume',
    expanding(
      rpc(
        'Internal',
        'Expected HTTP response code [202], but got 413 instead: VolumeSizeExceedsLimit: the requested size is larger than the maximum allowed limit',
      ),
    ),
    OWNER,
    /Lower/,
  ],
  [
    'kubernetes-sigs/vsphere-csi-driver#217: the disk is in a state that forbids its deletion',
    deleting(rpc('Internal', 'Failed to delete disk: Fault cause: vim.fault.InvalidState')),
    STORAGE,
    /Detach|state/,
    /retry cannot help/,
  ],
  [
    "gluster/gcs#25: the storage's API is down during a deletion",
    deleting(
      rpc('Internal', 'Post http://glusterd:24007/v1/stop: dial tcp 192.0.2.1:24007: connect: connection refused'),
    ),
    STORAGE,
    /backend is healthy/,
  ],
  [
    'hetznercloud/csi-driver#1177: the volume to delete is still attached',
    deleting('persistentvolume data is still attached to node a'),
    ADMIN,
    /Detach/,
  ],
  [
    'goharbor/harbor-helm#373: the share does not allow chown',
    crashing(
      "chown: changing ownership of '/data': Operation not permitted",
      {},
      { ...unattached, volumes: [volume(NFS)] },
    ),
    ADMIN,
    /owner or mode.*squash/,
    /Set securityContext.fsGroup/,
  ],
]);
