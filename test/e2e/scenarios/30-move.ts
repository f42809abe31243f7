import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { createApp } from '../workloads.ts';

export const title =
  "a StatefulSet's pod moves to the other node with a file system and a raw block volume that were provisioned for it";

export default async function (cluster) {
  const app = await createApp(cluster, 'move');
  const pod = await app.statefulSet('node-a', { provisioned: true });
  const line = randomUUID();
  await app.write(pod, line);

  await app.onlyOn('node-b', async () => {
    await cluster.api.remove(pod, 1);
    await app.runsOn(pod, 'node-b');
  });
  assert.deepEqual(await app.read(pod), [line, line]);
  const claims = await cluster.api.list('PersistentVolumeClaim', { namespace: app.id });
  const disks = () => claims.map(({ spec }) => cluster.backend.volume(spec.volumeName));
  assert.deepEqual(
    disks().flatMap(({ attached }) => Object.keys(attached)),
    ['node-b', 'node-b'],
  );
}
