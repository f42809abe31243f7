import { expect, test } from '@jest/globals';
import { diagnose } from '../../controllers/diagnosis/diagnose.ts';
import { Snapshot } from '../../controllers/diagnosis/snapshot.ts';
import { severityOf, worstFirst } from '../../pkg/model/finding.ts';
import { diskOf } from '../support/builders.ts';
import { refTo, wire } from '../support/objects.ts';

const NOW = Date.UTC(2030, 0, 1);
const DELETED = { deletionTimestamp: '2029-12-31T23:59:00Z', deletionGracePeriodSeconds: 30 };
const COMPLETED = { annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } };
const BOUND = { phase: 'Bound', accessModes: ['ReadWriteOnce'], capacity: { storage: '1Gi' } };
const RUNNING = { phase: 'Running', containerStatuses: [{ state: { running: {} } }] };

const volume = (options) => wire.volume('data', { claimRef: refTo('data'), status: { phase: 'Bound' }, ...options });
const claim = (options) => wire.claim('data', { metadata: COMPLETED, volumeName: 'data', status: BOUND, ...options });
const pod = (name, nodeName, options) => wire.pod(name, 'data', { nodeName, ...options });
const DISK = diskOf(volume());
const MOUNTED = { volumesAttached: [{ name: DISK }], volumesInUse: [DISK] };
const NOT_READY = { conditions: [{ type: 'Ready', status: 'Unknown' }] };
const node = (name, status) => wire.node(name, { status });
const attachment = (nodeName, status = { attached: true }, metadata = {}) =>
  wire.attachment(volume(), node(nodeName), { status, metadata });

/** A pod that runs on node a with its volume. Each case replaces some of the lists. */
const HEALTHY = {
  pods: [pod('app', 'a', { status: RUNNING })],
  claims: [claim()],
  volumes: [volume()],
  nodes: [node('a', MOUNTED), node('b')],
  csiNodes: [wire.csiNode('a'), wire.csiNode('b')],
  attachments: [attachment('a')],
};
const STARTING = { pods: [pod('app', 'a')], nodes: [node('a')] };
const UNUSED = { pods: [], attachments: [], nodes: [] };

function findingsOf(target, changes) {
  const view = new Snapshot(undefined, 360_000, NOW);
  for (const [table, objects] of Object.entries({ ...HEALTHY, ...changes }))
    objects.forEach((each) => view[table].add(each));
  const [kind, name] = target.split('/');
  return worstFirst(diagnose(view, { kind, name, namespace: ['pod', 'pvc'].includes(kind) ? 'ns' : '' }));
}

test.each([
  ['all is well', 'pod/app', {}, []],
  [
    'its claim does not exist',
    'pod/app',
    { ...STARTING, claims: [], volumes: [], attachments: [] },
    ['ClaimMissing blocking'],
  ],
  ['no controller has acted', 'pod/app', { ...STARTING, attachments: [] }, ['ControllerPending blocking']],
  ['the attacher is silent', 'pod/app', { ...STARTING, attachments: [attachment('a', {})] }, ['Attaching blocking']],
  [
    'the driver fails, and is not on the node',
    'pod/app',
    { ...STARTING, csiNodes: [], attachments: [attachment('a', { attachError: { message: 'no' } })] },
    ['AttachFailed blocking', 'DriverNotOnNode blocking'],
  ],
  [
    'the driver has left the node of a running pod',
    'pod/app',
    { csiNodes: [wire.csiNode('a', { drivers: [] })] },
    ['DriverNotOnNode warning'],
  ],
  ['the entry is missing', 'pod/app', STARTING, ['NodeStatusOutOfStep blocking']],
  [
    'another pod has the volume',
    'pod/next',
    { pods: [...HEALTHY.pods, pod('next', 'b')] },
    ['AttachedElsewhere blocking'],
  ],
  [
    'a Terminating pod on a dead node has it',
    'pod/next',
    {
      pods: [pod('app', 'a', { metadata: DELETED, status: RUNNING }), pod('next', 'b')],
      nodes: [node('a', { ...MOUNTED, ...NOT_READY }), node('b')],
    },
    ['AttachedElsewhere blocking', 'PodOnDeadNode blocking'],
  ],
  ['the kubelet has not unmounted', 'pv/data', { pods: [] }, ['WaitingForUnmount blocking']],
  [
    'a dead node may have it mounted',
    'pv/data',
    { pods: [], nodes: [node('a', { ...MOUNTED, ...NOT_READY })] },
    ['NodeUnreachable blocking'],
  ],
  ['nothing detaches it', 'pv/data', { pods: [], nodes: [node('a')] }, ['LeakedAttachment blocking']],
  ['two nodes have it', 'pod/app', { attachments: [attachment('a'), attachment('b')] }, ['DoubleAttachment critical']],
  ['its volume is gone', 'pvc/data', { ...UNUSED, volumes: [] }, ['ClaimLost critical']],
  ['nothing fits', 'pvc/data', { ...UNUSED, volumes: [], claims: [wire.claim('data')] }, ['NoMatchingVolume blocking']],
  [
    'it names a volume that was made again for another claim',
    'pvc/late',
    { ...UNUSED, volumes: [wire.volume('data')], claims: [claim(), wire.claim('late', { volumeName: 'data' })] },
    ['VolumeTaken blocking'],
  ],
  [
    'a retained volume holds an older UID',
    'pvc/data',
    {
      ...UNUSED,
      claims: [wire.claim('data')],
      volumes: [volume({ claimRef: refTo('data', 'old'), status: { phase: 'Released' } })],
    },
    ['StaleClaimRef blocking', 'NoMatchingVolume blocking'],
  ],
  ['no resizer has started', 'pvc/data', { claims: [claim({ size: '2Gi' })] }, ['ExternalExpanding blocking']],
  [
    'only a condition says that the node must resize',
    'pvc/data',
    {
      volumes: [volume({ size: '2Gi' })],
      claims: [claim({ size: '2Gi', status: { ...BOUND, conditions: [{ type: 'FileSystemResizePending' }] } })],
    },
    ['NodeResizePending blocking'],
  ],
  [
    'a deleted claim is in use, and has a further finalizer',
    'pvc/data',
    {
      claims: [
        claim({
          metadata: { ...COMPLETED, ...DELETED, finalizers: ['kubernetes.io/pvc-protection', 'example.com/hold'] },
        }),
      ],
    },
    ['FinalizerHeld blocking', 'StillInUse blocking'],
  ],
  [
    'it is retained',
    'pv/data',
    { ...UNUSED, claims: [], volumes: [volume({ status: { phase: 'Released' } })] },
    ['Retained blocking'],
  ],
])('when %s, %s', (_, target, changes, expected) => {
  expect(findingsOf(target, changes).map((finding) => `${finding.reason} ${severityOf(finding)}`)).toEqual(expected);
});
