import { addBoundPair, addPod, BACKENDS, revive, stopControllers } from './actions.ts';
import * as o from './objects.ts';
import { DEFAULT_TIMEOUT_MS, DRIVER } from './storage.ts';

/** Time for the last faults to pass, and for a pod to start. */
const START_MS = 40_000;
const MAX_ABSENCE_MS = 60_000;

/**
 * The default timeout is far longer than the faults last, and few disks come through them with no policy and no tampering.
 * So a run under default settings goes on: a node falls silent with a new disk mounted, its pod is force-deleted, the
 * successor lands elsewhere, and the timeout is waited out, for that disk and for all that the faults left stranded.
 */
export async function outlastDefaultTimeout(sim, run) {
  const { api, rng, world } = sim;
  const [from, to] = rng.chance(0.5) ? 'ab' : 'ba';
  api.create('storageclasses', { metadata: { name: 'standard' }, provisioner: DRIVER });
  const disk = world.addDisk({ className: 'standard', on: rng.pick([...BACKENDS, 'iscsi', 'iscsi', 'iscsi']) });
  disk.pristine = true;
  addBoundPair(sim, disk.id, disk);
  for (const name of [from, to]) revive(sim, name);
  addPod(sim, [disk.id], from, 'first');
  await run(START_MS);

  world.setAlive(from, false);
  if (rng.chance(0.3) && api.get('nodes', from)) api.delete('nodes', from);
  const key = `${o.NAMESPACE}/first`;
  if (api.get('pods', key)) api.delete('pods', key, { gracePeriodSeconds: 0 });
  addPod(sim, [disk.id], to);
  if (rng.chance(0.4)) {
    await run(rng.between(0, DEFAULT_TIMEOUT_MS));
    stopControllers(sim, rng.between(0, MAX_ABSENCE_MS));
    await run(MAX_ABSENCE_MS);
  }
  await run(DEFAULT_TIMEOUT_MS);
  sim.count('default timeout waited out');
}
