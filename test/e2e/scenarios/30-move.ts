import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { createApp } from '../workloads.ts';

export const title = "a StatefulSet's pod moves to the other node with its file system and its raw block volume";

export default async function (cluster) {
  const app = await createApp(cluster, 'move');
  const pod = await app.statefulSet('node-a');
  const line = randomUUID();
  await app.write(pod, line);

  await app.onlyOn('node-b', async () => {
    await cluster.api.remove(pod, 1);
    await app.runsOn(pod, 'node-b');
  });
  assert.deepEqual(await app.read(pod), [line, line]);
  for (const id of ['move-data', 'move-raw'])
    assert.deepEqual(Object.keys(cluster.backend.volume(id).attached), ['node-b']);
}
