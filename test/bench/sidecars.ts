// Provisions and deletes claims through the hostpath driver: one process of ours against the three Go sidecars.
// Usage: npm run build && npx tsx test/bench/sidecars.ts FOLDER [CLAIMS]
import { checkPeers, startHostpath } from '../csi/peers.ts';
import { sampleOf, startCluster } from '../support/cluster.ts';
import { consistently, eventually, inParallel, range } from '../support/wait.ts';
import { createWorld } from '../support/world.ts';
import { cpuSeconds, milliseconds, peakMiB } from './measure.ts';

const folder = checkPeers(process.argv[2]);
const count = Number(process.argv[3] ?? 1000);
if (!Number.isInteger(count) || count < 1) throw new Error('the number of claims must be a whole number above 0');
/** So that neither side's own rate limit is what is measured. */
const UNLIMITED = ['--kube-api-qps=5000', '--kube-api-burst=7500'];
const LIMIT_S = 1800;

const sum = (children, read) => children.reduce((total, child) => total + read(child), 0);

/** Requests about volumes, claims and events that the server has answered, but for watches. */
async function requestsServed(api) {
  const text = await api.text('GET', '/metrics');
  const counts = ['persistentvolumes', 'persistentvolumeclaims', 'events'].flatMap((resource) =>
    ['GET', 'LIST', 'POST', 'PUT', 'PATCH', 'DELETE'].map(
      (verb) => sampleOf(text, 'apiserver_request_total', { resource, verb }) ?? 0,
    ),
  );
  return sum(counts, Number);
}

async function measure(side) {
  const cluster = await startCluster({ durable: true });
  try {
    const { api } = cluster;
    const w = await createWorld(cluster, { id: 'bench' });
    await w.storageClass();
    const { sides, disks } = await startHostpath(cluster, folder, w.driver, UNLIMITED);
    await cluster.run(['--controllers=pv-binder', ...UNLIMITED]);
    const children = await sides[side]();
    const [bound, gone] = [new Set(), new Set()];
    await api.watch(
      'PersistentVolumeClaim',
      (_, { metadata, status }) => status.phase === 'Bound' && bound.add(metadata.name),
    );
    await api.watch('PersistentVolume', (type, { metadata }) => type === 'DELETED' && gone.add(metadata.name));
    const reaches = (set, size) => eventually(`${size} are done`, () => set.size === size, LIMIT_S, 5);
    // One claim shows that the side has started.
    const first = await w.claim('first');
    await reaches(bound, 1);
    await api.remove(first);
    await reaches(gone, 1);

    const [cpuBefore, requestsBefore] = [sum(children, cpuSeconds), await requestsServed(api)];
    const claims = [];
    const provisionMs = await milliseconds(async () => {
      await inParallel(range(count), 16, async (index) => claims.push(await w.claim(`c${index}`)));
      await reaches(bound, count + 1);
    });
    const deleteMs = await milliseconds(async () => {
      await inParallel(claims, 16, (claim) => api.remove(claim));
      await reaches(gone, count + 1);
    });
    // Events are written last.
    const isQuiet = async (before) => consistently('quiet', async () => (await requestsServed(api)) === before, 2);
    await eventually('the requests end', async () => (await isQuiet(await requestsServed(api))) ?? true, LIMIT_S);
    return {
      'provision, s': (provisionMs / 1000).toFixed(1),
      'delete, s': (deleteMs / 1000).toFixed(1),
      'CPU, s': (sum(children, cpuSeconds) - cpuBefore).toFixed(1),
      // Less the benchmark's own. The binder's are included, since a side can cost it conflicts.
      'requests a claim': (((await requestsServed(api)) - requestsBefore) / count - 2).toFixed(1),
      'peak memory, MiB': sum(children, peakMiB).toFixed(0),
      'disks left': (await disks()).length,
    };
  } finally {
    await cluster.stop();
  }
}

console.table({ upstream: await measure('upstream'), ours: await measure('ours') });
