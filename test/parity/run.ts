import { range, sleep } from '../support/wait.ts';
import { perform } from './actions.ts';
import { divergenceOf, toleranceOf } from './differences.ts';
import { startSide } from './side.ts';
import { compare, isThrottled, readMetrics, RESYNC, snapshot } from './snapshot.ts';

/** Upstream's slowest timer that a sequence waits for is the sweep for deleted pods, once a minute. */
const PATIENCE_MS = 75_000;
/** Upstream looks at a new or deleted attachment after half a second, and a failed operation backs off as long. */
const DIVERGENCE_PATIENCE_MS = 4000;
/** The first look at a difference may only have come too soon, and a resync can itself meet a conflict. */
const RESYNC_ROUNDS = [1, 3, 8, 20];

/** Lets callers share one run of `work`, provided that it starts after they asked. */
function shared(work) {
  let last = Promise.resolve();
  let next;
  return () => (next ??= last = last.then(() => sleep(500)).then(() => ((next = undefined), work())));
}

const objectsOf = (side, id) => [...side.stateOf(id).objects.values()];

function factsOf([theirs, ours], { history = [], step = [] } = {}) {
  const byKind = (objects) => (kind) => objects.filter((object) => object.kind === kind);
  const ever = [...new Set([...history.flat(), ...theirs])];
  return { theirs: byKind(theirs), ours: byKind(ours), before: byKind(history.at(-1) ?? []), ever: byKind(ever), step };
}

/** Starts both sides. `run` plays one sequence on both, and any number of runs may overlap. */
export async function startComparison({ patienceMs = PATIENCE_MS } = {}) {
  const started = await Promise.allSettled(['upstream', 'ours'].map(startSide));
  const sides = started.flatMap(({ value }) => value ?? []);
  const both = (work) => Promise.all(sides.map(work));
  const stop = () => both((side) => side.stop());
  if (sides.length < 2) await stop().then(() => Promise.reject(started.find(({ reason }) => reason).reason));
  const [upstream] = sides;
  const scrape = shared(() => both(async (side) => readMetrics(await side.controllers.metrics())));
  let [runs, resyncs] = [0, 0];
  const turns = {};

  const quiet = (id) =>
    both(async (side) => {
      for (let seen; seen !== side.stateOf(id).changes; await side.pulse.beat()) seen = side.stateOf(id).changes;
    });

  /** Stands in for upstream's periodic passes and for kubelets' heartbeats, by touching objects. Ours gets no such help. */
  async function resync(id, everything) {
    // Upstream throws away a scrub whose volume was touched meanwhile, so one that may be starting is left alone too.
    const isScrubbed = ({ metadata }) =>
      upstream.find({ kind: 'Pod', metadata: { name: `recycler-for-${metadata.name}` } });
    const isWaiting = ({ spec, status }) =>
      !['Bound', 'Available'].includes(status.phase) && !(spec.nfs ?? spec.hostPath);
    const due = ['PersistentVolume', 'PersistentVolumeClaim', ...(everything ? ['Pod', 'Node'] : [])]
      .flatMap((kind) => upstream.all(id, kind))
      .filter((object) => !isScrubbed(object) && (everything || isWaiting(object)));
    for (const object of due)
      await upstream.api.patch(object, { metadata: { annotations: { [RESYNC]: `${++resyncs}` } } }).catch((error) => {
        if (error.status !== 404) throw error;
      });
    if (due.length) await quiet(id);
  }

  /** Resolves as soon as the sides agree, or when they have stood still for long enough to be sure that they do not. */
  async function settle(id, context, read) {
    let [since, seen] = [0, undefined];
    for (let round = 0; ; round++) {
      const [theirs, ours] = await read();
      const facts = factsOf(
        sides.map((side) => objectsOf(side, id)),
        context,
      );
      const differences = compare(theirs, ours).filter((difference) => {
        if (difference.ours && isThrottled(upstream, id, difference.path)) return false;
        const tolerance = toleranceOf(difference, facts);
        if (tolerance) context.met.add(tolerance);
        return !tolerance;
      });
      if (differences.length === 0 && !context.mustPart) return undefined;
      if (seen !== JSON.stringify(differences)) [seen, since] = [JSON.stringify(differences), performance.now()];
      const divergence = differences.length ? divergenceOf(facts, differences) : undefined;
      if (round > RESYNC_ROUNDS[1] && performance.now() - since > (divergence ? DIVERGENCE_PATIENCE_MS : patienceMs))
        return { divergence, differences };
      if (RESYNC_ROUNDS.includes(round)) await resync(id, true);
      await sleep(Math.min(600 + round * 100, 3000));
      await quiet(id);
    }
  }

  async function play(id, { steps, parts }) {
    const met = new Set();
    const objects = () => sides.map((side) => snapshot(side, id));
    const history = [];
    await both(({ api }) => api.create({ kind: 'Namespace', metadata: { name: id } }));
    for (const [index, step] of steps.entries()) {
      history.push(objectsOf(upstream, id));
      const [theirs, ours] = await both((side) => perform(side, id, step));
      const result = { id, met, steps: index + 1 };
      if (theirs.join() !== ours.join()) return { ...result, differences: [{ path: 'Reply', upstream: theirs, ours }] };
      await quiet(id);
      const isLast = index === steps.length - 1;
      if (isLast || step.some(({ object }) => object.kind !== 'Node')) await resync(id, isLast);
      const metrics = async () => (await scrape()).map((each, at) => ({ ...each.get(id), ...objects()[at] }));
      const ending = await settle(id, { met, history, step, mustPart: isLast && parts }, isLast ? metrics : objects);
      if (ending) return { ...result, ...ending };
    }
    return { id, met, steps: steps.length };
  }

  /** Leaves no default class, no claim that would take the next one, and no scrub under way. */
  async function playAlone(id, sequence) {
    const result = await play(id, sequence);
    await both(async (side) => {
      for (const kind of ['StorageClass', 'PersistentVolume', 'PersistentVolumeClaim'])
        await perform(
          side,
          id,
          side.all(id, kind).map((object) => ({ do: 'purge', object: { kind, metadata: object.metadata } })),
        );
    });
    await quiet(id);
    await both((side) => perform(side, id, [{ do: 'scrub' }]));
    await quiet(id);
    return result;
  }

  return {
    attributes: upstream.attributes,
    minor: upstream.cluster.minor,
    sides,
    stop,
    /**
     * Resolves with `differences` if the sides parted, and with `divergence` too if that is a deliberate one.
     * For a sequence that says it `parts`, agreement after the last step is taken for a side being slow.
     */
    run(sequence) {
      const id = `q${++runs}q`;
      const { lane } = sequence;
      if (!lane) return play(id, sequence);
      return (turns[lane] = Promise.resolve(turns[lane]).then(() => playAlone(id, sequence)));
    },
    /** Compares the series that belong to no one sequence. Values count only if no sequence has parted the sides. */
    async compareSharedMetrics({ values }) {
      await both((side) => side.pulse.rest());
      const [theirs, ours] = (await scrape()).map((each) => each.get('shared') ?? {});
      const everything = (side) => range(runs).flatMap((index) => objectsOf(side, `q${index + 1}q`));
      const facts = factsOf(sides.map(everything));
      return compare(theirs, ours).filter(
        (difference) =>
          (values || difference.ours === undefined || difference.upstream === undefined) &&
          !toleranceOf(difference, facts),
      );
    },
  };
}
