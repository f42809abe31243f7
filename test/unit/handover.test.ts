import { expect, test } from '@jest/globals';
import { addBoundPair } from '../simulation/actions.ts';
import * as o from '../simulation/objects.ts';
import { PV, PVC, VA } from '../simulation/objects.ts';
import { leaderOf, mounted } from '../simulation/scripted.ts';

const LEASE = `${o.LEASE_NAMESPACE}/volume-controllers-attach-detach`;
const HANDOVER = 'volume-controllers/handover';

/** Two replicas on a cluster that counts as large. `lists` gathers the resources that are listed whole from now on. */
async function elected(settings = {}) {
  const it = await mounted({ leaderElect: true, quickToList: 0, sendsBookmarks: true, ...settings });
  const lists = [];
  it.sim.script = ({ method, plural, key, query }) => {
    if (method === 'GET' && !key && query.limit !== '1' && !query.fieldSelector && plural !== 'leases')
      lists.push(plural);
  };
  const leader = leaderOf(it.sim, 'attach-detach');
  const standby = it.sim.replicas.find((replica) => replica !== leader);
  it.sim.replace = () => undefined;
  return { ...it, lists, leader, standby, isActing: () => standby.knowledge.leadingSince < Infinity };
}

test.each([true, false])(
  'a released Lease passes on with no list and no wait (bookmarks: %s)',
  async (sendsBookmarks) => {
    const it = await elected({ sendsBookmarks });
    // Both have listed at one version, as the leader's lists must not be newer than all that the standby has seen.
    it.standby.network.disconnect(100);
    await it.run(3000);
    it.lists.length = 0;
    it.leader.stop();
    await it.run(500);
    expect([it.isActing(), it.lists]).toEqual([true, []]);
    expect(it.api.get('leases', LEASE).metadata.annotations).not.toHaveProperty([HANDOVER]);
  },
);

test.each([
  [true, false],
  [false, true],
])('after a crash, where quiet watches get bookmarks: %s, the successor lists: %s', async (sendsBookmarks, lists) => {
  const it = await elected({ sendsBookmarks });
  it.leader.crash();
  await it.run(22_000);
  expect([it.isActing(), it.lists.includes('pods')]).toEqual([true, lists]);
});

test('a small cluster is listed again, which is quicker than a bookmark', async () => {
  const it = await elected({ quickToList: undefined });
  it.leader.crash();
  await it.run(16_000);
  expect([it.isActing(), it.lists.includes('pods')]).toEqual([true, true]);
});

test('a process that finds its Leases free lists each resource once', async () => {
  const it = await elected({ quickToList: undefined });
  it.standby.stop();
  await it.run(1000);
  it.leader.stop();
  await it.run(1000);
  it.lists.length = 0;
  const next = it.sim.start();
  await it.run(1000);
  expect(next.knowledge.leadingSince).toBeLessThan(Infinity);
  expect(it.lists.sort()).toEqual(['csidrivers', 'nodes', PVC, PV, 'pods', 'storageclasses', VA]);
});

test('what arrived while nobody led is done before the rest of the cluster is looked at', async () => {
  const it = await elected();
  const disks = Array.from({ length: 200 }, () => it.sim.world.addDisk({ className: 'quick' }));
  for (const disk of disks) addBoundPair(it.sim, disk.id, disk);
  await it.run(3000);
  it.leader.crash();
  for (const disk of disks) it.api.create('pods', o.podObject(disk.id, 'a', [disk.id]));
  const attached = [];
  it.sim.script = ({ method, plural, body }) => void (method === 'POST' && plural === VA && attached.push(body));
  await it.run(22_000);
  const newest = o.attachmentNameOf(disks.at(-1), 'a');
  expect(attached.slice(0, 100).map(({ metadata }) => metadata.name)).toContain(newest);
});

/** The leader attaches the disk to node b, where it stays, unseen by the standby. A pod on node a then wants it. */
async function attachedUnseen(it, { stallsLeader = false } = {}) {
  it.removePod();
  await it.run(10_000);
  for (const { network } of stallsLeader ? [it.leader, it.standby] : [it.standby]) network.stall(VA, 60_000);
  it.sim.world.undetachable.add('b');
  it.api.create('pods', o.podObject('first', 'b', [it.disk.id]));
  await it.run(2000);
}

async function expectNoSecondAttachment(it) {
  it.api.delete('pods', `${o.NAMESPACE}/first`, { gracePeriodSeconds: 0 });
  it.api.create('pods', o.podObject('second', 'a', [it.disk.id]));
  await it.run(25_000);
  expect([it.isActing(), Boolean(it.attachmentOn('a')), Boolean(it.attachmentOn('b'))]).toEqual([true, false, true]);
}

test.each(['stop', 'crash'])('a successor whose watch is late knows of the last attach before a %s', async (end) => {
  const it = await elected();
  await attachedUnseen(it);
  it.leader[end]();
  await expectNoSecondAttachment(it);
});

test('the versions on a Lease do not count once another program has held it', async () => {
  const it = await elected();
  const [{ last: pod }] = it.api.history('pods', `${o.NAMESPACE}/db`);
  const stale = JSON.stringify({ renewTime: 'an earlier release', versions: { [VA]: pod.metadata.resourceVersion } });
  await attachedUnseen(it);
  it.leader.crash();
  await it.run(100);
  it.api.patch('leases', LEASE, { metadata: { annotations: { [HANDOVER]: stale } }, spec: { holderIdentity: '' } });
  await expectNoSecondAttachment(it);
});

test('a leader leaves no version for a resource in which a write of its own got no answer', async () => {
  const it = await elected();
  const binder = leaderOf(it.sim, 'pv-binder');
  it.sim.script = ({ method, plural }) => (method === 'PATCH' && plural === PV ? 'reply lost' : undefined);
  const disk = it.sim.world.addDisk({ className: 'pool' });
  it.api.create(PV, o.volumeObject(disk.id, disk));
  await it.run(1000);
  binder.stop();
  await it.run(1000);
  const history = it.api.history('leases', `${o.LEASE_NAMESPACE}/volume-controllers-pv-binder`);
  const { metadata } = history.findLast(({ last }) => !last.spec.holderIdentity).last;
  expect(Object.keys(JSON.parse(metadata.annotations[HANDOVER]).versions).sort()).toEqual([
    PVC,
    'pods',
    'storageclasses',
  ]);
});
