import { expect, test } from '@jest/globals';
import { severityOf } from '../../pkg/findings/finding.ts';
import { refTo, wire } from '../support/objects.ts';
import {
  attachment,
  BOUND,
  claim,
  COMPLETED,
  findingsOf,
  HEALTHY,
  MOUNTED,
  node,
  NOT_READY,
  pod,
  RUNNING,
  volume,
} from '../support/snapshot.ts';

const DELETED = { deletionTimestamp: '2029-12-31T23:59:00Z', deletionGracePeriodSeconds: 30 };
const STARTING = { pods: [pod('app', 'a')], nodes: [node('a')] };
const UNUSED = { pods: [], attachments: [], nodes: [] };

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
