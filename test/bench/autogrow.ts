import { once } from 'node:events';
import { createServer as createHttpsServer } from 'node:https';
import { createServer } from 'node:net';
import { filled, LIMIT } from '../support/kubelet-stats.ts';
import { tlsOf } from '../support/proxy.ts';
import { eventually, range } from '../support/wait.ts';
import { cpuSeconds, peakMiB, residentMiB } from './measure.ts';
import { seedSettled, VOLUMES_PER_NODE } from './seed.ts';

/** Half of the default, so that the row takes minutes. */
const INTERVAL_SECONDS = 30;
/** Enough for every claim to have as many measurements as are kept. */
const ROUNDS = 8;
const ONE_FULL_IN = 100;

/** What a kubelet says of a pod besides its claims: about 2 KiB. */
const counters = (prefix) => Object.fromEntries(range(12).map((index) => [`${prefix}Bytes${index}`, 123_456_789]));
const OTHER_STATS = JSON.stringify({
  containers: [{ name: 'app', cpu: counters('cpu'), memory: counters('memory'), rootfs: counters('rootfs') }],
  ...{ cpu: counters('cpu'), memory: counters('memory'), network: counters('network') },
}).slice(1, -1);

function summary(namespace, { pods, reads }) {
  const time = new Date().toISOString();
  const stats = pods.map(({ name, uid, claimName }) => {
    const figures = filled(1, Number(claimName) % ONE_FULL_IN === 0 ? 90 : 30 + reads / 100);
    figures.inodesFree -= reads;
    const volume = claimName === undefined ? [] : [{ pvcRef: { namespace, name: claimName }, time, ...figures }];
    return `{"podRef":${JSON.stringify({ namespace, name, uid })},${OTHER_STATS},"volume":${JSON.stringify(volume)}}`;
  });
  return `{"node":{},"pods":[${stats.join()}]}`;
}

/** Every claim has opted in, fills slowly and is mounted, and each node has a kubelet with a port of its own. */
export async function autogrow({ w, cluster, start, count }) {
  const byPort = new Map();
  const https = createHttpsServer(tlsOf(cluster.plane), ({ socket }, response) => {
    const kubelet = byPort.get(socket.localPort);
    kubelet.reads++;
    response.end(summary(w.id, kubelet));
  });
  const kubelets = new Map();
  for (const index of range(Math.ceil(count / VOLUMES_PER_NODE))) {
    const server = createServer((socket) => https.emit('connection', socket)).listen(0, '127.0.0.1');
    await once(server, 'listening');
    const kubelet = { server, port: server.address().port, pods: [], reads: 0 };
    kubelets.set(`${w.id}-n${index}`, kubelet);
    byPort.set(kubelet.port, kubelet);
  }
  await seedSettled(w, cluster.plane, count, (object) => {
    const { kind, metadata, spec, status } = object;
    if (kind === 'Pod') {
      status.phase = 'Running';
      const claimName = spec.volumes?.[0].persistentVolumeClaim.claimName;
      kubelets.get(spec.nodeName).pods.push({ name: metadata.name, uid: metadata.uid, claimName });
    }
    if (kind === 'Node') {
      status.addresses = [{ type: 'InternalIP', address: '127.0.0.1' }];
      status.daemonEndpoints = { kubeletEndpoint: { Port: kubelets.get(metadata.name).port } };
    }
    // EBS's volumes are the ones that autogrow caches.
    if (kind === 'PersistentVolume') spec.csi.driver = 'ebs.csi.aws.com';
    return object;
  });
  await w.storageClass({ allowVolumeExpansion: true, metadata: { annotations: { [LIMIT]: '100Gi' } } });

  const child = await start(['--controllers=autogrow', `--usage-interval=${INTERVAL_SECONDS}s`], { ready: false });
  const reads = (result) => child.metric('volume_controllers_usage_reads_total', { result });
  const roundsDone = (rounds) =>
    eventually(`${rounds} rounds`, async () => (await reads('success')) >= rounds * kubelets.size, 1200, 250);
  await roundsDone(1);
  const cpuBefore = cpuSeconds(child);
  const roundSeconds = [];
  for (let round = 2; round <= ROUNDS; round++) {
    await roundsDone(round);
    roundSeconds.push(await child.metric('volume_controllers_usage_round_seconds'));
  }
  const figures = {
    nodes: kubelets.size,
    intervalSeconds: INTERVAL_SECONDS,
    longestRoundSeconds: Math.max(...roundSeconds),
    cpuSecondsPerRound: (cpuSeconds(child) - cpuBefore) / (ROUNDS - 1),
    failedReads: await reads('error'),
    grown: await child.metric('volume_controllers_autogrow_growths_total'),
    residentMiB: residentMiB(child),
    peakMiB: peakMiB(child),
  };
  await child.stop();
  for (const { server } of kubelets.values()) server.close();
  return figures;
}
