import { describe, expect, test } from '@jest/globals';
import { addBoundPair, declareSafe, fence, revive, setPolicy } from '../simulation/actions.ts';
import * as o from '../simulation/objects.ts';
import { PV, PVC, VA } from '../simulation/objects.ts';
import { mounted, POD, TIMEOUT_MS } from '../simulation/scripted.ts';
import { FAILOVER_MS } from '../simulation/world.ts';

// Hazards that the simulation meets once in thousands of seeds. A seed plays differently after any change to the
// controllers, so each is scripted here. test/simulation/guards.ts names the code without which each fails.

const ISCSI = { type: 'iscsi' };
const CLAIM = `${o.NAMESPACE}/d0`;
const wasMarked = ({ api }, key = POD) => api.history('pods', key).some(({ last }) => o.isMarked(last));

/** The pod's claim is force-removed, and made again for a new CSI disk. The pod keeps the old disk mounted. */
function replaceClaim({ sim, api }) {
  const disk = sim.world.addDisk({ className: 'quick', on: 'cloud' });
  api.delete(PVC, CLAIM);
  api.delete(PV, 'd0');
  addBoundPair(sim, 'd0', disk, disk.id);
  return disk;
}

describe('a pod whose claim was made again for another disk', () => {
  test('does not fail over while a record shows that it has the earlier one', async () => {
    const it = await mounted({ failsOver: true });
    // With no time of scheduling, only the record shows that the claim is not the first.
    it.api.patch('pods', POD, { status: { conditions: null } }, 'status');
    const disk = replaceClaim(it);
    await it.run(5000);
    it.sim.world.setAlive('a', false);
    await it.run(60_000);
    expect([it.sim.world.canWrite(it.disk, 'a'), wasMarked(it)]).toEqual([true, false]);
    expect(o.isAttached(it.api.get(VA, o.attachmentNameOf(disk, 'a')))).toBe(true);
  });

  test('does not fail over if that record went with its Node', async () => {
    const it = await mounted({ failsOver: true }, ISCSI);
    const disk = replaceClaim(it);
    await it.run(5000);
    it.sim.world.setAlive('a', false);
    it.api.delete('nodes', 'a');
    await it.run(60_000);
    expect([it.sim.world.canWrite(it.disk, 'a'), wasMarked(it)]).toEqual([true, false]);
    expect(o.isAttached(it.api.get(VA, o.attachmentNameOf(disk, 'a')))).toBe(true);
  });

  test('does not fail over if it is deleted, and the new disk was never attached', async () => {
    const it = await mounted({ failsOver: true }, ISCSI);
    it.sim.world.setAlive('a', false);
    it.api.delete('nodes', 'a');
    it.api.delete('pods', POD);
    replaceClaim(it);
    await it.run(60_000);
    expect([it.sim.world.canWrite(it.disk, 'a'), wasMarked(it)]).toEqual([true, false]);
  });

  test('holds the earlier disk although no record names it', async () => {
    const it = await mounted();
    await it.restart(async () => {
      it.api.create('pods', o.podObject('unrecorded', 'a', [it.disk.id]));
      await it.run(5000);
      it.removePod();
      it.sim.world.setAlive('a', false);
      replaceClaim(it);
    });
    await it.run(60_000);
    expect(o.isAttached(it.attachmentOn('a'))).toBe(true);
  });
});

test('no failover starts if the node returns unseen while another live read is slow', async () => {
  const it = await mounted({ failsOver: true });
  let isSlow = false;
  it.sim.faults.delayMs = 2000;
  it.sim.script = ({ method, plural, key }) => {
    if (method !== 'GET' || plural !== 'storageclasses' || !key || isSlow) return undefined;
    isSlow = true;
    it.stall('nodes');
    it.sim.scheduler.after(1000, it.turnReady);
    return 'slow reply';
  };
  it.sim.world.setAlive('a', false);
  await it.run(55_000);
  expect([isSlow, wasMarked(it)]).toEqual([true, false]);
});

test('a pod fails over once the neighbour that held it back is deleted', async () => {
  const it = await mounted({ failsOver: true });
  const { api, sim, run } = it;
  const taken = sim.world.addDisk({ className: 'quick' });
  addBoundPair(sim, taken.id, taken);
  api.create('pods', o.podObject('owner', 'b', [taken.id]));
  await run(5000);
  api.create('pods', o.podObject('neighbour', 'a', [it.disk.id, taken.id], 'StatefulSet'));
  sim.world.setAlive('a', false);
  await run(60_000);
  expect(wasMarked(it)).toBe(false);
  api.delete('pods', `${o.NAMESPACE}/neighbour`);
  await run(60_000);
  expect(wasMarked(it)).toBe(true);
});

test('of two dead nodes that report an iSCSI disk, the one that has its record keeps it', async () => {
  const it = await mounted({}, ISCSI);
  const { api, sim, disk, run } = it;
  api.create('pods', o.podObject('older', 'b', [disk.id]));
  await run(5000);
  await it.restart(() => {
    for (const name of 'ab') sim.world.setAlive(name, false);
    it.removePod();
    api.create('pods', o.podObject('younger', 'a', [disk.id]));
    it.setStatus({ volumesAttached: null });
  });
  await run(30_000);
  expect(['a', 'b'].map((name) => o.listed(api.get('nodes', name)))).toEqual([[disk.name], []]);
});

test('a node that waits to list a disk again lets go when the last user of its lost claim leaves', async () => {
  const it = await mounted({}, ISCSI);
  const { api, sim, disk, run } = it;
  // Both kubelets hang, so no change of a Node will prompt another decision.
  for (const machine of sim.world.machines.values()) machine.alive = false;
  api.delete(PVC, CLAIM);
  api.delete(PV, disk.id);
  api.patch('nodes', 'b', { status: { volumesInUse: [disk.name] } }, 'status');
  await run(1000);
  it.setStatus({ volumesAttached: null, volumesInUse: null });
  await run(5000);
  expect(o.recordsOf(api.get('nodes', 'a'))).toHaveLength(1);
  it.removePod();
  await run(1000);
  expect(o.recordsOf(api.get('nodes', 'a'))).toEqual([]);
});

test("someone else's attachment that fails to detach from a Node that no leader saw does not block for good", async () => {
  const it = await mounted();
  const { api, sim, disk, run } = it;
  it.removePod();
  await run(10_000);
  await it.restart(async () => {
    sim.world.undetachable.add('a');
    api.create(VA, o.attachmentObject(`foreign-${disk.id}`, disk, disk.id, 'a'));
    await run(5000);
    api.delete(VA, `foreign-${disk.id}`);
    sim.world.setAlive('a', false);
    api.delete('nodes', 'a');
    api.create('pods', o.podObject('next', 'b', [disk.id]));
  });
  await run(60_000);
  expect(o.isAttached(it.attachmentOn('b'))).toBe(true);
});

test('a forced delete that lands after its node has recovered fails', async () => {
  const it = await mounted();
  let isLate = false;
  it.sim.faults.delayMs = 5000;
  it.sim.script = ({ method }) => {
    if (method !== 'DELETE' || isLate) return undefined;
    isLate = true;
    // The kubelet is back, and has yet to unmount the disk.
    it.turnReady();
    return 'applied late';
  };
  it.sim.world.setAlive('a', false);
  it.removePod();
  await it.run(TIMEOUT_MS + 15_000);
  expect([isLate, o.isAttached(it.attachmentOn('a'))]).toEqual([true, true]);
});

test('a claim is not called Lost if its volume is restored while a refused write waits to be sent again', async () => {
  const { sim, api, run, disk, stall } = await mounted();
  const { spec } = api.get(PV, disk.id);
  let refused = false;
  sim.script = ({ method, plural }) => {
    if (method !== 'PATCH' || plural !== PVC || refused) return undefined;
    refused = true;
    stall(PV);
    api.create(PV, { metadata: { name: disk.id }, spec });
    return '429';
  };
  api.delete(PV, disk.id);
  await run(10_000);
  const phases = api.history(PVC, CLAIM).map(({ last }) => last.status.phase);
  expect([refused, phases.includes('Lost')]).toEqual([true, false]);
});

test.each([
  ['unknown disk', true],
  ['no finalizer', false],
  ['ceph', false],
])('on storage "%s", a pod fails over: %s', async (on, failsOver) => {
  const it = await mounted({ failsOver: true }, { on });
  it.sim.world.setAlive('a', false);
  await it.run(60_000);
  expect(wasMarked(it)).toBe(failsOver);
});

test('no failover starts until some node is Ready', async () => {
  const it = await mounted({ failsOver: true });
  for (const name of 'ab') it.sim.world.setAlive(name, false);
  await it.run(60_000);
  expect(wasMarked(it)).toBe(false);
  it.sim.world.setAlive('b', true);
  await it.run(FAILOVER_MS + 1000);
  expect(wasMarked(it)).toBe(true);
});

describe("a new leader, whose objects may be a snapshot's, watches for a while itself before it detaches", () => {
  test('at the end of a timeout', async () => {
    const it = await mounted();
    it.sim.world.setAlive('a', false);
    it.removePod();
    await it.run(TIMEOUT_MS - 200);
    await it.restart();
    await it.run(TIMEOUT_MS / 2);
    expect(o.isAttached(it.attachmentOn('a'))).toBe(true);
    await it.run(1000);
    expect(o.isAttached(it.attachmentOn('a'))).toBe(false);
  });

  test('for a failover that has deleted its pod', async () => {
    const it = await mounted({ failsOver: true });
    it.sim.replace = () => undefined;
    it.sim.script = ({ method, plural }) =>
      method === 'DELETE' && plural === 'pods' ? 'crash after write' : undefined;
    it.sim.world.setAlive('a', false);
    await it.run(FAILOVER_MS + 1000);
    expect(o.isDeleting(it.api.get('pods', POD))).toBe(true);
    it.sim.script = undefined;
    await it.restart();
    await it.run(FAILOVER_MS / 2);
    expect(o.isAttached(it.attachmentOn('a'))).toBe(true);
    await it.run(1000);
    expect(o.isAttached(it.attachmentOn('a'))).toBe(false);
  });
});

test('a safe-to-detach that the watch shows only in the next outage forces nothing', async () => {
  const it = await mounted();
  const { sim, run } = it;
  setPolicy(sim, 'quick', 'never');
  sim.world.setAlive('a', false);
  await run(1000);
  sim.replicas[0].network.stall(VA, 10_000);
  declareSafe(sim, o.nameOf(it.attachmentOn('a')));
  await run(2000);
  sim.world.setAlive('a', true);
  await run(2000);
  sim.world.setAlive('a', false);
  await run(10_000);
  it.removePod();
  await run(30_000);
  expect([o.isAttached(it.attachmentOn('a')), sim.world.canWrite(it.disk, 'a')]).toEqual([true, true]);
});

describe('the record of a Node that was fenced and deleted', () => {
  async function fencedAndDeleted() {
    const it = await mounted({}, { on: 'ceph' });
    setPolicy(it.sim, 'quick', 'never');
    fence(it.sim, 'a');
    it.api.delete('nodes', 'a');
    await it.run(1000);
    return it;
  }

  test('does not speak for one of that name that got the disk while none of ours led', async () => {
    const it = await fencedAndDeleted();
    const { api, sim, run, disk } = it;
    await it.restart(async () => {
      revive(sim, 'a');
      it.removePod();
      api.create('pods', o.podObject('db', 'a', [disk.id]));
      it.setStatus({ volumesAttached: [{ name: disk.name, devicePath: '' }] });
      await run(3000);
      sim.world.setAlive('a', false);
      api.delete('nodes', 'a');
      it.removePod();
    });
    await run(10_000);
    expect([sim.world.canWrite(disk, 'a'), o.isDeleting(it.attachmentOn('a'))]).toEqual([true, false]);
  });

  test('lets the next leader attach past a detach that fails', async () => {
    const it = await fencedAndDeleted();
    it.sim.world.undetachable.add('a');
    it.removePod();
    await it.run(5000);
    await it.restart(() => it.api.create('pods', o.podObject('next', 'b', [it.disk.id])));
    await it.run(40_000);
    expect([o.isDeleting(it.attachmentOn('a')), o.isAttached(it.attachmentOn('b'))]).toEqual([true, true]);
  });
});
