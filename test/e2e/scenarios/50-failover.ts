import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { diskOf } from '../../support/world.ts';
import { until } from '../cluster.ts';
import { leaderOf, leaseOf, logOf, podsOf, THREE, upgrade } from '../release.ts';
import { callsFor, createApp } from '../workloads.ts';

export const title = 'the leader is killed in mid-attach and helm upgrade rolls, with no volume detached';

async function processOf({ metadata }) {
  for (const pid of readdirSync('/proc').filter(Number)) {
    const environment = await readFile(`/proc/${pid}/environ`, 'utf8').catch(() => '');
    if (environment.split('\0').includes(`HOSTNAME=${metadata.name}`)) return Number(pid);
  }
  assert.fail(`pod ${metadata.name} has no process`);
}

export default async function (cluster) {
  const { api, backend, prometheus } = cluster;
  const app = await createApp(cluster, 'failover');
  const steady = await app.workload('steady', 'node-b');
  await app.runsOn(steady.pod, 'node-b');

  const harm = [];
  const reported = new Set();
  const checkNode = ({ metadata: { name }, status }) => {
    const now = (status.volumesAttached ?? []).map((volume) => `${name} ${volume.name}`);
    for (const entry of reported) if (entry.startsWith(name) && !now.includes(entry)) harm.push(`${entry} was dropped`);
    for (const entry of now) reported.add(entry);
  };
  (await api.list('Node')).forEach(checkNode);
  assert.ok(reported.has(`node-b ${diskOf(steady.volume)}`));
  const watches = [
    await api.watch('Node', (_type, node) => checkNode(node)),
    await api.watch('VolumeAttachment', (type, { metadata }) => {
      if (type === 'DELETED' || metadata.deletionTimestamp) harm.push(`${metadata.name} was deleted`);
    }),
  ];

  async function inMidAttach(name, disturb) {
    const resume = backend.inject({ method: 'ControllerPublishVolume', action: 'hang' });
    const { volume, pod } = await app.workload(name, 'node-a');
    await until('the attach has begun', () => callsFor(cluster, 'ControllerPublishVolume', volume).length);
    await disturb(resume);
    await app.runsOn(pod, 'node-a');
  }

  await inMidAttach('killed', async (resume) => {
    await prometheus.sees('volume_controllers_waiting{reason="Attaching"} > 0');
    const { holderIdentity } = await leaseOf(cluster, 'attach-detach');
    process.kill(await processOf(await leaderOf(cluster, 'attach-detach')), 'SIGKILL');
    resume();
    await until(
      'another leads',
      async () => (await leaseOf(cluster, 'attach-detach')).holderIdentity !== holderIdentity,
    );
  });

  await inMidAttach('rolled', async (resume) => {
    const leaders = await Promise.all(THREE.map((controller) => leaderOf(cluster, controller)));
    await upgrade(cluster, { podAnnotations: { rolled: 'yes' } }, process.env.HELM_3);
    await until('only new pods run', async () => {
      const pods = await podsOf(cluster);
      return pods.length === 6 && pods.every(({ metadata }) => metadata.annotations?.rolled);
    });
    resume();
    for (const pod of leaders)
      await until(`SIGTERM makes ${pod.metadata.name} release its Lease`, () => /released the Lease/.test(logOf(pod)));
  });

  for (const stop of watches) stop();
  assert.deepEqual(harm, []);
  assert.equal(await app.sh(steady.pod, 'echo alive >/data/line; sync /data/line; cat /data/line'), 'alive');
}
