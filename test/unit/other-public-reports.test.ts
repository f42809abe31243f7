import { DRIVER, event, inState, secondPair, withClaims } from '../support/causes.ts';
import { wire } from '../support/objects.ts';
import {
  ADMIN,
  attaching,
  crashing,
  deleting,
  detaching,
  expanding,
  mounting,
  OWNER,
  provisioning,
  reports,
  rpc,
  STORAGE,
  unplaced,
} from '../support/reports.ts';
import { ago, claim, volume } from '../support/snapshot.ts';

const [ZONE, HOST] = ['topology.kubernetes.io/zone', 'kubernetes.io/hostname'];
const only = (key, value) => ({
  nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [{ key, operator: 'In', values: [value] }] }] } },
});
const nodes = ['a', 'b'].map((name) => wire.node(name, { metadata: { labels: { [HOST]: name, [ZONE]: 'east' } } }));
const MOUNT_POINT = '/var/lib/kubelet/pods/u/volumes/kubernetes.io~csi/data/mount';

reports([
  [
    'okteto/okteto#929: the account may have no more volumes',
    provisioning(
      rpc(
        'ResourceExhausted',
        'volume limit (10) has been reached. Current number of volumes: 10. Please contact support.',
      ),
    ),
    STORAGE,
    /quota|limit/,
  ],
  [
    'equinixmetal-archive/csi-packet#15: the driver was started without its settings',
    provisioning(rpc('Internal', 'controller not configured')),
    STORAGE,
    /configur|credentials|Secret/,
  ],
  [
    'kubernetes-sigs/vsphere-csi-driver#143: the first call times out, and the retries wait for it',
    provisioning('', {
      warnings: [
        event('ProvisioningFailed', rpc('Aborted', 'pending'), 0, 'data'),
        event('ProvisioningFailed', rpc('DeadlineExceeded', 'context deadline exceeded'), 2, 'data'),
      ],
    }),
    STORAGE,
    /backend|reach/,
  ],
  [
    'kubernetes/kubernetes#44536: the cloud still counts the disk as in use',
    attaching(
      `Expected HTTP response code [200], but got 400 instead\n{"badRequest": {"message": "Invalid volume: volume '09c6' status must be 'available'. Currently in 'in-use'", "code": 400}}`,
    ),
    STORAGE,
    /state|detach/,
    /retry cannot help/,
  ],
  [
    'kubernetes/kubernetes#63300: the registrar does not run on the node',
    attaching('node "a" has no NodeID annotation', { csiNodes: [wire.csiNode('a', { drivers: [] })] }),
    ADMIN,
    /node plugin|registrar/,
  ],
  [
    'longhorn/longhorn#159: the driver aborts the attach of a volume that it has attached',
    attaching(rpc('Aborted', 'The volume pvc-1 is attached')),
    STORAGE,
    /state|detach/,
    /network/,
  ],
  [
    'openebs-archive/cstor-operators#467: the storage still has the volume mounted on another node',
    mounting(rpc('Internal', 'Volume pvc-1 still mounted on node x1002')),
    ADMIN,
    /(other|another) (node|machine)/,
  ],
  [
    'kubernetes-sigs/vsphere-csi-driver#341: the kubelet takes a volume for staged that is not',
    mounting(
      rpc(
        'FailedPrecondition',
        'Volume ID: "7392" does not appear staged to "/var/lib/kubelet/plugins/kubernetes.io/csi/pv/data/globalmount"',
      ),
    ),
    /./,
    /(replace|delete|move) the pod|restart the kubelet/i,
    /multipath/,
  ],
  [
    'Huawei/eSDK_K8S_Plugin#150: the LUN does not show on the node',
    mounting(rpc('Internal', 'VolumeDeviceNotFound')),
    ADMIN,
    /device.*node a/,
  ],
  [
    'kubernetes/kubernetes#121436: its local volume ties the pod to a node that lacks the memory',
    unplaced('0/2 nodes are available: 1 Insufficient memory, 1 node(s) had volume node affinity conflict.', {
      nodes,
      volumes: [volume(only(HOST, 'a'))],
    }),
    /./,
    /room on node a/,
  ],
  [
    'kubernetes/kubernetes#133121: one volume is bound on a node that has no room for the other',
    unplaced(
      '0/2 nodes are available: 1 node(s) did not have enough free storage, 1 node(s) had volume node affinity conflict.',
      {
        nodes,
        claims: [secondPair().claim, wire.claim('data', { storageClassName: 'k', size: '9Gi' })],
        volumes: [secondPair(only(HOST, 'a')).volume],
        classes: [wire.storageClass('k', { volumeBindingMode: 'WaitForFirstConsumer' })],
        capacities: Object.entries({ a: '1Gi', b: '99Gi' }).map(([name, capacity]) => ({
          metadata: { name },
          storageClassName: 'k',
          nodeTopology: { matchLabels: { [HOST]: name } },
          capacity,
        })),
      },
      withClaims('logs', 'data'),
    ),
    STORAGE,
    /Add or free/,
  ],
  [
    "RADAR-base/RADAR-Kubernetes#24: the volume's zone has no node",
    unplaced('0/2 nodes are available: 2 node(s) had volume node affinity conflict.', {
      nodes,
      volumes: [volume(only(ZONE, 'west'))],
    }),
    /./,
    /add.* node/,
  ],
  [
    'longhorn/longhorn#13334: the driver gives up waiting for its own expansion',
    expanding(
      rpc(
        'DeadlineExceeded',
        'volume data expansion from existing capacity 129922760704 to requested capacity 129922760704 failed',
      ),
    ),
    STORAGE,
    /health|state/,
    /Lower/,
  ],
  [
    'hwameistor/hwameistor#626: the expansion never completes in the storage',
    expanding(rpc('Unknown', 'volume expansion not completed yet')),
    STORAGE,
    /state|log/,
    /Lower/,
  ],
  [
    'openshift/local-storage-operator#195: a local volume was grown by hand, and its claim does not follow',
    expanding('', {
      claims: [claim({ size: '2Gi' })],
      volumes: [volume({ size: '2Gi', source: { local: { path: '/mnt/a' } } })],
      attachments: [],
      nodes: [wire.node('a')],
    }),
    /./,
    /no resizer|by hand|larger volume/,
    /replace the pod/,
  ],
  [
    'longhorn/longhorn#544: a volume that was made by hand has the policy Delete',
    deleting('', {
      warnings: [],
      volumes: [
        volume({
          persistentVolumeReclaimPolicy: 'Delete',
          status: {
            phase: 'Failed',
            message: 'Error getting deleter volume plugin for volume "data": no volume plugin matched',
          },
        }),
      ],
    }),
    ADMIN,
    /by hand|provisioned-by/,
  ],
  [
    'kubernetes-sigs/vsphere-csi-driver#502: the disk was deleted before its detach, which holds the volume',
    detaching(rpc('Internal', 'volume not found'), {
      claims: [],
      volumes: [
        volume({
          metadata: {
            deletionTimestamp: ago(60),
            finalizers: ['external-attacher/d'],
            annotations: { 'pv.kubernetes.io/provisioned-by': DRIVER },
          },
          persistentVolumeReclaimPolicy: 'Delete',
          status: { phase: 'Released' },
        }),
      ],
    }),
    ADMIN,
    /attachment's finalizer/,
  ],
  [
    'kubernetes/kubernetes#76053: the database finds its folder closed to it, above a stack trace',
    crashing(
      `ConfigurationException: commitlog directory '/data/commitlog' or, if it does not already exist, an existing parent directory of it, is not readable and writable for the DSE. Check file system and configuration.\n${'\tat org.apache.cassandra.config.DatabaseDescriptor\n'.repeat(6)}`,
    ),
    OWNER,
    /fsGroup/,
  ],
  [
    'goharbor/harbor#7912: a file of the database is gone after a restart',
    crashing(
      'postgres: could not find the database system\nExpected to find it in the directory "/data",\nbut could not open file "/data/global/pg_control": No such file or directory',
    ),
    OWNER,
    /holds those files|restore/,
  ],
  [
    'Alluxio/alluxio#15613: the runtime meets the mount point of a dead FUSE process',
    inState('Running', {
      waiting: {
        reason: 'RunContainerError',
        message: `error while creating mount source path '${MOUNT_POINT}': mkdir ${MOUNT_POINT}: file exists`,
      },
    }),
    /./,
    /replace the pod|unmount/,
  ],
]);
