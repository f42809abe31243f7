// Hands all three Leases back and forth between the real sidecars and one process of this build, under load.
// Usage: npm run build && npx tsx test/csi/swap-sidecars.ts FOLDER
import assert from 'node:assert/strict';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startCluster } from '../support/cluster.ts';
import { eventually, inParallel, range } from '../support/wait.ts';
import { createWorld } from '../support/world.ts';
import { checkPeers, startHostpath } from './peers.ts';

const CLAIMS = 40;
/** The leader of each round gets this signal. Ours leads the first, so each side gets each signal once. */
const SIGNALS = ['SIGTERM', 'SIGTERM', 'SIGKILL', 'SIGKILL'];
const SIDES = ['ours', 'upstream'];

const folder = checkPeers(process.argv[2]);
const cluster = await startCluster();
const { api } = cluster;
const w = await createWorld(cluster);
const { sides, disks } = await startHostpath(cluster, folder, w.driver, [
  ...['--leader-election', `--leader-election-namespace=${w.id}`, '--leader-election-retry-period=2s'],
  ...['--kube-api-qps=100', '--kube-api-burst=20'],
]);
const node = await w.node('a');
const waitFor = (what, probe) => eventually(what, probe, 300, 300);
const claimsOf = (round) => api.list('PersistentVolumeClaim', { namespace: w.id, labelSelector: `round=r${round}` });
const volumeOf = ({ spec }) => api.get({ kind: 'PersistentVolume', metadata: { name: spec.volumeName } });
const isHeld = ({ metadata }) => metadata.finalizers?.some((name) => name.startsWith('provisioning.'));

/** A round's claims are made in that round, attached and grown in the next, and deleted in the one after. */
const create = (round) =>
  inParallel(range(CLAIMS), 8, (index) =>
    w.claim(`r${round}-${index}`, { metadata: { labels: { round: `r${round}` } } }),
  );

const use = async (round) =>
  inParallel(await claimsOf(round), 4, async (claim) => {
    await w.requestAttach(await volumeOf(claim), node);
    await api.patch(claim, { spec: { resources: { requests: { storage: '2Gi' } } } });
  });

const remove = async (round) =>
  inParallel(await claimsOf(round), 4, async (claim) => {
    const attachment = await w.attachment(await volumeOf(claim), node);
    await api.remove(claim);
    if (attachment) await api.remove(attachment);
  });

/** Every claim has the disk that it was first given, and there is no other disk. */
async function audit(round) {
  const claims = await api.list('PersistentVolumeClaim');
  const volumes = await api.list('PersistentVolume');
  const byHandle = new Map((await disks()).map((disk) => [disk.VolID, disk]));
  assert.deepEqual(volumes.map(({ spec }) => spec.csi.volumeHandle).sort(), [...byHandle.keys()].sort());
  assert.deepEqual(
    volumes.map(({ metadata }) => metadata.name).sort(),
    claims.map(({ spec }) => spec.volumeName).sort(),
  );
  for (const { spec } of volumes) {
    const { VolPath, VolSize, Attached } = byHandle.get(spec.csi.volumeHandle);
    const mark = join(VolPath, spec.claimRef.name);
    if (spec.claimRef.name.startsWith(`r${round}-`)) writeFileSync(mark, '');
    assert.ok(existsSync(mark), `${spec.claimRef.name} has lost its data`);
    if (spec.claimRef.name.startsWith(`r${round - 1}-`)) assert.deepEqual([VolSize, Attached], [2 ** 31, true]);
  }
  return volumes.length;
}

async function swap(round, leaders) {
  const [from, to] = [SIDES[round % 2], SIDES[(round + 1) % 2]];
  const successors = await sides[to]();
  const load = Promise.all([create(round), use(round - 1), remove(round - 2)]);
  const unbound = async () => (await claimsOf(round)).filter(({ spec }) => !spec.volumeName).length;
  const begun = async () =>
    (await disks()).length && (await claimsOf(round)).some((claim) => claim.spec.volumeName || isHeld(claim));
  await eventually('the work has begun', begun, 120, 10);
  await Promise.all(leaders.map((leader) => leader.stop(SIGNALS[round])));
  await load;
  const inherited = await unbound();
  await waitFor(`${to} provisions`, async () => (await unbound()) === 0);
  const count = await waitFor(`${to} finishes the rest`, () => audit(round));
  const held = (await api.list('PersistentVolumeClaim')).filter(isHeld).length;
  console.log(
    `${SIGNALS[round]} to ${from}, ${inherited} claims unbound: ${count} disks, each with its claim; ${held} finalizers left`,
  );
  return successors;
}

try {
  await w.storageClass({ allowVolumeExpansion: true });
  await w.csiNode(node, [{ name: w.driver, nodeID: 'a' }]);
  await cluster.run(['--controllers=pv-binder']);
  let leaders = await sides.ours();
  for (const round of SIGNALS.keys()) {
    const leases = () => api.list('Lease', { namespace: w.id });
    await waitFor(
      'three Leases are held',
      async () => (await leases()).filter(({ spec }) => spec.holderIdentity).length === 3,
    );
    leaders = await swap(round, leaders);
  }
  await Promise.all(range(SIGNALS.length).map(remove));
  await waitFor('nothing remains', async () => (await audit()) === 0);
  console.log('All claims are deleted, and no disk is left.');
} finally {
  await cluster.stop();
}
