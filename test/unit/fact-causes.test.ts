import { describe, expect, test } from '@jest/globals';
import { audit } from '../../controllers/diagnosis/audit.ts';
import { chainOf } from '../../controllers/diagnosis/chain.ts';
import { diagnose } from '../../controllers/diagnosis/diagnose.ts';
import { renderText } from '../../controllers/diagnosis/report.ts';
import { severityOf } from '../../pkg/findings/finding.ts';
import { clusterEvent, DRIVER, event, secondPair, table } from '../support/causes.ts';
import { refTo, wire } from '../support/objects.ts';
import { attaching, crashing, provisioning, rpc } from '../support/reports.ts';
import {
  ago,
  attachment,
  BOUND,
  claim,
  COMPLETED,
  findingsOf,
  MOUNTED,
  node,
  NOT_READY,
  pod,
  RUNNING,
  snapshotOf,
  volume,
} from '../support/snapshot.ts';
import { range } from '../support/wait.ts';

const scene = (situation) => Object.fromEntries(Object.entries(situation).filter(([key]) => key !== 'target'));
const APP = { kind: 'pod', namespace: 'ns', name: 'app' };
const csi = (fields) => ({ source: { csi: { ...volume().spec.csi, ...fields } } });
const labelsOf = (findings) => findings.map((finding) => `${finding.reason} ${severityOf(finding)}`);

describe('facts outrank the words of an error', () => {
  const other = secondPair().volume;
  const asUser = (securityContext) => ({ securityContext: { runAsUser: 999, ...securityContext } });
  const DENIED = 'mkdir /data/db: permission denied';
  const unguarded = (fields, nodes = [node('a'), node('b')]) => ({
    drivers: [wire.csiDriver(DRIVER, { attachRequired: false })],
    volumes: [volume(csi(fields))],
    attachments: [],
    nodes,
    pods: [pod('app', 'a', { status: RUNNING }), pod('twin', 'b', { status: RUNNING })],
  });
  table('pod/app', [
    [
      'the node is at its attach limit',
      attaching(rpc('Internal', 'no'), {
        csiNodes: [wire.csiNode('a', { drivers: [{ name: DRIVER, allocatable: { count: 1 } }] })],
        attachments: [
          attachment('a', { attachError: { message: 'no' } }),
          wire.attachment(other, node('a'), { status: { attached: true } }),
        ],
      }),
      ['AttachFailed'],
      /at its attach limit/,
    ],
    [
      'its user cannot write',
      crashing(DENIED, asUser(), { volumes: [volume(csi({ fsType: 'ext4' }))] }),
      ['ContainerVolumeError'],
      /user 999 and the pod has no fsGroup.* \| the workload's owner/,
    ],
    [
      'fsGroup is ignored',
      crashing(DENIED, asUser({ fsGroup: 999 })),
      ['ContainerVolumeError'],
      /no fsType, so fsGroup does not apply \| the administrator/,
    ],
    ['a port is denied', crashing('listen tcp :80: bind: permission denied'), ['PodStuck']],
    ['another file system is full', crashing('write /tmp/x: no space left on device'), ['PodStuck']],
    [
      'a relative path is full',
      crashing('cannot write "wal/1": No space left on device\nshutting down'),
      ['ContainerVolumeError'],
      /The volume is full/,
    ],
    [
      'two nodes run its unattached disk',
      unguarded({ fsType: 'ext4' }),
      ['DoubleAttachment critical'],
      /app on a, twin on b/,
    ],
    ['two nodes run its file share', unguarded({ volumeAttributes: { server: 'x' } }), ['DoubleAttachment warning']],
    ['the second node is dead', unguarded({}, [node('a'), node('b', NOT_READY)]), []],
  ]);

  const original = secondPair().claim;
  const cloning = (fields) => {
    const changes = scene(
      provisioning('no', { claim: { dataSource: { kind: 'PersistentVolumeClaim', name: 'logs' }, ...fields } }),
    );
    return { ...changes, claims: [...changes.claims, original] };
  };
  const shared = { claim: { accessModes: ['ReadWriteMany'] } };
  const failedOnNode = {
    ...BOUND,
    conditions: [{ type: 'FileSystemResizePending' }, { type: 'NodeResizeError', message: 'no' }],
  };
  const unfinished = { volumes: [volume({ size: '2Gi' })], claims: [claim({ size: '2Gi', status: failedOnNode })] };
  table('pvc/data', [
    ['the node fails to grow it', unfinished, ['NodeResizePending'], /was: no \| the administrator of/],
    [
      'that node has no pod any more',
      { ...unfinished, pods: [], attachments: [] },
      ['NodeResizePending'],
      /was: no \| the workload's owner/,
    ],
    [
      'a clone is too small',
      cloning({ size: '1Mi' }),
      ['ExternalProvisioning'],
      /has 1Gi, and the claim asks for only 1Mi/,
    ],
    [
      'a clone has the other mode',
      cloning({ volumeMode: 'Block' }),
      ['ExternalProvisioning'],
      /has volumeMode Filesystem/,
    ],
    [
      'many nodes are refused',
      scene(provisioning(rpc('InvalidArgument', 'no'), shared)),
      ['ExternalProvisioning'],
      /access mode ReadWriteMany.* \| the workload's owner/,
    ],
    [
      'a shared claim is denied',
      scene(provisioning(rpc('PermissionDenied', 'no'), shared)),
      ['ExternalProvisioning'],
      /\| the administrator of/,
    ],
  ]);
});

describe('nothing is passed over in silence', () => {
  const health = (status) => ({ conditions: [{ status, reason: 'Why' }] });
  const ofNode = {
    ...clusterEvent('Rebooted', 'it has rebooted'),
    involvedObject: { kind: 'Node', name: 'a', uid: 'a' },
  };
  table('pod/app', [
    [
      'its claim has a Warning',
      { warnings: [event('VolumeConditionAbnormal', 'a replica is gone', 5, 'data')] },
      ['RecentWarning warning'],
      /a replica is gone/,
    ],
    ['its node has one', { warnings: [ofNode] }, ['RecentWarning warning'], /Rebooted/],
    [
      'that is about a wait of ours which has ended',
      { warnings: [event('GrowLimitReached', 'it needs more room', 5, 'data')] },
      ['RecentWarning info'],
      /since overtaken/,
    ],
    ['that is old', { warnings: [event('Odd', 'x', 61)] }, []],
    [
      'its claim has lost data',
      { claims: [claim({ status: { ...BOUND, healthStatus: health('DataLoss') } })] },
      ['VolumeUnhealthy critical'],
    ],
    [
      'its mount is degraded',
      { pods: [pod('app', 'a', { status: { ...RUNNING, volumeHealth: [{ name: 'data', ...health('Degraded') }] } })] },
      ['VolumeUnhealthy warning'],
    ],
    [
      'its node cannot reach the storage',
      {
        csiNodes: [
          {
            ...wire.csiNode('a'),
            status: { storageHealth: [DRIVER, 'other'].map((name) => ({ name, status: 'StorageUnreachable' })) },
          },
        ],
      },
      ['VolumeUnhealthy'],
    ],
  ]);

  test('the verdict points to a warning, and an error is wrapped', () => {
    const findings = findingsOf('pod/app', {
      warnings: [event('Odd', `one\n${'x'.repeat(900)} ${'y '.repeat(5000)}`)],
    });
    const text = renderText({ findings, now: 0, kubectlFlags: [] }, false);
    expect(text).toMatch(/Nothing blocks, but see the warning above/);
    expect(text).not.toMatch(/\\n|.{121}/);
    expect(text.length).toBeLessThan(2000);
  });

  test.each([
    [crashing(''), { availableBytes: 100 }, ['VolumeFull blocking']],
    [crashing(''), { inodes: 100, inodesFree: 0 }, ['VolumeFull blocking']],
    [{}, { availableBytes: 100 }, ['VolumeFull warning']],
    [crashing(''), {}, ['PodStuck blocking']],
  ])('a full volume is blamed for a crash, case %#', (changes, figures, expected) => {
    const view = snapshotOf(changes);
    view.usage.set('ns/data', { capacityBytes: 1e9, availableBytes: 5e8, ...figures });
    expect([...new Set(labelsOf(diagnose(view, APP)))]).toEqual(expected);
  });

  test.each([
    [false, '90s', true],
    [true, undefined, true],
    [true, '90s', false],
    [false, undefined, false],
  ])('failover %s on the controller and %s on the class is half enabled: %s', (failsOver, after, expected) => {
    const classes = [
      wire.storageClass('k', { metadata: { annotations: { 'volume-controllers/failover-after': after } } }),
    ];
    const view = snapshotOf({
      classes,
      volumes: [volume({ storageClassName: 'k' })],
      nodes: [node('a', { ...MOUNTED, ...NOT_READY }), node('b')],
    });
    view.published = { failsOver };
    const kinds = audit(view)
      .filter(({ reason }) => reason === 'FailoverHalfEnabled')
      .map(({ object }) => object.kind);
    expect(kinds).toEqual(expected ? ['pod', failsOver ? 'cluster' : 'storageclass'] : []);
  });

  test('a deleted claim names the clone that holds it', () => {
    const metadata = {
      ...COMPLETED,
      deletionTimestamp: ago(1),
      finalizers: ['provisioner.storage.kubernetes.io/cloning-protection'],
    };
    const clone = wire.claim('copy', { dataSource: { kind: 'PersistentVolumeClaim', name: 'data' } });
    const [held] = findingsOf('pvc/data', { pods: [], attachments: [], claims: [claim({ metadata }), clone] });
    expect(held.advice).toContain('claim copy has no volume');
  });
});

test("an unused claim's age comes from its condition", () => {
  const conditions = [{ type: 'Unused', status: 'True', lastTransitionTime: ago(120) }];
  const findings = audit(snapshotOf({ pods: [], claims: [claim({ status: { ...BOUND, conditions } })] }));
  expect(findings.find(({ reason }) => reason === 'ClaimUnused').message).toMatch(/for 2h$/);
});

test('an owner counts its ready pods', () => {
  const statefulset = [{ metadata: { namespace: 'ns', name: 'db' }, spec: { replicas: 2 }, status: { replicas: 2 } }];
  const [{ state }] = chainOf(snapshotOf({ statefulset }), { kind: 'statefulset', namespace: 'ns', name: 'db' });
  expect(state).toBe('0 of 2 pods ready');
});

test('an audit looks at each node a few times, however many pods are refused', () => {
  const HOST = 'kubernetes.io/hostname';
  const status = {
    conditions: [
      { type: 'PodScheduled', status: 'False', message: '1 Insufficient cpu, 9 node(s) exceed max volume count' },
    ],
  };
  const affinity = (index) => ({
    required: { nodeSelectorTerms: [{ matchExpressions: [{ key: HOST, operator: 'In', values: [`n${2 * index}`] }] }] },
  });
  const all = (make) => range(300).map((index) => make(`n${index}`, index));
  const view = snapshotOf({
    nodes: all((name) => wire.node(name, { metadata: { labels: { [HOST]: name } } })),
    volumes: all((name, index) =>
      wire.volume(name, {
        claimRef: refTo(name),
        status: { phase: 'Bound' },
        nodeAffinity: index % 3 ? affinity(index) : undefined,
      }),
    ),
    claims: all((name) => wire.claim(name, { metadata: COMPLETED, volumeName: name, status: BOUND })),
    pods: all((name) => wire.pod(name, name, { status })),
    attachments: [],
  });
  let looks = 0;
  for (const each of [...view.nodes.values()])
    view.nodes.put(new Proxy(each, { get: (target, key) => (looks++, target[key]) }));
  expect(audit(view).length).toBeGreaterThan(300);
  expect(looks).toBeLessThan(300 * 60);
});
