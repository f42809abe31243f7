// The simulation's cluster with no fault but those that a test scripts.
import { expect } from '@jest/globals';
import { addBoundPair, setPolicy } from './actions.ts';
import * as o from './objects.ts';
import { VA } from './objects.ts';
import { rngFrom } from './scheduler.ts';
import { createSimulation } from './simulate.ts';

export const TIMEOUT_MS = 6000;
export const POD = `${o.NAMESPACE}/db`;

const SETTINGS = {
  ...{ leaderElect: false, resizer: false, failsOver: false, forceDetachAfterMs: 10_000, brakeThreshold: 0.55 },
  ...{ pageSize: 500, streamsLists: false, quickToList: 0, sendsBookmarks: true },
};

/** One disk, mounted by a StatefulSet's pod on node a. */
export async function mounted(settings = {}, kindOfDisk = {}) {
  const sim = createSimulation(1);
  const { api, world, scheduler } = sim;
  // Every latency is a constant, so that a case plays alike whatever else the scenario or the controllers draw.
  Object.assign(
    sim.rng,
    rngFrom(() => 0.5),
  );
  Object.assign(sim.settings, SETTINGS, settings);
  Object.assign(sim.faults, { rate: 0, driverRate: 0, stuckDetach: false, aim: 0, unmountMs: 0, backToDeadNode: 0 });
  for (const name of 'ab') world.setAlive(name, true);
  setPolicy(sim, 'quick', `${TIMEOUT_MS / 1000}s`);
  const disk = world.addDisk({ className: 'quick', ...kindOfDisk });
  addBoundPair(sim, disk.id, disk);
  api.create('pods', o.podObject('db', 'a', [disk.id], 'StatefulSet'));
  sim.replicas = settings.leaderElect ? [sim.start(), sim.start()] : [sim.start()];
  const run = (ms) => scheduler.run(ms, () => false);
  await run(15_000);
  expect(world.canWrite(disk, 'a')).toBe(true);
  const setStatus = (status) => api.patch('nodes', 'a', { status }, 'status');
  return {
    sim,
    api,
    disk,
    run,
    setStatus,
    stall: (plural) => sim.replicas.forEach(({ network }) => network.stall(plural, 60_000)),
    /** Kills the process, and starts another once `meanwhile` is done. */
    async restart(meanwhile = () => undefined) {
      sim.replace = () => undefined;
      sim.replicas[0].crash();
      await meanwhile();
      sim.replicas = [sim.start()];
    },
    attachmentOn: (name) => api.get(VA, o.attachmentNameOf(disk, name)),
    removePod: () => api.delete('pods', POD, { gracePeriodSeconds: 0 }),
    /** The Node is Ready again, and its kubelet has yet to unmount anything. */
    turnReady: () => setStatus({ conditions: [{ type: 'Ready', status: 'True' }] }),
  };
}

export const leaderOf = ({ api, replicas }, controller) => {
  const { holderIdentity } = api.get('leases', `${o.LEASE_NAMESPACE}/volume-controllers-${controller}`).spec;
  return replicas.find(({ identity }) => identity === holderIdentity);
};
