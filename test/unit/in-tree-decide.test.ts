import { expect, test } from '@jest/globals';
import { decideVolumeOnNode } from '../../controllers/attach-detach/decide.ts';
import { inheritedPolicies } from '../../controllers/attach-detach/inherited.ts';
import { decideNodeStatus, volumesAttachedAfter } from '../../controllers/attach-detach/decide-node-status.ts';
import { recordsAfter } from '../../controllers/attach-detach/in-tree/apply.ts';
import { hasMountWithOnlyRecord } from '../../controllers/attach-detach/in-tree/apply.ts';
import { Store } from '../../pkg/cache/store.ts';
import { Nodes } from '../../pkg/model/kinds.ts';
import { MANAGED, OUT_OF_SERVICE } from '../support/builders.ts';
import { refTo, storeOf, storesOf, wire } from '../support/objects.ts';
import { range } from '../support/wait.ts';

const NOW = Date.UTC(2030, 0, 1);
const iscsi = (name) => ({ iscsi: { targetPortal: 'san', iqn: name, lun: 0 } });
const diskNamed = (name) => `kubernetes.io/iscsi/san:${name}:0`;
const DISK = diskNamed('data');
const RECORD = { volume: DISK, claims: ['ns/data'], pods: [] };
const LONG_AGO = '2029-01-01T00:00:00.000Z';

function nodeOf(name, { ready = true, listed, inUse, record, fenced, unmanaged }) {
  const records = record && { 'volume-controllers/attachments': JSON.stringify([{ ...RECORD, ...record }]) };
  return wire.node(name, {
    metadata: { annotations: { ...(!unmanaged && { [MANAGED]: 'true' }), ...records } },
    taints: fenced ? [OUT_OF_SERVICE] : [],
    status: {
      conditions: [{ type: 'Ready', status: ready ? 'True' : 'Unknown' }],
      volumesAttached: listed ? [{ name: DISK }] : [],
      volumesInUse: inUse ? [DISK] : [],
    },
  });
}

/** One iSCSI disk, on node a and node b. */
function viewOf(a, b = {}, options = {}) {
  const { accessModes = ['ReadWriteOnce'], pods = [], noted = 'a', safe, policy, timeout = 360_000 } = options;
  const metadata = {
    annotations: {
      'volume-controllers/nodes': noted,
      'volume-controllers/safe-to-detach': safe,
      'volume-controllers/noted-force-detach-after': policy,
    },
  };
  const sides = Object.entries({ a, b });
  const users = sides.flatMap(([nodeName, { pod: phase }]) =>
    phase ? wire.pod(`on-${nodeName}`, 'data', { nodeName, status: { phase } }) : [],
  );
  return {
    ...storesOf({
      volumes: [wire.volume('data', { metadata, source: iscsi('data'), claimRef: refTo('data'), accessModes })],
      claims: [wire.claim('data', { volumeName: 'data', status: { phase: 'Bound' } })],
      pods: [...users, ...pods],
    }),
    nodes: storeOf(Nodes, ...sides.map(([name, side]) => !side.gone && nodeOf(name, side))),
    attachments: new Store(),
    drivers: new Store(),
    forceDetachAfterMs: timeout,
    keepsRecords: true,
  };
}

const summary = ({ entry, wait }) => [entry?.change, entry?.force, wait?.reason].filter(Boolean).join(' ') || 'settled';
const WANTED = { pod: 'Pending' };
const MOUNTED = { pod: 'Running', listed: true, inUse: true };
const DEAD = { ready: false, inUse: true };

test.each([
  ['a new pod', WANTED, {}, 'add'],
  ['a new pod on an unmanaged node', { ...WANTED, unmanaged: true }, {}, 'settled'],
  ['an entry that kube-controller-manager made', MOUNTED, {}, 'record'],
  ['an entry with its record', { ...MOUNTED, record: { pods: ['uid-on-a'] } }, {}, 'settled'],
  ['an unmounted disk', { listed: true, record: {} }, {}, 'remove'],
  ['a disk that is still mounted', { listed: true, inUse: true, record: {} }, {}, 'WaitingForUnmount'],
  ['a dead node', { ...DEAD, listed: true, record: {} }, {}, 'record NodeUnreachable'],
  ['a node that is long dead', { ...DEAD, listed: true, record: { strandedSince: LONG_AGO } }, {}, 'remove timeout'],
  ['a fenced node', { ...DEAD, listed: true, fenced: true, record: {} }, {}, 'remove out-of-service'],
  ['an entry that was overwritten', { pod: 'Running', inUse: true, record: {} }, { ...WANTED, inUse: true }, 'add'],
  ['the same before the pod runs', { ...WANTED, inUse: true, record: {} }, { ...WANTED, inUse: true }, 'add'],
  ['a stale record of a disk that has moved', { ...WANTED, record: {} }, MOUNTED, 'remove AttachedElsewhere'],
  ['a disk that another node lists', WANTED, { listed: true }, 'AttachedElsewhere'],
  ['a disk that another node is unmounting', WANTED, { inUse: true }, 'AttachedElsewhere'],
  ['a disk in use on a NotReady Node that registered again', WANTED, DEAD, 'AttachedElsewhere'],
  ['the same with its pod', { ...WANTED, inUse: true }, { ...DEAD, ...WANTED }, 'AttachedElsewhere'],
  ['the same once it is fenced', WANTED, { ...DEAD, fenced: true }, 'add'],
  ['a running pod on a deleted Node', WANTED, { pod: 'Running', gone: true }, 'AttachedElsewhere'],
])('%s', (_, a, b, expected) =>
  expect(summary(decideVolumeOnNode(viewOf(a, b), { node: 'a', disk: DISK }, NOW))).toBe(expected),
);

test.each([
  ['names a node before the disk is listed there', WANTED, { noted: '' }, { nodes: ['a'], entry: undefined }],
  ['gets a node that kube-controller-manager listed', MOUNTED, { noted: '' }, { nodes: ['a'], entry: 'record' }],
  ['loses a node that has unmounted', {}, { noted: 'a,b' }, { nodes: ['b'] }],
  ['keeps a node that may still have it', DEAD, {}, {}],
  ['keeps a deleted node', { gone: true }, {}, {}],
  ['loses one that is declared off', { gone: true }, { safe: 'a' }, { nodes: [] }],
  [
    'loses a declaration when its Node is back',
    MOUNTED,
    { safe: 'a' },
    { nodes: ['a'], revokes: true, entry: 'record' },
  ],
  ['is not kept for a shared disk', WANTED, { noted: '', accessModes: ['ReadOnlyMany'] }, { entry: 'add' }],
])("a volume's note %s", (_, a, volume, expected) => {
  const { action, entry } = decideVolumeOnNode(viewOf(a, {}, volume), { node: 'a', disk: DISK }, NOW);
  expect({ nodes: action?.nodes, revokes: action?.revokes || undefined, entry: entry?.change }).toEqual(expected);
});

test.each([
  ['holds the disk', {}, 'AttachedElsewhere'],
  ['lets go once it is declared off', { safe: 'b' }, 'add'],
])('a noted Node that no process saw go %s', (_, volume, expected) => {
  const view = viewOf(WANTED, { gone: true }, { noted: 'a,b', ...volume });
  expect(summary(decideVolumeOnNode(view, { node: 'a', disk: DISK }, NOW))).toBe(expected);
});

test("a class's `never` is noted on the volume, and holds when both the class and the Node are gone", () => {
  const decide = (view) => decideVolumeOnNode(view, { node: 'a', disk: DISK }, NOW);
  const view = viewOf({ ...MOUNTED, record: { pods: ['uid-on-a'] } });
  const classes = new Store([{ name: view.volumes.get('data').className, namespace: '', forceDetachAfter: 'never' }]);
  expect(decide({ ...view, classes }).action).toMatchObject({ kind: 'note-nodes', nodes: ['a'], policy: 'never' });
  expect(decide(viewOf({ gone: true })).wait.until).toBeGreaterThan(NOW);
  const { wait } = decide(viewOf({ gone: true }, {}, { policy: 'never' }));
  expect([wait.reason, wait.until]).toEqual(['NodeUnreachable', undefined]);
});

test.each([
  ['is mounted and has lost its entry', { inUse: true, record: {} }, [], true],
  ['gets its entry back in the same write', { inUse: true, record: {} }, [{ change: 'add', disk: DISK }], false],
  ['has its entry', { inUse: true, listed: true, record: {} }, [], false],
  ['is not mounted', { record: {} }, [], false],
])('whether a refused annotation must stay, for a disk that %s', (_, a, changes, expected) => {
  expect(hasMountWithOnlyRecord({ node: viewOf(a).nodes.get('a'), changes })).toBe(expected);
});

test('with no setting, a silent node keeps its disk until it is fenced', () => {
  const view = viewOf({ ...DEAD, listed: true, record: { strandedSince: LONG_AGO } }, {}, { timeout: 'by-driver' });
  const { wait, events } = decideVolumeOnNode(view, { node: 'a', disk: DISK }, NOW);
  expect([wait.reason, wait.until]).toEqual(['NodeUnreachable', undefined]);
  expect(events).toMatchObject([{ reason: 'WaitingForFence', message: expect.stringContaining('taint node a ') }]);
});

test("a kubelet's record does not keep a shared volume from other nodes", () => {
  const view = viewOf(
    WANTED,
    { listed: true, record: { manyNodes: false } },
    { accessModes: ['ReadOnlyMany'], noted: '' },
  );
  expect(summary(decideVolumeOnNode(view, { node: 'a', disk: DISK }, NOW))).toBe('add');
});

test("a kubelet's record sets no policy for a class", () => {
  expect(inheritedPolicies(viewOf({ record: { class: 'static', forceDetachAfter: '0s' } })).size).toBe(0);
});

test("a tenant's inline disks fill neither the Node's list nor its annotations, and a claim still gets in", () => {
  const names = range(1200).map((index) => `${index}`.padEnd(400, 'x'));
  const pods = range(6).map((index) => {
    const volumes = names.slice(index * 200, (index + 1) * 200).map((name) => ({ name, ...iscsi(name) }));
    return wire.pod(`p${index}`, 'none', { nodeName: 'a', volumes });
  });
  const { action } = decideNodeStatus(viewOf(WANTED, {}, { pods }), 'a', [...names.map(diskNamed), DISK], NOW);
  const records = recordsAfter(action);
  expect(volumesAttachedAfter(action)).toHaveLength(1001);
  expect(records.length).toBeLessThanOrEqual(128 * 1024 + 1);
  expect(JSON.parse(records)[0].volume).toBe(DISK);
});
