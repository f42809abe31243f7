import { creating } from '../support/causes.ts';
import { ADMIN, attaching, detaching, mounting, provisioning, reports, rpc, STORAGE } from '../support/reports.ts';
import { attachment, claim, pod, volume } from '../support/snapshot.ts';

const RESTORED_XFS = {
  claims: [claim({ dataSource: { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name: 's' } })],
  volumes: [volume({ source: { csi: { ...volume().spec.csi, fsType: 'xfs' } } })],
};
/** For the cases in which nothing has answered. */
const ANYTHING = /^$/;

reports([
  [
    'kubernetes/kubernetes#110987: the driver backs off after an earlier error',
    attaching(rpc('Unavailable', 'ControllerPublish is not permitted on this node due to a backoff condition')),
    STORAGE,
    /earlier|first error/,
  ],
  [
    'kubernetes/kubernetes#29166: the instance of an old attachment is gone',
    detaching('checking the attachment failed: instance not found'),
    STORAGE,
    /no longer exists/,
  ],
  [
    'openebs-archive/dynamic-nfs-provisioner#157: mount gives only its exit status',
    mounting(
      rpc('Internal', 'Failed to format and mount the device with fstype ("ext4"): mount failed: exit status 32'),
    ),
    ADMIN,
    /dmesg/,
  ],
  [
    'fabric8-services/fabric8-wit#1621: the old node has yet to unmount',
    { pods: [pod('app', 'b')] },
    /kubelet of node a/,
    /If this lasts/,
  ],
  [
    'rook/rook#6457: the attacher may not write its answer',
    attaching('', { attachments: [attachment('a', {}, { finalizers: ['external-attacher/d'] })] }),
    /attacher/,
    /its log/,
  ],
  [
    'NetApp/trident#407: iSCSI discovery fails on the node',
    mounting(rpc('Internal', 'iSCSI session error: could not run iSCSI discovery: exit status 20')),
    ADMIN,
    /node a can reach|iscsid/,
  ],
  [
    'NetApp/trident#541: a backend that is down leaves a transaction behind',
    provisioning(rpc('Unknown', 'object is being deleted: transactions.example.com "pvc-1" already exists')),
    STORAGE,
    /storage/,
  ],
  [
    'longhorn/longhorn#1632: the replicas have no place',
    attaching(
      rpc('Internal', 'Bad response statusCode [500]. Body: [message=unable to attach: volume pvc-1 not scheduled]'),
    ),
    STORAGE,
    /state|health/,
  ],
  [
    'longhorn/longhorn#2886: the volume is not ready, under the code Aborted',
    attaching(rpc('Aborted', 'volume pvc-1 in state detached is not ready for workloads')),
    STORAGE,
    /state|health/,
    /earlier call/,
  ],
  [
    'longhorn/longhorn#1551: the storage offers no attach for the volume',
    attaching(rpc('Internal', 'Action [attach] not available')),
    STORAGE,
    /state|health/,
  ],
  [
    "kubernetes-sigs/vsphere-csi-driver#1668: the driver's session has expired",
    provisioning(rpc('Internal', 'failed to create volume. Error: ServerFaultCode: NotAuthenticated')),
    STORAGE,
    /credentials/,
  ],
  [
    'digitalocean/csi-digitalocean#29: the token is refused',
    provisioning(rpc('Internal', 'GET https://api.example.com/v2/volumes?region=sfo2: 401 Unable to authenticate you')),
    STORAGE,
    /credentials/,
  ],
  [
    "kubernetes-sigs/secrets-store-csi-driver#1642: an inline volume's provider is missing",
    mounting(rpc('Unknown', 'error connecting to provider "custom": provider not found'), {}, 'inline'),
    ADMIN,
    /log/,
    /PersistentVolume/,
  ],
  [
    'kubernetes-sigs/azurefile-csi-driver#1845: the driver crashes in the call',
    provisioning(rpc('Unavailable', 'error reading from server: EOF')),
    /d.example.com/,
    /crash|restart/,
    /firewall/,
  ],
  [
    'democratic-csi/democratic-csi#146: the driver never starts',
    provisioning('', { warnings: [], csiNodes: [] }),
    /provisioner/,
    /check that it runs/,
    ANYTHING,
  ],
  [
    'Azure/secrets-store-csi-driver-provider-azure#101: the node plugin has not registered',
    mounting(
      'failed to get CSI client: driver name secrets.example.com not found in the list of registered CSI drivers',
      creating(),
      'inline',
    ),
    STORAGE,
    /node plugin runs on node a/,
  ],
  [
    'kubernetes-sigs/azuredisk-csi-driver#954: a restored XFS volume meets its original',
    mounting(rpc('Internal', 'could not format "/dev/sdc", and mount it'), RESTORED_XFS),
    ADMIN,
    /nouuid/,
  ],
  [
    'kubernetes-sigs/alibaba-cloud-csi-driver#566: the same, in the words of mount',
    mounting(rpc('Internal', 'mount: wrong fs type, bad option, bad superblock on /dev/vde'), RESTORED_XFS),
    ADMIN,
    /nouuid/,
  ],
  [
    'ceph/ceph-csi#1062: the monitors cannot be reached, and retries are aborted',
    provisioning(rpc('Aborted', 'an operation with the given Volume ID pvc-1 already exists')),
    STORAGE,
    /network/,
  ],
  [
    "kubernetes-csi/external-provisioner#55: the class's Secret is misspelt",
    provisioning('error getting secret logn in namespace kube-system: secrets "logn" not found'),
    ADMIN,
    /Create secret logn/,
  ],
]);
