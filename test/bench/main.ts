// Runs workloads side by side with kube-controller-manager, each subject on a new control plane. See docs/performance.md.
import { parseArgs } from 'node:util';
import { startCluster } from '../support/cluster.ts';
import { flagFor, startRelay } from '../support/proxy.ts';
import { createWorld } from '../support/world.ts';
import { median } from './measure.ts';
import { WORKLOADS } from './workloads.ts';

const DEFAULTS = {
  bind: { volumes: 2000, subjects: 'upstream,ours,floor' },
  attach: { volumes: 2000, subjects: 'upstream,ours' },
  backlog: { volumes: 300, subjects: 'upstream,ours', qps: 20 },
  steady: { volumes: 5000, subjects: 'upstream,ours' },
  growth: { volumes: 50_000, subjects: 'ours' },
  handover: { volumes: 50_000, subjects: 'ours' },
  shapes: { volumes: 1000, subjects: 'ours' },
  autogrow: { volumes: 50_000, subjects: 'ours' },
  clutter: { volumes: 10_000, subjects: 'ours' },
};
const USAGE = `usage: npm run bench -- [${Object.keys(DEFAULTS).join('|')}]... [--volumes N] [--subjects upstream,ours,floor] [--qps N] [--rtt-ms N] [--runs N]`;

function readOptions() {
  const text = { type: 'string' };
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { volumes: text, subjects: text, qps: text, 'rtt-ms': text, runs: text },
  });
  return (positionals.length ? positionals : ['bind', 'attach', 'steady']).map((workload) => {
    if (!Object.hasOwn(DEFAULTS, workload)) throw new Error(`unknown workload ${workload}`);
    const { volumes, subjects, qps = 5000, 'rtt-ms': rttMs = 0, runs = 1 } = { ...DEFAULTS[workload], ...values };
    const unknown = subjects.split(',').find((subject) => !DEFAULTS[workload].subjects.split(',').includes(subject));
    if (unknown !== undefined) throw new Error(`${workload} has no subject ${unknown}`);
    if (!(volumes > 0 && qps > 0 && rttMs >= 0 && runs >= 1))
      throw new Error('--volumes, --qps, --rtt-ms and --runs take numbers');
    return {
      workload,
      subjects: subjects.split(','),
      volumes: Number(volumes),
      qps: Number(qps),
      rttMs: Number(rttMs),
      runs: Number(runs),
    };
  });
}

async function measure({ workload, volumes, qps, rttMs }, subject) {
  const cluster = await startCluster({ durable: true });
  const { plane } = cluster;
  const relay = rttMs ? await startRelay(plane.port, { delayMs: rttMs }) : undefined;
  try {
    const { port } = relay ?? plane;
    const common = [flagFor(plane, port), `--kube-api-qps=${qps}`, `--kube-api-burst=${Math.ceil(1.5 * qps)}`];
    const start = (flags = [], options) =>
      subject === 'upstream' ? cluster.runUpstream(undefined, common) : cluster.run([...common, ...flags], options);
    const figures = await WORKLOADS[workload]({
      w: await createWorld(cluster, { id: 'bench' }),
      cluster,
      subject,
      start,
      port,
      count: volumes,
    });
    return Object.fromEntries(
      Object.entries(figures).flatMap(([name, value]) =>
        Number.isNaN(value) ? [] : [[name, Number(value.toPrecision(3))]],
      ),
    );
  } finally {
    await cluster.stop();
    relay?.close();
  }
}

const medians = (runs) =>
  Object.fromEntries(Object.keys(runs[0]).map((name) => [name, median(runs.map((figures) => figures[name]))]));

let jobs;
try {
  jobs = readOptions();
} catch (error) {
  console.error(`${error.message}\n${USAGE}`);
  process.exit(2);
}
for (const { subjects, ...job } of jobs) {
  // The subjects take turns, so that a slow spell of the machine falls on all of them.
  const rounds = Object.fromEntries(subjects.map((subject) => [subject, []]));
  for (let round = 0; round < job.runs; round++)
    for (const subject of subjects) rounds[subject].push(await measure(job, subject));
  const results = Object.fromEntries(subjects.map((subject) => [subject, medians(rounds[subject])]));
  const { ours, upstream = {} } = results;
  const ratio =
    ours &&
    Object.fromEntries(
      Object.keys(upstream).map((name) => [name, Number((ours[name] / upstream[name]).toPrecision(2))]),
    );
  console.log(JSON.stringify({ ...job, ...results, ratio: results.upstream && ratio }));
}
process.exit(0);
