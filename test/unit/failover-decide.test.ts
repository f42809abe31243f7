import { expect, test } from '@jest/globals';
import { decideFailover, decideFailoverPolicy } from '../../controllers/failover/decide.ts';
import { Store } from '../../pkg/cache/store.ts';
import { projectAttachment } from '../../pkg/model/attachment.ts';
import { projectCsiDriver } from '../../pkg/model/csi-objects.ts';
import { projectPod } from '../../pkg/model/pod.ts';
import { attachmentRef, uses } from '../support/builders.ts';
import { refTo, storesOf, wire } from '../support/objects.ts';
import { ago, markOf, nodeOf, NOW, VOLUME } from './attach-situations.ts';

const DOWN_S = 60;
const DOWN_AT = NOW - DOWN_S * 1000;
const CLASSES = {
  quick: { 'failover-after': '30s' },
  instant: { 'failover-after': '0s' },
  slow: { 'failover-after': '5m' },
  plain: {},
  never: { 'failover-after': '30s', 'force-detach-after': 'never' },
  typo: { 'failover-after': '30' },
};
const classOf = (name) => {
  const annotations = Object.entries(CLASSES[name]).map(([key, value]) => [`volume-controllers/${key}`, value]);
  return wire.storageClass(name, { metadata: { annotations: Object.fromEntries(annotations) } });
};
/** One volume and claim for each class, under its name, and three of other kinds. */
const VOLUMES = [
  ...Object.keys(CLASSES).map((name) => wire.volume(name, { claimRef: refTo(name), storageClassName: name })),
  wire.volume('shared', { claimRef: refTo('shared'), storageClassName: 'quick', accessModes: ['ReadWriteMany'] }),
  wire.volume('ceph', {
    claimRef: refTo('ceph'),
    storageClassName: 'quick',
    source: { csi: { driver: 'rook-ceph.rbd.csi.ceph.com', volumeHandle: 'ceph' } },
  }),
  wire.volume('nfs', {
    claimRef: refTo('nfs'),
    storageClassName: 'quick',
    source: { nfs: { server: 'nas', path: '/' } },
  }),
];

function podOf(name, { claims = ['quick'], inline = [], owner = 'StatefulSet', marked, deleted, phase = 'Running' }) {
  const deletion = deleted && { deletionTimestamp: ago(0), deletionGracePeriodSeconds: 30 };
  return projectPod({
    metadata: {
      name,
      namespace: 'ns',
      uid: name,
      ownerReferences: owner ? [{ kind: owner, controller: true }] : [],
      ...deletion,
    },
    spec: {
      nodeName: 'a',
      volumes: [...claims.map(uses), ...inline].map((each, index) => ({ name: `v${index}`, ...each })),
    },
    status: { phase, conditions: marked ? [markOf(marked)] : [] },
  });
}

function attachmentOf(volume, { detachError, finalizers = ['external-attacher/example'], detaching, attached = true }) {
  const spec = {
    attacher: volume.spec.csi.driver,
    nodeName: 'a',
    source: { persistentVolumeName: volume.metadata.name },
  };
  return projectAttachment({
    metadata: {
      ...attachmentRef(volume, { metadata: { name: 'a' } }).metadata,
      finalizers,
      deletionTimestamp: detaching && ago(1),
    },
    spec,
    status: { attached, detachError },
  });
}

function viewOf({
  others = [],
  ready = false,
  gone,
  detached = [],
  detachError,
  attachRequired = true,
  settings,
  attachments,
  outage,
  ...pod
}) {
  const claims = VOLUMES.map(({ metadata: { name } }) =>
    wire.claim(name, { volumeName: name, status: { phase: 'Bound' } }),
  );
  const attached = VOLUMES.filter(({ metadata, spec }) => spec.csi && !detached.includes(metadata.name));
  return {
    ...storesOf({ volumes: VOLUMES, claims, classes: Object.keys(CLASSES).map(classOf) }),
    pods: new Store([podOf('db', pod), ...others.map((other, index) => podOf(`other-${index}`, other))]),
    nodes: new Store(gone ? [] : [nodeOf('a', { ready, readyFor: DOWN_S })]),
    attachments: new Store(attached.map((volume) => attachmentOf(volume, { detachError, ...attachments }))),
    drivers: new Store([projectCsiDriver({ metadata: { name: VOLUME.spec.csi.driver }, spec: { attachRequired } })]),
    forceDetachAfterMs: 360_000,
    failsOver: true,
    outageOf: () => ({ since: DOWN_AT, silentFrom: DOWN_AT, transitions: [DOWN_AT], ...outage }),
    ...settings,
  };
}

const decide = (situation) => decideFailover(viewOf(situation), 'ns/db', NOW);
const EVICTED = { marked: DOWN_S, deleted: true };
const FLIPPED = { marked: 99, deleted: true };
const BRAKED = { settings: { failoverBrake: { engaged: { down: 3, total: 4 } } } };

test.each([
  ['a Ready node', { ready: true }, undefined],
  ['a class that does not ask', { claims: ['plain'] }, undefined],
  ['a finished pod', { phase: 'Failed' }, undefined],
  ['a node that has been down long enough', {}, 'start-failover'],
  ['a deleted Node', { gone: true }, 'start-failover'],
  ['a pod that was evicted already', { deleted: true }, 'start-failover'],
  [
    'volumes that keep nothing',
    { inline: [{ emptyDir: {} }, { csi: { driver: 'vault', readOnly: true } }] },
    'start-failover',
  ],
  ['a finished pod on the same volume', { others: [{ owner: null, phase: 'Succeeded' }] }, 'start-failover'],
  ['a bare pod on another volume', { others: [{ owner: null, claims: ['slow'] }] }, 'start-failover'],
  ['a slower second volume', { claims: ['quick', 'slow'] }, 'FailoverPending'],
  ['a slower pod on the same volume', { others: [{ claims: ['quick', 'slow'] }] }, 'FailoverPending'],
  ['the brake', BRAKED, 'TooManyNodesDown'],
  ['a marked pod', { marked: DOWN_S }, 'evict-pod'],
  ['a marked pod under the brake', { marked: DOWN_S, ...BRAKED }, 'cancel-failover'],
  ['a mark that this leader has not waited for', { marked: DOWN_S, outage: { silentFrom: NOW } }, 'cancel-failover'],
  ['a kubelet that renews its Lease', { outage: { silentFrom: NOW + 1 } }, 'FailoverPending'],
  ['a pod that has just landed on the dead node', { settings: { arrivedAt: () => NOW - 29_000 } }, 'FailoverPending'],
  ['the same with no delay', { claims: ['instant'], settings: { arrivedAt: () => NOW - 9000 } }, 'FailoverPending'],
  ["a StatefulSet's shared volume", { claims: ['shared'] }, 'start-failover'],
  ['a flip under the brake', { ...FLIPPED, ...BRAKED, outage: { transitions: [NOW - 99_000] } }, 'renew-mark'],
  ['a flip that no leader saw', { ...FLIPPED, ...BRAKED }, 'TooManyNodesDown'],
  ['one after the detach began', { ...FLIPPED, ...BRAKED, attachments: { detaching: true } }, 'FailoverDetaching'],
  ['a marked pod whose node has returned', { marked: DOWN_S, ready: true }, 'cancel-failover'],
  ['a mark from an earlier outage', { marked: 999, claims: ['slow'] }, 'cancel-failover'],
  ['a deleted pod whose volume is attached', EVICTED, 'FailoverDetaching'],
  ['one volume of two detached', { ...EVICTED, claims: ['quick', 'slow'], detached: ['quick'] }, 'FailoverDetaching'],
  ['every volume detached', { ...EVICTED, detached: ['quick'] }, 'fail-pod'],
  ['the same with its phase set', { ...EVICTED, detached: ['quick'], phase: 'Failed' }, 'remove-pod'],
  ['every volume detached, and the node back', { ...EVICTED, detached: ['quick'], ready: true }, undefined],
])('%s', (_, situation, expected) => {
  const { action, wait } = decide(situation);
  expect(action?.kind ?? wait?.reason).toBe(expected);
});

test.each([
  [{ owner: null }, 'no controller owns it'],
  [{ owner: 'DaemonSet' }, 'a DaemonSet owns it'],
  [{ owner: 'Node' }, 'a Node owns it'],
  [{ claims: ['quick', 'plain'] }, 'class of volume plain'],
  [{ claims: ['never'] }, 'class of volume never'],
  [{ claims: ['typo'] }, 'class of volume typo'],
  [{ settings: { forceDetachAfterMs: 'disabled' } }, 'forced detaches are ruled out'],
  [{ claims: ['quick', 'nfs'] }, 'volume nfs is not an attached CSI volume'],
  [{ claims: ['ceph'] }, 'does not cut the node off from volume ceph'],
  [{ attachments: { finalizers: [] } }, 'does not cut the node off from volume quick'],
  [{ attachments: { finalizers: [], attached: false } }, 'no attacher has taken up the attachment of volume quick'],
  [{ claims: ['shared'], owner: 'ReplicaSet' }, 'volume shared is ReadWriteMany'],
  [{ attachRequired: false }, 'volume quick is not an attached CSI volume'],
  [{ detached: ['quick'] }, 'volume quick is not attached'],
  [{ detached: ['quick'], deleted: true, gone: true }, 'volume quick has lost its attachment'],
  [{ claims: ['quick', 'absent'] }, 'claim ns/absent is not bound'],
  [{ inline: [{ nfs: { server: 'nas', path: '/' } }] }, 'volume v1 is inline'],
  [{ others: [{ owner: null }] }, 'pod other-0 shares volume quick'],
  [
    { others: [{ claims: ['quick', 'slow'] }, { owner: 'DaemonSet', claims: ['slow'] }] },
    'pod other-1 shares volume slow',
  ],
])('no failover with %j', (situation, why) => {
  const { action, wait, events } = decide(situation);
  expect(action).toBeUndefined();
  expect([wait, ...events]).toMatchObject(
    Array(2).fill({ reason: 'FailoverNotPossible', message: expect.stringContaining(why) }),
  );
});

test('no failover while the pod may use a disk to which its claim no longer leads', () => {
  const view = viewOf({});
  const old = [...view.attachments.values()].find(({ volumeName }) => volumeName === 'plain');
  view.attachments.put({ ...old, disk: 'old', record: { pods: ['db'] } });
  expect(decideFailover(view, 'ns/db', NOW).wait.message).toContain('no longer lead');
});

test.each([
  ['for another disk', 3000, 'FailoverNotPossible'],
  ['for the same disk', 1000, undefined],
])('a claim that was made again %s after its pod was scheduled', (_case, attachedAt, reason) => {
  const view = viewOf({});
  const pod = view.pods.get('ns/db');
  view.pods.put({ ...pod, scheduledAt: 1000 });
  view.claims.put({ ...view.claims.get(pod.claims[0]), createdAt: 2000 });
  for (const each of [...view.attachments.values()]) view.attachments.put({ ...each, createdAt: attachedAt });
  const { wait, action } = decideFailover(view, 'ns/db', NOW);
  expect([wait?.reason, action?.kind]).toEqual([reason, reason ? undefined : 'start-failover']);
});

test('the deadline is that of the slowest class', () => {
  expect(decide({ claims: ['quick', 'slow'] }).wait.until).toBe(NOW + (300 - DOWN_S) * 1000);
});

test("a failing detach holds the pod, and gives the driver's error", () => {
  const { action, events } = decide({ ...EVICTED, detachError: { message: 'instance busy' } });
  expect(action).toBeUndefined();
  expect(events).toMatchObject([{ reason: 'FailoverBlocked', message: expect.stringContaining('instance busy') }]);
});

test('only a class whose delay cannot be read gets a warning', () => {
  const warned = Object.keys(CLASSES).filter((name) => decideFailoverPolicy(viewOf({}), name).events);
  expect(warned).toEqual(['typo']);
});
