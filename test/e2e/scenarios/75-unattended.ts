import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { isReady, nodeRef } from '../cluster.ts';
import { leaderOf, upgrade } from '../release.ts';
import { createApp } from '../workloads.ts';

export const title = 'a node is killed under a writing StatefulSet, whose pod moves with its data and nobody acting';

const FAILOVER_AFTER_S = 5;
const ALLOWANCE_S = 20;

export default async function (cluster) {
  await upgrade(cluster, { failover: { enabled: true } });
  await leaderOf(cluster, 'failover');
  const app = await createApp(cluster, 'unattended');
  const annotations = { 'volume-controllers/failover-after': `${FAILOVER_AFTER_S}s` };
  await cluster.api.patch({ kind: 'StorageClass', metadata: { name: app.id } }, { metadata: { annotations } });
  const pod = await app.statefulSet('node-b');
  const line = randomUUID();
  await app.write(pod, line);
  await app.sh(pod, '(while date >>/data/log; do sync /data/log; sleep 0.2; done) </dev/null >/dev/null 2>&1 &');
  await app.sh(pod, 'until [ -s /data/log ]; do sleep 0.2; done; sync');

  await cluster.killNode('node-b');
  const killedAt = performance.now();
  const seconds = () => Math.round((performance.now() - killedAt) / 1000);
  await app.until(nodeRef('node-b'), 'is NotReady', (node) => !isReady(node));
  const notReadyAfter = seconds();
  await app.runsOn(pod, 'node-a');
  const runningAfter = seconds();
  console.log(`    NotReady ${notReadyAfter} s after the kill, and running elsewhere after ${runningAfter} s`);
  assert.ok(runningAfter - notReadyAfter <= FAILOVER_AFTER_S + ALLOWANCE_S);
  assert.deepEqual(await app.read(pod), [line, line]);
  assert.notEqual(await app.sh(pod, 'head -n 1 /data/log'), '');
  assert.equal((await app.events(pod, 'FailoverCompleted')).length, 1);

  await cluster.restartNode('node-b');
  await app.runsOn((await app.workload('after', 'node-b')).pod, 'node-b');
}
