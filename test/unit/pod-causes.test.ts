import { describe, expect, test } from '@jest/globals';
import { OUT_OF_SERVICE } from '../support/builders.ts';
import { wire } from '../support/objects.ts';
import {
  ago,
  attachment,
  claim,
  findingsOf,
  MOUNTED,
  node,
  NOT_READY,
  pod,
  RUNNING,
  volume,
} from '../support/snapshot.ts';
import {
  DRIVER,
  table,
  event,
  inState,
  creating,
  createdAgo,
  withClaims,
  secondPair,
  unattached,
} from '../support/causes.ts';

const waiting = (reason, message, lastState) => inState('Running', { waiting: { reason, message } }, lastState);
const terminating = (minutes, state = { terminated: { exitCode: 0 } }) =>
  inState('Running', state, undefined, {
    metadata: { deletionTimestamp: ago(minutes), deletionGracePeriodSeconds: 30 },
  });
const deadNode = { nodes: [node('a', { ...MOUNTED, ...NOT_READY }), node('b')] };
const noPlugin = { csiNodes: [wire.csiNode('a', { drivers: [] }), wire.csiNode('b')] };

describe('a pod that has its node', () => {
  const twin = secondPair({ source: { csi: volume().spec.csi } });
  const crashed = (message) => ({ terminated: { exitCode: 128, message, finishedAt: ago(2) } });
  table('pod/app', [
    ['it is being created', creating(), []],
    ['it is within its grace period', terminating(-0.2, { running: {} }), []],
    ['it has just stopped', { ...unattached, ...terminating(0.1) }, []],
    [
      'a mount failed before it started',
      { ...inState('Running', { running: { startedAt: ago(1) } }), warnings: [event('FailedMount', 'x', 2)] },
      ['RecentWarning info'],
    ],
    ['its node is dead', deadNode, ['NodeNotReady'], /shows Running, but its node a is NotReady.*taint node a/],
    [
      'its dead node is fenced',
      { nodes: [wire.node('a', { taints: [OUT_OF_SERVICE], status: { ...MOUNTED, ...NOT_READY } })] },
      ['PodOnFencedNode'],
    ],
    ['its node is deleted', { nodes: [] }, ['NodeMissing']],
    [
      'it is Terminating on a dead node with NFS',
      { ...unattached, ...terminating(5), nodes: [node('a', NOT_READY)] },
      ['NodeNotReady'],
    ],
    [
      'its Ready node is fenced',
      { nodes: [wire.node('a', { taints: [OUT_OF_SERVICE], status: MOUNTED })] },
      ['NodeStillFenced warning'],
    ],
    [
      'a mount fails after a reboot',
      {
        ...inState('Running', { terminated: { reason: 'Unknown', exitCode: 255 } }),
        warnings: [event('FailedMount', 'no device')],
      },
      ['MountFailed'],
      /no device/,
    ],
    ['a remount fails while it runs', { warnings: [event('FailedMount', 'token expired')] }, ['MountFailed warning']],
    [
      'a timeout follows the real error',
      {
        ...creating(),
        warnings: [
          event('FailedMapVolume', 'bad device', 2),
          event('FailedMount', 'Unable to attach or mount volumes: timed out'),
        ],
      },
      ['MountFailed', 'RecentWarning warning'],
      /^[^\n]*bad device/,
    ],
    [
      'the mount error is old',
      { ...creating(createdAgo(60)), warnings: [event('FailedMount', 'no route', 40)] },
      ['PodStuck'],
      /40m ago, was: no route/,
    ],
    [
      'ownership takes long',
      { ...creating(), warnings: [event('VolumePermissionChangeInProgress', 'processed 9 files')] },
      ['OwnershipChangeSlow'],
    ],
    [
      'an older kubelet changes ownership in silence',
      creating({ ...createdAgo(60), securityContext: { fsGroup: 1 } }),
      ['PodStuck'],
      /OnRootMismatch/,
    ],
    [
      'a subPath cannot be made',
      waiting('CreateContainerConfigError', 'failed to prepare subPath for volumeMount "data" of container "app"'),
      ['ContainerVolumeError'],
      /claim data/,
    ],
    [
      'the runtime cannot mount',
      waiting('CrashLoopBackOff', 'back-off', crashed('error mounting "/x" to rootfs at "/data": not a directory')),
      ['ContainerVolumeError'],
    ],
    [
      'the mount is stale',
      waiting(
        'CreateContainerError',
        'failed to stat "/var/lib/kubelet/pods/u/volumes/kubernetes.io~csi/data/mount": stale file handle',
      ),
      ['ContainerVolumeError'],
    ],
    [
      'only an event names the path',
      {
        ...waiting('CrashLoopBackOff', 'back-off'),
        warnings: [event('Failed', 'mkdir /data/db: read-only file system')],
      },
      ['ContainerVolumeError'],
      /read-only/,
    ],
    [
      'it crashes on another path',
      waiting('CrashLoopBackOff', 'back-off', crashed('open /database/x: no')),
      ['PodStuck'],
      /CrashLoopBackOff/,
    ],
    [
      'its image is missing, after a mount error',
      { ...waiting('ImagePullBackOff', 'no image'), warnings: [event('FailedMount', 'x', 3)] },
      ['PodStuck', 'RecentWarning info'],
      /no image/,
    ],
    [
      'its network is down',
      { ...creating(), warnings: [event('FailedCreatePodSandBox', 'no IP')] },
      ['PodStuck'],
      /no IP/,
    ],
    [
      'it has failed for good',
      { ...unattached, ...inState('Failed', { terminated: { exitCode: 1 } }) },
      ['PodStuck warning'],
    ],
    [
      'it lists a claim twice',
      creating(withClaims('data', 'data')),
      ['VolumeListedTwice'],
      /v0 and v1, with the same claim/,
    ],
    [
      'a newer kubelet gets a claim twice',
      {
        ...creating(withClaims('data', 'data')),
        nodes: [node('a', { ...MOUNTED, nodeInfo: { kubeletVersion: 'v1.35.0' } })],
      },
      [],
    ],
    [
      'two of its volumes have one handle',
      { ...creating(withClaims('data', 'logs')), claims: [claim(), twin.claim], volumes: [volume(), twin.volume] },
      ['VolumeListedTwice'],
      /same volume handle/,
    ],
    ['an NFS unmount hangs', { ...unattached, ...terminating(5) }, ['UnmountOverdue']],
    [
      'an unmount lacks its node plugin',
      { ...terminating(5), ...noPlugin },
      ['WaitingForUnmount', 'UnmountOverdue'],
      /not registered on node a, so the kubelet cannot unmount/,
    ],
    ['its containers do not stop', terminating(5, { running: {} }), ['PodStuck'], /not stopped its containers/],
    [
      'its node attaches for itself',
      { ...creating(), attachments: [], nodes: [wire.node('a', { metadata: { annotations: {} } })] },
      ['NodeAttachesItself'],
    ],
    [
      'the CSIDriver is misspelt',
      {
        ...creating(),
        nodes: [node('a')],
        attachments: [attachment('a', {})],
        drivers: [wire.csiDriver('d.exmaple.com', {})],
      },
      ['Attaching'],
      /did you mean d.exmaple.com.*get csidrivers/,
    ],
    [
      'the CSIDriver exists and the attacher is silent',
      { ...creating(), nodes: [node('a')], attachments: [attachment('a', {})], drivers: [wire.csiDriver(DRIVER, {})] },
      ['Attaching'],
      /\| the attacher of/,
    ],
    [
      'quota refuses its ephemeral claim',
      {
        pods: [pod('app', '', { volumes: [{ name: 'tmp', ephemeral: {} }] })],
        warnings: [event('FailedBinding', 'exceeded quota')],
      },
      ['CreateRefused'],
      /app-tmp.*quota/,
    ],
  ]);

  test.each(['Multi-Attach error for volume "v"', 'Waiting for detach for volume "v"'])(
    'a tenant sees %s',
    (message) => {
      const changes = { ...creating(), warnings: [event('FailedAttachVolume', message)] };
      expect(findingsOf('pod/app', changes, ['attachments']).map(({ reason }) => reason)).toEqual([
        'AttachedElsewhere',
      ]);
    },
  );
});

describe('a pod whose volume is on another node', () => {
  const held = (...finalizers) => ({
    pods: [pod('next', 'b')],
    nodes: [node('a'), node('b')],
    attachments: [attachment('a', { attached: true }, { deletionTimestamp: ago(5), finalizers })],
  });
  table('pod/next', [
    [
      'the other pod shows Running on a dead node',
      { ...deadNode, pods: [pod('app', 'a', { status: RUNNING }), pod('next', 'b')] },
      ['AttachedElsewhere'],
      /Node a is NotReady.*taint node a/,
    ],
    [
      'the node plugin there was evicted',
      { ...noPlugin, pods: [pod('next', 'b')] },
      ['AttachedElsewhere', 'WaitingForUnmount'],
      /not registered on node a/,
    ],
    [
      'a foreign finalizer holds the attachment',
      held('backup.io/hold'),
      ['AttachedElsewhere', 'Detaching'],
      /finalizer backup.io\/hold does \| the controller that added it/,
    ],
    [
      'the attacher holds it too',
      held('backup.io/hold', 'external-attacher/d'),
      ['AttachedElsewhere', 'Detaching'],
      /\| the attacher of/,
    ],
  ]);
});
