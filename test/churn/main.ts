import { parseArgs } from 'node:util';
import { startTestDriver } from '../../pkg/sandbox/csi-driver/server.ts';
import { startCluster } from '../support/cluster.ts';
import { startKubelet } from '../support/kubelet.ts';
import { eventually, range, sleep } from '../support/wait.ts';
import { createWorld } from '../support/world.ts';
import { startAudit } from './audit.ts';
import { changeLeaders, killNodes, upsetDriver } from './faults.ts';
import { findLeaks, judgeMemory, sampleProcess } from './leaks.ts';
import { liveOneAfterAnother, PATIENCE_SECONDS } from './workload.ts';

const FORCE_AFTER_MS = 5000;
const REPLICA_FLAGS = [
  '--controllers=attach-detach,pv-binder',
  '--leader-elect=true',
  '--leader-elect-lease-duration=6s',
  '--leader-elect-renew-deadline=4s',
  '--leader-elect-retry-period=1s',
  '--backoff-max=5s',
];

function readOptions() {
  try {
    const options = { minutes: { type: 'string', default: '20' }, volumes: { type: 'string', default: '16' } };
    const { values } = parseArgs({ options });
    for (const [name, value] of Object.entries(values))
      if (!/^[1-9]\d{0,4}$/.test(value)) throw new Error(`--${name} must be a positive whole number`);
    return { minutes: Number(values.minutes), volumes: Number(values.volumes) };
  } catch (error) {
    console.error(`${error.message}\nnpm run churn -- [--minutes 20] [--volumes 16]`);
    process.exit(2);
  }
}

/** On a busy machine the server can drop the harness's own requests. All of them may be repeated. */
function persistent(api) {
  const repeating =
    (verb) =>
    async (object, ...rest) => {
      for (let attempt = 1; ; attempt++, await sleep(1000)) {
        try {
          return await api[verb](object, ...rest);
        } catch (error) {
          if (attempt > 1 && verb === 'create' && error.status === 409) return api.get(object);
          if (attempt === 10 || error.status < 500) throw error;
        }
      }
    };
  return {
    ...api,
    ...Object.fromEntries(['create', 'get', 'patchStatus', 'remove'].map((verb) => [verb, repeating(verb)])),
  };
}

/** Its mounts are noted in the driver's storage, which reports a breach if a mounted volume is detached. */
async function startNode(w, backend, name) {
  const node = await w.node(name);
  await w.csiNode(node);
  const onMounts = (volume, podNames) =>
    backend.saveOnNode(volume.spec.csi.volumeHandle, node.metadata.name, {
      targets: Object.fromEntries(podNames.map((podName) => [podName, { readonly: false }])),
    });
  return startKubelet(w.api, node, { patienceSeconds: PATIENCE_SECONDS, onMounts });
}

async function churn(cluster, { minutes, volumes }) {
  const audit = await startAudit(cluster.api, FORCE_AFTER_MS);
  const w = await createWorld({ api: persistent(cluster.api) }, { id: 'churn' });
  await w.storageClass({
    metadata: { annotations: { 'volume-controllers/force-detach-after': `${FORCE_AFTER_MS}ms` } },
  });
  const socket = cluster.plane.file('csi.sock');
  const { backend } = await startTestDriver({ folder: cluster.plane.file('storage'), socket, name: w.driver });
  const kubelets = await Promise.all(range(4).map((index) => startNode(w, backend, `n${index}`)));
  const [survivor] = await Promise.all([
    cluster.run(REPLICA_FLAGS),
    cluster.run(['--controllers=csi-attacher', `--csi-address=${socket}`, '--retry-interval-max=3s']),
  ]);

  const began = performance.now();
  const counts = {};
  const count = (what) => (counts[what] = (counts[what] ?? 0) + 1);
  const isOver = () => performance.now() - began > minutes * 60_000;
  const scene = { w, backend, kubelets, count, isOver };
  const samples = [];
  async function observe() {
    for (let minute = 1; !isOver(); await sleep(2000)) {
      // A scrape fails if the survivor is paused for long.
      await sampleProcess(survivor).then(
        (sample) => samples.push(sample),
        () => count('missed samples'),
      );
      if (performance.now() - began > minute * 60_000) console.log(`minute ${minute++}: ${JSON.stringify(counts)}`);
    }
  }
  await Promise.all([
    ...range(volumes).map((slot) => liveOneAfterAnother(scene, `v${slot}`)),
    changeLeaders(scene, survivor, () => cluster.run(REPLICA_FLAGS)),
    upsetDriver(scene),
    killNodes(scene),
    observe(),
  ]);

  let leaks;
  const isClean = async () => (leaks = await findLeaks(scene, survivor)).length === 0;
  await eventually('nothing remains', isClean, PATIENCE_SECONDS, 200).catch((error) => (leaks ??= [error.message]));
  const { breaches, ...tally } = audit();
  const { floors, problems } = judgeMemory(samples);
  console.log(JSON.stringify({ ...counts, ...tally, driverCalls: backend.calls().length }));
  console.log(`the survivor's least readings in each quarter: ${JSON.stringify(floors)}`);
  const inStorage = backend.breaches().map(({ rule, message }) => `${rule}: ${message}`);
  return [...breaches, ...inStorage, ...leaks, ...problems];
}

const options = readOptions();
const cluster = await startCluster();
const problems = await churn(cluster, options).catch((error) => [error.stack]);
await cluster.stop();
console.log(problems.length ? problems.join('\n') : 'no breach, no leak, flat memory');
process.exit(problems.length ? 1 : 0);
