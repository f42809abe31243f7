import { describe } from '@jest/globals';
import { wire } from '../support/objects.ts';
import { attachment, claim, NOT_READY, pod, RUNNING, volume } from '../support/snapshot.ts';
import { DRIVER, table, createdAgo, withClaims, secondPair } from '../support/causes.ts';

describe('a pod that the scheduler refuses', () => {
  const [ZONE, HOST] = ['topology.kubernetes.io/zone', 'kubernetes.io/hostname'];
  const only = (key, value) => ({
    nodeAffinity: {
      required: { nodeSelectorTerms: [{ matchExpressions: [{ key, operator: 'In', values: [value] }] }] },
    },
  });
  const nodeIn = (name, zone, spec) =>
    wire.node(name, { metadata: { labels: { [ZONE]: zone, [HOST]: name } }, ...spec });
  const refused = (message, changes, options) => ({
    pods: [
      pod('app', '', { status: { conditions: [{ type: 'PodScheduled', status: 'False', message }] }, ...options }),
    ],
    nodes: [nodeIn('a', 'east'), nodeIn('b', 'west')],
    attachments: [],
    ...changes,
  });
  const tiedToA = (spec) => ({
    volumes: [volume(only(HOST, 'a'))],
    nodes: [nodeIn('a', 'east', spec), nodeIn('b', 'west')],
  });
  const tainted = (key) => ({ taints: [{ key, effect: 'NoSchedule' }] });
  const apart = (first, second) => ({
    claims: [claim(), secondPair().claim],
    volumes: [volume(first), secondPair(second).volume],
  });
  const labelled = (zone) => ({ metadata: { labels: { [ZONE]: zone } } });
  const unbound = (fields) => ({
    volumes: [],
    claims: [wire.claim('data', { storageClassName: 'k', size: '9Gi' })],
    classes: [wire.storageClass('k', { volumeBindingMode: 'WaitForFirstConsumer', ...fields })],
  });
  const once = { accessModes: ['ReadWriteOncePod'] };
  const holding = refused('in any words', { claims: [claim({ ...once })] });
  table('pod/app', [
    ['no node has the CPU', refused('2 Insufficient cpu'), ['PodStuck'], /Insufficient cpu/],
    [
      'no scheduler has looked for long',
      { attachments: [], pods: [pod('app', '', { ...createdAgo(60), schedulerName: 'mine' })] },
      ['PodStuck'],
      /scheduler mine/,
    ],
    [
      'its volumes are in two zones',
      refused('', apart(only(ZONE, 'east'), only(ZONE, 'west')), withClaims('data', 'logs')),
      ['NodeAffinityConflict', 'Unschedulable'],
      /data needs .*east.*logs needs .*west/,
    ],
    [
      'only labels tell the zones',
      refused('', apart(labelled('east'), labelled('west__north')), withClaims('data', 'logs')),
      ['NodeAffinityConflict', 'Unschedulable'],
      /In \(east\); .*In \(west,north\) \|/,
    ],
    [
      'the node of its volume is deleted',
      refused('', { volumes: [volume(only(HOST, 'c'))] }),
      ['NodeAffinityConflict', 'Unschedulable'],
      /Node c no longer exists/,
    ],
    [
      'that node is cordoned',
      refused('', tiedToA({ unschedulable: true })),
      ['VolumeNodeUnavailable', 'Unschedulable'],
      /node a is cordoned.*uncordon a/,
    ],
    [
      'that node is dead',
      refused('', tiedToA({ ...tainted('node.kubernetes.io/unreachable'), status: NOT_READY })),
      ['VolumeNodeUnavailable', 'Unschedulable'],
      /node a is NotReady/,
    ],
    [
      'it tolerates the taint of that node',
      refused('Insufficient memory', tiedToA(tainted('gpu')), { tolerations: [{ key: 'gpu', operator: 'Exists' }] }),
      ['VolumeNodeUnavailable', 'Unschedulable'],
      /ties the pod to node a, .* is: Insufficient memory \|/,
    ],
    [
      "every node has the driver's start-up taint",
      refused('untolerated taint(s)', { nodes: [nodeIn('a', 'east', tainted('ebs.csi.aws.com/agent-not-ready'))] }),
      ['VolumeNodeUnavailable', 'Unschedulable'],
      /start-up taint.*administrator of ebs.csi.aws.com/,
    ],
    [
      'no node has the driver',
      refused(`2 ${DRIVER} CSI driver is not installed on the node`, { csiNodes: [] }),
      ['DriverNotOnNode', 'Unschedulable'],
      /could run on: a, b/,
    ],
    [
      'another pod holds its ReadWriteOncePod claim',
      { ...holding, pods: [...holding.pods, pod('first', 'a', { status: RUNNING })] },
      ['ClaimHeldByPod', 'Unschedulable'],
      /pod first holds it on node a/,
    ],
    [
      'the nodes are full',
      refused('node(s) exceed max volume count', {
        csiNodes: [wire.csiNode('a', { drivers: [{ name: DRIVER, allocatable: { count: 1 } }] })],
        attachments: [attachment('a')],
      }),
      ['AttachLimitReached', 'Unschedulable'],
      /node a allows 1 and has 1 attached/,
    ],
    [
      'the storage is full',
      refused('node(s) did not have enough free storage', {
        ...unbound(),
        capacities: [{ metadata: { name: 'c' }, storageClassName: 'k', nodeTopology: {}, capacity: '5Gi' }],
      }),
      ['NoStorageCapacity', 'WaitForPodScheduled', 'Unschedulable'],
      /asks for 9Gi.*at most 5Gi/,
    ],
    [
      'its class allows no zone that has a node',
      refused('', unbound({ allowedTopologies: [{ matchLabelExpressions: [{ key: ZONE, values: ['south'] }] }] })),
      ['NodeAffinityConflict', 'WaitForPodScheduled', 'Unschedulable'],
      /class k needs .*south/,
    ],
  ]);
});
