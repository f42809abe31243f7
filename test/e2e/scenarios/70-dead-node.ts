import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { isReady, nodeRef } from '../cluster.ts';
import { createApp } from '../workloads.ts';

export const title = 'a node is killed and tainted out-of-service, and its pod comes up on the other with its data';

export default async function (cluster) {
  const { backend, prometheus } = cluster;
  const app = await createApp(cluster, 'dead-node');
  const pod = await app.statefulSet('node-b');
  const line = randomUUID();
  await app.write(pod, line);

  await cluster.killNode('node-b');
  await app.until(nodeRef('node-b'), 'is NotReady', (node) => !isReady(node));
  assert.deepEqual(Object.keys(backend.volume('dead-node-data').attached), ['node-b']);

  await cluster.shell('kubectl taint node node-b node.kubernetes.io/out-of-service=nodeshutdown:NoExecute');
  await app.runsOn(pod, 'node-a');
  assert.deepEqual(await app.read(pod), [line, line]);
  await prometheus.sees(
    'attach_detach_controller_attachdetach_controller_forced_detaches{reason="out-of-service"} > 0',
  );
}
