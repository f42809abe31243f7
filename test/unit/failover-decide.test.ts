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
const CLASSES = {
  quick: { 'failover-after': '30s' },
  slow: { 'failover-after': '5m' },
  plain: {},
  never: { 'failover-after': '30s', 'force-detach-after': 'never' },
  typo: { 'failover-after': '30' },
};
const classOf = (name) => {
  const annotations = Object.entries(CLASSES[name]).map(([key, value]) => [`volume-controllers/${key}`, value]);
  return wire.storageClass(name, { metadata: { annotations: Object.fromEntries(annotations) } });
};
/** One volume and claim for each class, under its name, and an NFS one. */
const VOLUMES = [
  ...Object.keys(CLASSES).map((name) => wire.volume(name, { claimRef: refTo(name), storageClassName: name })),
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

function attachmentOf(volume, detachError) {
  const spec = {
    attacher: volume.spec.csi.driver,
    nodeName: 'a',
    source: { persistentVolumeName: volume.metadata.name },
  };
  return projectAttachment({
    ...attachmentRef(volume, { metadata: { name: 'a' } }),
    spec,
    status: { attached: true, detachError },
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
    attachments: new Store(attached.map((volume) => attachmentOf(volume, detachError))),
    drivers: new Store([projectCsiDriver({ metadata: { name: VOLUME.spec.csi.driver }, spec: { attachRequired } })]),
    forceDetachAfterMs: 360_000,
    failsOver: true,
    downSince: () => NOW - DOWN_S * 1000,
    ...settings,
  };
}

const decide = (situation) => decideFailover(viewOf(situation), 'ns/db', NOW);
const EVICTED = { marked: DOWN_S, deleted: true };
const BRAKED = { settings: { brake: { engaged: { down: 3, total: 4 } } } };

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
  ['a marked pod under the brake', { marked: DOWN_S, ...BRAKED }, 'evict-pod'],
  ['a marked pod whose node has returned', { marked: DOWN_S, ready: true }, 'cancel-failover'],
  ['a mark from an earlier outage', { marked: 999, claims: ['slow'] }, 'cancel-failover'],
  ['a deleted pod whose volume is attached', EVICTED, 'FailoverDetaching'],
  ['one volume of two detached', { ...EVICTED, claims: ['quick', 'slow'], detached: ['quick'] }, 'FailoverDetaching'],
  ['every volume detached', { ...EVICTED, detached: ['quick'] }, 'remove-pod'],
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
  [{ attachRequired: false }, 'volume quick is not an attached CSI volume'],
  [{ detached: ['quick'] }, 'volume quick is not attached'],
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
