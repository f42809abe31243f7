import { apiOf } from '../support/api.ts';
import { bindByHand } from '../support/binder.ts';
import { cli, sampleOf } from '../support/cluster.ts';
import { reportReady } from '../support/kubelet.ts';
import { eventually, inParallel, range, sleep } from '../support/wait.ts';
import { diskOf } from '../support/world.ts';
import { autogrow } from './autogrow.ts';
import { cpuSeconds, median, milliseconds, observe, peakMiB, residentMiB, writesServed } from './measure.ts';
import { appPod, seedClutter, seedPairs, seedSettled, VOLUMES_PER_NODE } from './seed.ts';
import { shapes } from './shapes.ts';

const PROBES = 15;
const IDLE_SECONDS = 30;
/** Events are written once a burst is over. Without a pause, each bind would be timed against the last round's. */
const BETWEEN_PROBES_MS = 250;

/** From the start of the process until a backlog is worked off. */
async function race({ w, start, count }, isDone) {
  const seen = await observe(w.api);
  const writesBefore = await writesServed(w.api);
  let child;
  const ms = await milliseconds(async () => {
    child = await start();
    await seen.until(() => isDone(seen));
  });
  return {
    seconds: ms / 1000,
    cpuSeconds: cpuSeconds(child),
    peakMiB: peakMiB(child),
    writesPerVolume: ((await writesServed(w.api)) - writesBefore) / count,
  };
}

/** One operation at a time, each timed from the user's request until a watch shows the result. */
async function probe(w, seen, nodes, prefix, rounds = PROBES) {
  const samples = { bindMs: [], attachMs: [], moveMs: [] };
  for (const index of range(rounds)) {
    const name = `${prefix}-${index}`;
    const volume = await w.available(name);
    await sleep(BETWEEN_PROBES_MS);
    let claim, pod;
    samples.bindMs.push(
      await milliseconds(async () => (claim = await w.claim(name)) && seen.until(() => seen.bound.has(name))),
    );
    if (!nodes) continue;
    const [from, to] = [0, 1].map((step) => nodes[(index + step) % nodes.length]);
    const reportedOn = (node) => seen.until(() => seen.reports(node.metadata.name, diskOf(volume)));
    samples.attachMs.push(await milliseconds(async () => (pod = await w.pod(name, from, [claim])) && reportedOn(from)));
    samples.moveMs.push(
      await milliseconds(
        async () => (await w.api.remove(pod)) && (await w.pod(`${name}-moved`, to, [claim])) && reportedOn(to),
      ),
    );
  }
  return Object.fromEntries(
    Object.entries(samples).flatMap(([name, values]) => (values.length ? [[name, median(values)]] : [])),
  );
}

async function lateVolume(w, seen) {
  const samples = [];
  for (const name of ['late-a', 'late-b', 'late-c']) {
    await w.claim(name);
    await sleep(5000);
    samples.push(await milliseconds(async () => (await w.volume(name)) && seen.until(() => seen.bound.has(name))));
  }
  return median(samples);
}

async function idle(child) {
  const requests = async () => child.metric?.('rest_client_requests_total');
  const requestsBefore = await requests();
  const cpuBefore = cpuSeconds(child);
  await sleep(IDLE_SECONDS * 1000);
  const figures = {
    idleMillicores: (1000 * (cpuSeconds(child) - cpuBefore)) / IDLE_SECONDS,
    idleMiB: residentMiB(child),
  };
  return { ...figures, idleRequests: (await requests()) - requestsBefore };
}

async function timeExplain({ kubeconfig }, w, target) {
  return milliseconds(async () => {
    const { code, stderr } = await cli(['explain', target, '-n', w.id, `--kubeconfig=${kubeconfig}`]);
    if (code !== 0) throw new Error(`explain ${target} exited ${code}: ${stderr}`);
  });
}

/** Each node reports every five minutes, as an idle kubelet does, and each pod changes about every hour and a half. */
function stir(w, nodes, pods) {
  const pick = (length) => Math.floor(Math.random() * length);
  const lastHeartbeatTime = () => new Date().toISOString();
  const pod = () => ({
    kind: 'Pod',
    metadata: { namespace: w.id, name: `${pick(2) ? 'app' : 'web'}-${pick(pods / 2)}` },
  });
  const every = (ms, write) => setInterval(() => write().catch(() => undefined), ms);
  const timers = [
    every(300_000 / nodes.length, () =>
      reportReady(w.api, nodes[pick(nodes.length)], true, { lastHeartbeatTime: lastHeartbeatTime() }),
    ),
    every(5_000_000 / pods, () => w.api.patchStatus(pod(), { phase: 'Running', message: lastHeartbeatTime() })),
  ];
  return () => timers.forEach(clearInterval);
}

/**
 * How long work pauses when a leader of all three controllers is stopped, and when it is killed: from the signal until
 * its standby has bound a new claim and attached it.
 */
async function pauses({ w, start }, prefix, node) {
  const seen = await observe(w.api);
  async function join() {
    const child = await start(['--leader-elect=true'], { ready: false });
    await eventually('its caches are filled', child.isReady, 3600, 250);
    return child;
  }
  let leader = await join();
  const figures = {};
  for (const [figure, signal] of Object.entries({ stopMs: 'SIGTERM', killMs: 'SIGKILL' })) {
    const standby = await join();
    await eventually('the backlog is done', async () => (await leader.metric('workqueue_depth')) === 0, 600, 500);
    await sleep(5000);
    const name = `${prefix}-${signal.toLowerCase()}`;
    const volume = await w.available(name);
    figures[figure] = await milliseconds(async () => {
      await leader.stop(signal);
      await w.pod(name, node, [await w.claim(name)]);
      await seen.until(() => seen.reports(node.metadata.name, diskOf(volume)));
    });
    leader = standby;
  }
  await leader.stop('SIGTERM');
  seen.stop();
  return figures;
}

export const WORKLOADS = {
  shapes,
  autogrow,

  async bind(run) {
    const { w, subject, count, port, cluster } = run;
    const pairs = await seedPairs(w, count);
    if (subject !== 'floor') return race(run, ({ bound }) => bound.size === count);
    await observe(w.api);
    const api = apiOf({ port, token: cluster.plane.token, caFile: cluster.plane.caFile });
    const ms = await milliseconds(async () => {
      for (const kind of ['PersistentVolume', 'PersistentVolumeClaim'])
        await api.list(kind).then(() => api.watch(kind, () => undefined));
      await inParallel(pairs, 64, (pair) => bindByHand(api, pair));
    });
    api.close();
    return { seconds: ms / 1000 };
  },

  async attach(run) {
    const { w, count } = run;
    const nodes = await Promise.all(range(Math.ceil(count / VOLUMES_PER_NODE)).map((index) => w.node(`n${index}`)));
    await inParallel(await seedPairs(w, count), 24, async (pair, index) => {
      await bindByHand(w.api, pair);
      await appPod(w, `app-${index}`, nodes[index % nodes.length], [pair.claim]);
    });
    const figures = await race(run, (seen) => seen.reportedTotal === count);
    // One write for each volume is the attacher's.
    return { ...figures, writesPerVolume: figures.writesPerVolume - 1 };
  },

  /** A claim that arrives just after a start, while the rate limit holds back a backlog of others. */
  async backlog({ w, start, count }) {
    await seedPairs(w, count);
    const apart = { storageClassName: 'apart' };
    await w.api.patchStatus(await w.volume('new', apart), { phase: 'Available' });
    const seen = await observe(w.api);
    await start();
    await seen.until(() => seen.bound.size >= count / 4);
    const bindMs = await milliseconds(
      async () => (await w.claim('new', apart)) && seen.until(() => seen.bound.has('new')),
    );
    return { bindMs };
  },

  async steady({ w, cluster, start, count, subject }) {
    const nodes = await seedSettled(w, cluster.plane, count);
    const seen = await observe(w.api);
    const child = await start();
    await sleep(15_000);
    const figures = {
      ...(await idle(child)),
      ...(await probe(w, seen, nodes, 'probe')),
      lateVolumeMs: await lateVolume(w, seen),
      peakMiB: peakMiB(child),
    };
    if (subject !== 'ours') return figures;
    return {
      ...figures,
      explainPodMs: await timeExplain(cluster, w, 'pod/app-1'),
      explainClaimMs: await timeExplain(cluster, w, 'pvc/1'),
    };
  },

  /** A large cluster in motion. */
  async growth({ w, cluster, start, count }) {
    const nodes = await seedSettled(w, cluster.plane, count);
    const seen = await observe(w.api);
    const stopStirring = stir(w, nodes, 2 * count);
    const began = performance.now();
    const child = await start(['--leader-elect=true'], { ready: false });
    const logged = (message) => child.logs().filter((line) => line.message.startsWith(message)).length;
    await eventually('all three controllers have started', () => logged('started') >= 3, 3600, 250);
    const startSeconds = (performance.now() - began) / 1000;
    const { attachMs: attachDuringBacklogMs } = await probe(w, seen, nodes, 'early', 1);
    const firstScrapeMs = await milliseconds(child.metrics);
    await eventually(
      'the backlog is done',
      async () => sampleOf(await child.metrics(), 'workqueue_depth') === 0,
      600,
      500,
    );
    await sleep(10_000);
    const { idleMillicores: millicores, idleMiB: residentMiB } = await idle(child);
    const figures = {
      startSeconds,
      attachDuringBacklogMs,
      firstScrapeMs,
      scrapeMs: await milliseconds(child.metrics),
      millicores,
      residentMiB,
    };
    const latencies = await probe(w, seen, nodes, 'probe');
    stopStirring();
    return { ...figures, ...latencies, peakMiB: peakMiB(child), leasesLost: logged('lost the Lease') };
  },

  /** The pause of an empty cluster, and then of a large one in motion. */
  async handover(run) {
    const empty = await pauses(run, 'empty', await run.w.node('spare'));
    const nodes = await seedSettled(run.w, run.cluster.plane, run.count);
    const stopStirring = stir(run.w, nodes, 2 * run.count);
    const large = await pauses(run, 'large', nodes[0]).finally(stopStirring);
    return { emptyStopMs: empty.stopMs, emptyKillMs: empty.killMs, ...large };
  },

  async clutter({ w, cluster, start, count }) {
    await seedClutter(w, cluster.plane, count);
    const seen = await observe(w.api);
    const child = await start();
    const { bindMs: bindDuringBacklogMs } = await probe(w, seen, undefined, 'early', 3);
    await eventually(
      'the events are written',
      async () => (await child.metric('rest_client_requests_total', { method: 'POST' })) >= count,
      600,
      250,
    );
    return {
      bindDuringBacklogMs,
      ...(await probe(w, seen, undefined, 'probe')),
      lateVolumeMs: await lateVolume(w, seen),
    };
  },
};
