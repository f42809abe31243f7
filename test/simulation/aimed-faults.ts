import { addPod, revive, setPolicy } from './actions.ts';
import { keyOf } from './memory-api.ts';
import * as o from './objects.ts';
import { VA } from './objects.ts';
import { timeoutFor } from './storage.ts';

// Faults at random times rarely fall within the few milliseconds in which a guard matters. These are aimed there.

const NEAR_MS = 300;

const returns = (sim, { disk, nodeName }) => sim.world.disks.has(disk?.name) && addPod(sim, [disk.id], nodeName);

function leaves({ api, world }, { nodeName }) {
  for (const pod of world.podsOn(nodeName)) api.delete('pods', keyOf(pod), { gracePeriodSeconds: 0 });
}

/** Each makes the step that is about to be taken a wrong one, and names the watch that would show it. */
const UPSETS = [
  ['nodes', (sim, { nodeName }) => revive(sim, nodeName)],
  ['pods', returns],
  ['storageclasses', (sim, { disk }) => disk && setPolicy(sim, disk.className, 'never')],
  [
    'nodes',
    (sim, { nodeName }) => {
      revive(sim, nodeName);
      sim.later(20, () => sim.world.setAlive(nodeName, false));
    },
  ],
  [
    'pods',
    (sim, target) => {
      returns(sim, target);
      leaves(sim, target);
    },
  ],
  [
    'pods',
    (sim, target) => {
      leaves(sim, target);
      returns(sim, { ...target, nodeName: undefined });
    },
  ],
];

function upset(sim, target, replicas) {
  const { rng } = sim;
  const [plural, act] = rng.pick(UPSETS);
  if (rng.chance(0.6)) for (const { network } of replicas) network.stall(plural, rng.between(500, 8000));
  act(sim, target);
}

function targetOf({ api, world, rng }, { method, plural, key, body }) {
  if (plural === VA) {
    const attachment = method === 'POST' ? body : method === 'DELETE' && api.get(VA, key);
    return attachment && { disk: world.diskOfAttachment(attachment), nodeName: attachment.spec.nodeName };
  }
  if (plural === 'nodes' && method === 'PATCH') {
    const names = [...o.listed(body), ...o.listed(api.get('nodes', key))];
    return { disk: world.disks.get(rng.pick(names)), nodeName: key };
  }
  const pod = plural === 'pods' && method !== 'GET' && api.get('pods', key);
  return pod && { disk: world.diskOfClaim(o.claimKeysOf(pod)[0]), nodeName: pod.spec.nodeName };
}

/** Called as a request leaves. Something goes wrong around a write that moves a disk or a pod; it may return the write's own fault. */
export function aimAtWrite(sim, replica, call) {
  const { api, rng, scheduler, faults } = sim;
  const target = faults.aim && targetOf(sim, call);
  if (!target || !rng.chance(faults.aim)) return undefined;
  sim.count('aimed at a write');
  const soon = (act) => scheduler.after(rng.between(0, NEAR_MS), act);
  soon(() => upset(sim, target, [replica]));
  if (rng.chance(0.15)) soon(() => replica.stop());
  else if (rng.chance(0.1)) soon(() => replica.pause(rng.between(1000, 25_000)));
  // Someone else makes the very attachment that our unanswered create is about to make.
  if (
    call.method === 'POST' &&
    rng.chance(0.2) &&
    !api.list(VA).some((each) => sim.world.diskOfAttachment(each) === target.disk)
  )
    api.create(VA, { ...call.body, metadata: { name: o.nameOf(call.body) } });
  return rng.pick([undefined, 'applied late', 'applied late', '429', 'reply lost']);
}

/** Something goes wrong just before a force-detach timeout or a failover's delay ends, or as a detach becomes overdue. */
export function aimAtClocks(sim) {
  const { api, rng, scheduler, world, faults } = sim;
  function aim(afterMs, target) {
    if (afterMs === Infinity || !rng.chance(faults.aim * 2)) return;
    scheduler.after(afterMs - rng.between(0, 2000), () => {
      if (!faults.aim) return;
      sim.count('aimed at a clock');
      upset(sim, target, sim.replicas);
    });
  }
  api.onChange(({ plural, key, before, after }) => {
    if (plural !== VA && plural !== 'nodes') return;
    const recordsIn = (object) => (plural === VA ? [o.recordOf(object) ?? []].flat() : o.recordsOf(object));
    const nodeName = plural === VA ? after?.spec.nodeName : key;
    for (const { volume, strandedSince, forceDetachAfter } of recordsIn(after)) {
      if (!strandedSince || recordsIn(before).some((each) => each.strandedSince === strandedSince)) continue;
      const disk = world.disks.get(volume);
      aim(timeoutFor(sim, forceDetachAfter, { disk }), { disk, nodeName });
    }
    if (plural === 'nodes' && o.isReady(before) && !o.isReady(after) && sim.settings.failsOver)
      aim(4000, { disk: world.disks.get(rng.pick(o.listed(before))), nodeName });
    if (plural === VA && before && after && o.isDeleting(after) && !o.isDeleting(before))
      aim(31_000, { disk: world.diskOfAttachment(after), nodeName });
  });
}
