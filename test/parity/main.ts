import { parseArgs } from 'node:util';
import { inParallel, range } from '../support/wait.ts';
import { generate } from './generate.ts';
import { startComparison } from './run.ts';
import { shrink } from './shrink.ts';

const USAGE = `Plays random sequences against kube-controller-manager and against this build, and compares them.
Usage: npm run parity -- [--sequences 20] [--seed 1] [--only 7,12] [--parallel 60] [--patience 75] [--no-shrink]`;

function readOptions() {
  const text = (initial) => ({ type: 'string', default: initial });
  const { values } = parseArgs({
    options: {
      sequences: text('20'),
      seed: text('1'),
      only: text(undefined),
      parallel: text('60'),
      patience: text('75'),
      'no-shrink': { type: 'boolean' },
    },
  });
  const number = (name, given = values[name]) => {
    if (!/^[1-9]\d*$/.test(given)) throw new Error(`--${name}: expected a whole number above 0, got "${given}"`);
    return Number(given);
  };
  return {
    seeds:
      values.only?.split(',').map((seed) => number('only', seed)) ??
      range(number('sequences')).map((index) => number('seed') + index),
    parallel: number('parallel'),
    patienceMs: number('patience') * 1000,
    shrinks: !values['no-shrink'],
  };
}

const isMismatch = ({ differences, divergence }) => differences !== undefined && !divergence;

function describe(title, steps, { id, differences }) {
  const lines = [
    ...steps.map((step, index) => `${index + 1}. ${step.map((action) => JSON.stringify(action)).join('\n     ')}`),
    ...differences.map(({ path, upstream, ours }) => `! ${path}: upstream ${upstream}, ours ${ours}`),
  ];
  console.log([title, ...lines].join('\n  ').replaceAll(id, '@'));
}

async function main({ seeds, parallel, patienceMs, shrinks }) {
  const began = performance.now();
  const comparison = await startComparison({ patienceMs });
  const totals = { sequences: 0, steps: 0, toTheEnd: 0, races: 0, mismatches: 0 };
  const met = {};
  const failed = [];

  async function check(sequence) {
    let result = await comparison.run(sequence);
    if (isMismatch(result)) {
      // What a second run does not repeat was decided by timing, on either side.
      const first = result;
      result = await comparison.run(sequence);
      const steps = sequence.steps.slice(0, first.steps);
      describe(`${isMismatch(result) ? 'MISMATCH' : 'RACE'} in ${sequence.name}`, steps, first);
      if (isMismatch(result)) failed.push({ ...sequence, steps: sequence.steps.slice(0, result.steps) });
      else totals.races++;
    }
    for (const name of [...result.met, ...(result.divergence ? [`${result.divergence} (ends)`] : [])])
      met[name] = (met[name] ?? 0) + 1;
    totals.steps += result.steps;
    if (!result.differences) totals.toTheEnd++;
    if (++totals.sequences % 25 === 0) console.log(`${totals.sequences} of ${seeds.length} sequences`);
  }

  try {
    const sequences = seeds.map((seed) => generate(seed, comparison));
    const lanes = [...new Set(sequences.map(({ lane }) => lane))];
    const inLane = (lane) => sequences.filter((sequence) => sequence.lane === lane);
    await Promise.all(lanes.map((lane) => inParallel(inLane(lane), lane ? 1 : parallel, check)));
    const values = totals.toTheEnd === totals.sequences && totals.races === 0;
    let differences = await comparison.compareSharedMetrics({ values });
    // Upstream's gauges follow its objects with a delay.
    for (let looks = 0; differences.length && looks < 10; looks++)
      differences = await comparison.compareSharedMetrics({ values });
    if (differences.length) describe('MISMATCH in the metrics that sequences share', [], { id: '@', differences });
    totals.mismatches = failed.length + differences.length;
    const seconds = Math.round((performance.now() - began) / 1000);
    console.log({ kubernetes: `1.${comparison.minor}`, seconds, ...totals, deliberate: met });

    for (const sequence of shrinks ? failed.slice(0, 3) : []) {
      const run = (steps) => comparison.run({ ...sequence, steps });
      const steps = await shrink(sequence.steps, async (candidate) => isMismatch(await run(candidate)));
      describe(`SHRUNK from ${sequence.name}`, steps, { differences: [], ...(await run(steps)) });
    }
  } finally {
    await comparison.stop();
  }
  return totals.mismatches ? 1 : 0;
}

let options;
try {
  options = readOptions();
} catch (error) {
  console.error(`${error.message}\n${USAGE}`);
  process.exit(2);
}
process.exit(await main(options));
