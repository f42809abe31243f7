import { parseArgs } from 'node:util';
import { describeFailure, simulate } from './simulate.ts';

const USAGE = `npm run simulate -- [--seeds COUNT] [--from FIRST] [--bail]   run many seeds (1000, from 1)
npm run simulate -- --seed SEED                               replay one, and print every step`;

function readOptions() {
  const text = { type: 'string' };
  try {
    const { values } = parseArgs({ options: { seeds: text, from: text, seed: text, bail: { type: 'boolean' } } });
    const whole = (name, fallback) => {
      if (!/^[1-9]\d{0,8}$/.test(values[name] ?? '1')) throw new Error(`--${name} must be a positive whole number`);
      return Number(values[name] ?? fallback);
    };
    return values.seed === undefined
      ? { from: whole('from', 1), count: whole('seeds', 1000), bail: values.bail }
      : { from: whole('seed'), count: 1, print: console.log };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

const { from, count, bail, print } = readOptions();
// The controllers make many errors here, and their stacks would take most of the time.
if (!print) Error.stackTraceLimit = 0;
const totals = {};
let [ran, failed, steps] = [0, 0, 0];
while (ran < count && !(bail && failed)) {
  const result = await simulate(from + ran++, print);
  steps += result.steps;
  for (const [what, times] of Object.entries(result.counts)) totals[what] = (totals[what] ?? 0) + times;
  if (result.failure) {
    failed++;
    console.log(describeFailure(result));
  }
  await new Promise(setImmediate);
}
const { user, system } = process.cpuUsage();
if (!print)
  console.log(
    Object.keys(totals)
      .sort()
      .map((what) => `${what}: ${totals[what]}`)
      .join('; '),
  );
console.log(
  `${ran} seeds, ${failed} failed; ${steps} steps; ${Math.round((user + system) / 1000 / ran)} ms of CPU a seed`,
);
process.exitCode = failed ? 1 : 0;
