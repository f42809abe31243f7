import { parseArgs } from 'node:util';
import { simulateProvisioning } from './provisioning.ts';
import { describeFailure, simulate } from './simulate.ts';

const USAGE = `npm run simulate -- [--seeds COUNT] [--from FIRST] [--bail]   run many seeds (1000, from 1)
npm run simulate -- --seed SEED                               replay one, and print every step
npm run simulate -- --without REGEX [--seeds COUNT]           remove each guard whose name matches
With --provisioning, the seeds are those of csi-provisioner.`;

function readOptions() {
  const [text, toggle] = [{ type: 'string' }, { type: 'boolean' }];
  try {
    const options = { seeds: text, from: text, seed: text, without: text, bail: toggle, provisioning: toggle };
    const { values } = parseArgs({ options });
    const whole = (name, fallback) => {
      if (!/^[1-9]\d{0,8}$/.test(values[name] ?? '1')) throw new Error(`--${name} must be a positive whole number`);
      return Number(values[name] ?? fallback);
    };
    const run = values.provisioning ? simulateProvisioning : simulate;
    if (values.seed !== undefined) return { run, from: whole('seed'), count: 1, print: console.log };
    const pattern = values.without === undefined ? undefined : new RegExp(values.without);
    return { run, from: whole('from', 1), count: whole('seeds', 1000), bail: values.bail, pattern };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

async function runSeeds({ run, from, count, bail, print }) {
  const totals = {};
  let [ran, failed, steps] = [0, 0, 0];
  while (ran < count && !(bail && failed)) {
    const result = await run(from + ran++, print);
    steps += result.steps;
    for (const [what, times] of Object.entries(result.counts)) totals[what] = (totals[what] ?? 0) + times;
    if (result.failure) {
      failed++;
      console.log(describeFailure(result));
    }
    await new Promise(setImmediate);
  }
  const { user, system } = process.cpuUsage();
  const met = Object.entries(totals).map((entry) => entry.join(': '));
  if (!print) console.log(met.sort().join('; '));
  console.log(
    `${ran} seeds, ${failed} failed; ${steps} steps; ${Math.round((user + system) / 1000 / ran)} ms of CPU a seed`,
  );
  process.exitCode = failed ? 1 : 0;
}

const options = readOptions();
// The controllers make many errors here, and their stacks would take much of the time.
if (!options.print) Error.stackTraceLimit = 0;
await (options.pattern ? (await import('./mutation.ts')).removeEachGuard(options) : runSeeds(options));
// An event that a crashed replica was retrying leaves a real timer behind.
process.stdout.write('', () => process.exit());
