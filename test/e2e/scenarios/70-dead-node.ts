import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { isReady, nodeRef, until } from '../cluster.ts';
import { binderOf, leaderOf, podsOf, THREE } from '../release.ts';
import { createApp } from '../workloads.ts';

export const title =
  "the leaders' node is killed: the standbys carry on, and once it is tainted its pod moves with its data";

const onNodeA = async (cluster, controller) =>
  (await podsOf(cluster, controller)).filter(({ spec }) => spec.nodeName === 'node-a');

/** Resolves with the standby on node-a. */
async function leadFromNodeB(cluster, controller) {
  await until(`${controller} is led from node-b`, async () => {
    const leader = await leaderOf(cluster, controller);
    if (leader.spec.nodeName === 'node-b') return true;
    await cluster.api.remove(leader, 30);
  });
  return until(`${controller} has a standby`, async () => (await onNodeA(cluster, controller))[0]);
}

export default async function (cluster) {
  const { backend, prometheus } = cluster;
  const app = await createApp(cluster, 'dead-node');
  const pod = await app.statefulSet('node-b');
  const line = randomUUID();
  await app.write(pod, line);

  const standbys = await Promise.all(THREE.map((controller) => leadFromNodeB(cluster, controller)));
  await cluster.killNode('node-b');
  const killedAt = performance.now();
  const report = (what) =>
    console.log(`    ${what} ${Math.round((performance.now() - killedAt) / 1000)} s after the kill`);
  await binderOf(app, 'meanwhile');
  report('a claim was bound');
  for (const [index, controller] of THREE.entries()) {
    await until(`${controller} has a standby again`, async () => (await onNodeA(cluster, controller)).length === 2);
    assert.equal((await leaderOf(cluster, controller)).metadata.uid, standbys[index].metadata.uid);
  }
  report('every controller had a new standby');
  await app.until(nodeRef('node-b'), 'is NotReady', (node) => !isReady(node));
  assert.deepEqual(Object.keys(backend.volume('dead-node-data').attached), ['node-b']);

  await cluster.shell('kubectl taint node node-b node.kubernetes.io/out-of-service=nodeshutdown:NoExecute');
  await app.runsOn(pod, 'node-a');
  assert.deepEqual(await app.read(pod), [line, line]);
  await prometheus.sees(
    'attach_detach_controller_attachdetach_controller_forced_detaches{reason="out-of-service"} > 0',
  );

  await cluster.restartNode('node-b');
  await cluster.shell('kubectl taint node node-b node.kubernetes.io/out-of-service-');
  await app.runsOn((await app.workload('after', 'node-b')).pod, 'node-b');
}
