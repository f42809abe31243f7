// Hands the resizer's Lease back and forth between the real external-resizer and this build, in mid-resize.
// Usage: npm run build && npx tsx test/csi/swap-resizer.ts PATH-OF-csi-resizer
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { resizeFinished } from '../../pkg/model/claim-status.ts';
import { projectClaim } from '../../pkg/model/claim.ts';
import { startTestDriver } from '../../pkg/sandbox/csi-driver/server.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually, inParallel, range } from '../support/wait.ts';
import { createWorld } from '../support/world.ts';

const CLAIMS = 100;
const GI = 2 ** 30;
/** The leader of each round gets this signal. Ours leads the first, so each side gets each signal once. */
const SIGNALS = ['SIGTERM', 'SIGTERM', 'SIGKILL', 'SIGKILL'];

const [program] = process.argv.slice(2);
if (!program || !existsSync(program)) {
  console.error('Give the path of a csi-resizer program.');
  process.exit(2);
}

const cluster = await startCluster();
const { api, plane } = cluster;
const w = await createWorld(cluster);
const socket = plane.file('csi.sock');
const driver = await startTestDriver({ name: w.driver, folder: plane.file('disks'), socket, maxBytes: 100 * GI });
const { backend } = driver;
const FLAGS = [
  ...[`--kubeconfig=${plane.kubeconfig}`, `--csi-address=${socket}`, '--timeout=2m', '--kube-api-qps=200'],
  ...['--leader-election', `--leader-election-namespace=${w.id}`, '--leader-election-retry-period=2s'],
];
const SIDES = [
  { name: 'ours', start: () => cluster.run(['--controllers=expand', ...FLAGS]) },
  { name: 'external-resizer', start: async () => plane.launch('csi-resizer', program, FLAGS) },
];

const claims = () => api.list('PersistentVolumeClaim', { namespace: w.id });
const stateOf = ({ status }) => status.allocatedResourceStatuses?.storage;

async function createClaims() {
  await w.storageClass({ allowVolumeExpansion: true });
  const binder = await cluster.run(['--controllers=pv-binder']);
  await inParallel(range(CLAIMS), 8, async (index) => {
    const csi = { driver: w.driver, volumeHandle: `v${index}` };
    backend.create(csi.volumeHandle, { bytes: GI });
    await w.bound(csi.volumeHandle, { source: { csi } });
  });
  await binder.stop();
}

/** Plays the kubelet, which ends each resize. */
async function finishOnNodes(size) {
  await inParallel(await claims(), 8, async (wire) => {
    const claim = projectClaim(wire);
    assert.equal(claim.allocated.text, size);
    await api.patchStatus(wire, resizeFinished(claim, claim.allocated, Date.now()));
  });
}

/** Grows every claim and changes its class. Half of the calls hang until the leader has been stopped. */
async function round(index, leader) {
  const [from, to] = [SIDES[index % 2], SIDES[(index + 1) % 2]];
  const [gi, className] = [index + 2, `class-${index}`];
  const parameters = { iops: `${gi}` };
  await api.create({ kind: 'VolumeAttributesClass', metadata: { name: className }, driverName: w.driver, parameters });
  const successor = await to.start();
  const faults = range(CLAIMS / 2).map((half) =>
    backend.inject({ volumeId: `v${2 * half}`, method: 'ControllerExpandVolume', action: 'hang' }),
  );
  const spec = { volumeAttributesClassName: className, resources: { requests: { storage: `${gi}Gi` } } };
  await inParallel(await claims(), 8, (claim) => api.patch(claim, { spec }));
  const inProgress = async () => (await claims()).filter((claim) => stateOf(claim) === 'ControllerResizeInProgress');
  await eventually('resizes are under way', async () => (await inProgress()).length >= 3);
  await leader.stop(SIGNALS[index]);
  const inherited = (await inProgress()).length;
  for (const clear of faults) clear();

  const isDone = (claim) =>
    stateOf(claim) === 'NodeResizePending' && claim.status.currentVolumeAttributesClassName === className;
  await eventually(`${to.name} finishes`, async () => (await claims()).every(isDone), 300, 500);
  for (const { spec: volume } of await api.list('PersistentVolume')) {
    const disk = backend.volume(volume.csi.volumeHandle);
    assert.deepEqual([volume.capacity.storage, volume.volumeAttributesClassName], [`${gi}Gi`, className]);
    assert.deepEqual([disk.bytes, disk.parameters], [gi * GI, parameters]);
  }
  await finishOnNodes(`${gi}Gi`);
  console.log(
    `${SIGNALS[index]} to ${from.name} with ${inherited} resizes under way: ${to.name} finished all ${CLAIMS}`,
  );
  return successor;
}

try {
  await createClaims();
  let leader = await SIDES[0].start();
  await eventually('ours leads', () => leader.metric('leader_election_master_status'));
  for (const index of SIGNALS.keys()) leader = await round(index, leader);
  assert.deepEqual(backend.breaches(), []);
} finally {
  await cluster.stop();
  await driver.stop();
}
