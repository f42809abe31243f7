import { outstandingWork } from './convergence.ts';
import { ACTIONS, declareSafe, fence, populate, revive } from './actions.ts';
import { aimAtClocks } from './aimed-faults.ts';
import { outlastDefaultTimeout } from './default-timeout.ts';
import { startHeartbeats } from './heartbeats.ts';
import { checkInvariants } from './invariants.ts';
import { keyOf, MemoryApi } from './memory-api.ts';
import { LEASE_NAMESPACE, nameOf, VA } from './objects.ts';
import { replacePods, stageFailover } from './owners.ts';
import { Replica } from './replica.ts';
import { growFileSystems } from './resizing.ts';
import { rngOf, Scheduler } from './scheduler.ts';
import { Terms } from './terms.ts';
import { World } from './world.ts';

export const READ_FAULTS = ['429', '500', 'request lost', 'slow reply'];
export const WRITE_FAULTS = [
  ...READ_FAULTS,
  '409',
  'refused',
  'reply lost',
  'applied, then 500',
  'applied late',
  'crash after write',
];

const FAULTS_MS = 45_000;
/** A pause or outage that is still running, a Lease, an unanswered write, a timeout and an overdue detach, one after another. */
const CONVERGE_WITHIN_MS = 150_000;
const QUIET_MS = 3000;
const MAX_STEPS = 200_000;

export function createSimulation(seed, print, { hasMachines = true } = {}) {
  const rng = rngOf(seed);
  const scheduler = new Scheduler();
  const some = (list) => list.filter(() => rng.chance(0.6));
  let started = 0;
  const leaderElect = rng.chance(0.4);
  const sim = {
    rng,
    // If the product drew its jitter from `rng`, one more retry would shift every choice of the scenario after it.
    productRng: rngOf(~seed),
    scheduler,
    api: new MemoryApi(() => scheduler.now()),
    settings: {
      leaderElect,
      // The resizer and the binder both write claims, so the check that only a Lease's holder writes would confuse them.
      resizer: !leaderElect && rng.chance(0.3),
      // Undefined is the default: no timeout was given.
      forceDetachAfterMs: rng.pick([10_000, 10_000, 10_000, 'disabled', undefined]),
      failsOver: rng.chance(0.35),
      brakeThreshold: rng.pick([0.55, 'off']),
      pageSize: rng.pick([2, 500, 500]),
      streamsLists: seed % 4 === 0,
      // With 0, a new leader treats this small cluster as it would a large one.
      quickToList: seed % 3 === 0 ? undefined : 0,
      sendsBookmarks: seed % 5 !== 0,
    },
    faults: {
      rate: rng.pick([0, 0.05, 0.15, 0.3]),
      ofReads: some(READ_FAULTS),
      ofWrites: some(WRITE_FAULTS),
      driverRate: rng.pick([0, 0.2, 0.5]),
      stuckDetach: rng.chance(0.5),
      aim: rng.pick([0, 0.1, 0.3]),
      unmountMs: rng.pick([0, 3000, 15_000]),
      backToDeadNode: seed % 2 ? 2 : 0,
    },
    actions: some(Object.entries(ACTIONS)).flatMap(([name, [weight, act]]) => Array(weight).fill({ name, act })),
    replicas: [],
    counts: {},
    failure: undefined,
    trace: print && ((text) => print(`${(scheduler.elapsed / 1000).toFixed(3).padStart(8)} ${text}`)),
    count: (what) => void (sim.counts[what] = (sim.counts[what] ?? 0) + 1),
    fail: (kind, message) => void (sim.failure ??= { kind, message, atMs: scheduler.elapsed }),
    later: (maxMs, act) => scheduler.after(rng.delay(maxMs), act),
    start: () => new Replica(sim, `replica-${++started}`),
    terms: new Terms(() => scheduler.now()),
    /** No process starts before this. */
    absentUntil: 0,
    /** By resource: until when every request for it gets a 403. */
    forbiddenUntil: {},
    hasWorkloads: true,
    replace(replica) {
      scheduler.after(100 + rng.delay(5000), () => {
        if (scheduler.elapsed < sim.absentUntil) sim.replace(replica);
        else sim.replicas[sim.replicas.indexOf(replica)] = sim.start();
      });
    },
  };
  if (!hasMachines) return sim;
  sim.world = new World(sim);
  replacePods(sim);
  return sim;
}

function describeChange({ version, plural, key, after, by }) {
  const { annotations, finalizers, deletionTimestamp } = after?.metadata ?? {};
  const state = after
    ? JSON.stringify({ annotations, finalizers, deletionTimestamp, ...after.spec, ...after.status })
    : 'is gone';
  return `  #${version} ${by?.identity ?? 'world'}: ${plural} ${key} ${state}`;
}

/** Runs until nothing is outstanding and nothing but the Leases is written any more. */
export async function converge(sim, run, outstanding = outstandingWork) {
  for (let waited = 0; !sim.failure; waited += QUIET_MS) {
    const seen = sim.api.changes.length;
    await run(QUIET_MS);
    const [first] = outstanding(sim);
    const busy = sim.api.changes.slice(seen).find(({ plural }) => plural !== 'leases');
    if (!first && !busy) return;
    if (waited > CONVERGE_WITHIN_MS) sim.fail('convergence', first ?? `${busy.plural} ${busy.key} keeps changing`);
  }
}

/** The operator deletes every pod, has the driver mended, and applies the remedy for whatever may wait for ever. */
function clearUp(sim) {
  const { api, world } = sim;
  sim.hasWorkloads = false;
  world.undetachable.clear();
  for (const pod of api.list('pods')) api.delete('pods', keyOf(pod), { gracePeriodSeconds: 0 });
  for (const name of api.list('nodes').map(nameOf))
    if (world.machines.get(name).alive) revive(sim, name);
    else fence(sim, name);
  for (const attachment of api.list(VA))
    if (!api.get('nodes', attachment.spec.nodeName)) declareSafe(sim, nameOf(attachment));
}

/** Starts the replicas, and returns the function that lets time pass. */
export function begin(sim, seed, print) {
  const { api, scheduler, settings, faults } = sim;
  if (print) {
    print(JSON.stringify({ seed, settings, faults }));
    for (const change of api.changes) sim.trace(describeChange(change));
    api.onChange((change) => sim.trace(describeChange(change)));
  }
  sim.replicas = settings.leaderElect ? [sim.start(), sim.start()] : [sim.start()];
  return (durationMs) =>
    scheduler.run(durationMs, () => {
      if (scheduler.steps > MAX_STEPS) sim.fail('convergence', 'the controllers spin');
      return sim.failure;
    });
}

export async function injectFaults(sim, run) {
  const { rng, scheduler, faults } = sim;
  await run(rng.delay(5000));
  while (scheduler.elapsed < FAULTS_MS && !sim.failure) {
    const { name, act } = rng.pick(sim.actions);
    sim.trace?.(`* ${name}`);
    sim.count(name);
    act(sim);
    await run(rng.chance(0.3) ? rng.delay(200) : rng.between(200, 3500));
  }

  sim.trace?.('* the faults end');
  Object.assign(faults, { rate: 0, driverRate: 0, stuckDetach: false, aim: 0 });
}

/** One run, which the seed determines wholly: faults, then calm with nobody helping, then the removal of every pod. */
export async function simulate(seed, print = undefined) {
  const sim = createSimulation(seed, print);
  const { api, rng, scheduler, settings } = sim;
  checkInvariants(sim);
  if (settings.resizer) growFileSystems(sim);
  api.onChange(({ plural, before, after }) => {
    if (
      plural === 'leases' &&
      after.metadata.namespace === LEASE_NAMESPACE &&
      after.spec.holderIdentity &&
      before &&
      before.spec.holderIdentity !== after.spec.holderIdentity
    )
      sim.count('leader change');
  });
  aimAtClocks(sim);
  populate(sim);
  startHeartbeats(sim);
  sim.populatedAt = api.version;
  const run = begin(sim, seed, print);
  if (settings.failsOver) scheduler.after(rng.between(0, FAULTS_MS - 5000), () => stageFailover(sim));

  await injectFaults(sim, run);
  if (settings.forceDetachAfterMs === undefined) await outlastDefaultTimeout(sim, run);
  await converge(sim, run);
  if (!sim.failure) clearUp(sim);
  await converge(sim, run);
  return { seed, failure: sim.failure, counts: sim.counts, steps: scheduler.steps };
}

export const describeFailure = ({ seed, flag = '', failure: { kind, message, atMs } }) =>
  `seed ${seed}, ${kind} at ${atMs / 1000} s: ${message}. Replay: npm run simulate -- ${flag}--seed ${seed}`;
