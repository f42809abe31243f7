import { addBoundPair, addPod, BACKENDS, claimNamesOf, revive } from './actions.ts';
import { fallSick } from './heartbeats.ts';
import * as o from './objects.ts';

/**
 * The change after which an owner makes the successor of a pod that failover takes. A Job waits for the phase Failed,
 * as it does under a pod failure policy.
 */
const IS_REPLACED = {
  StatefulSet: ({ after }) => !after,
  ReplicaSet: o.isDeletion,
  Job: ({ before, after }) => o.hasFailed(after) && !o.hasFailed(before),
};

/** Few of the pods that the faults leave about could fail over. This one starts on a disk of its own, and then loses its node. */
export function stageFailover(sim) {
  const { rng, scheduler, world } = sim;
  const [nodeName, other] = rng.chance(0.5) ? 'ab' : 'ba';
  const disk = world.addDisk({ className: 'quick', on: rng.pick(['cloud', 'cloud', ...BACKENDS]) });
  disk.pristine = true;
  addBoundPair(sim, disk.id, disk);
  revive(sim, nodeName);
  addPod(sim, [disk.id], nodeName, undefined, rng.pick(o.REPLACING_OWNERS));
  scheduler.after(rng.between(2000, 5000), () => {
    revive(sim, other);
    if (rng.chance(0.2) && o.isReady(sim.api.get('nodes', nodeName))) fallSick(sim, nodeName);
    else world.setAlive(nodeName, false);
  });
}

/** Pods that the scenario deletes are replaced by its own actions. These are the ones that the controllers delete. */
export function replacePods(sim) {
  const { api, rng, faults, world } = sim;
  api.onChange((change) => {
    const { plural, before: pod, by } = change;
    if (plural !== 'pods' || !by || !IS_REPLACED[o.ownerOf(pod)]?.(change)) return;
    sim.later(2000, () => {
      const ready = [...world.machines.keys()].filter((name) => o.isReady(api.get('nodes', name)));
      // A pod that tolerates every taint can land on the dead node again, and again.
      const nodeName = faults.backToDeadNode-- > 0 ? pod.spec.nodeName : rng.pick(ready);
      if (!sim.hasWorkloads || !nodeName) return;
      sim.count(nodeName === pod.spec.nodeName ? 'replaced on the same node' : 'replaced elsewhere');
      const name = o.ownerOf(pod) === 'StatefulSet' ? o.nameOf(pod) : undefined;
      addPod(sim, claimNamesOf(pod), nodeName, name, o.ownerOf(pod));
    });
  });
}
