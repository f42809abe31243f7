import assert from 'node:assert/strict';
import { NODES } from '../cluster.ts';
import { COMMANDS, RELEASE } from '../commands.ts';
import { leaderOf, podsOf, THREE } from '../release.ts';
import { MIB } from '../workloads.ts';

export const title = 'the preflight names the flag; with it set, helm install and helm test pass (Helm 4)';
export const always = true;

export default async function (cluster) {
  const { api } = cluster;
  const namespace = { kind: 'Namespace', metadata: { name: RELEASE } };
  if (!(await api.get(namespace))) await api.create(namespace);
  await api.patch(namespace, { metadata: { labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } } });

  const refusal = await cluster.shell(COMMANDS.install).then(
    () => assert.fail('the install went ahead beside the built-in controllers'),
    (error) => error.output,
  );
  const [flag] = refusal.match(/--controllers=\*[\w,-]+/) ?? assert.fail(`no flag is named in:\n${refusal}`);
  assert.deepEqual(await podsOf(cluster), []);
  await cluster.runControllerManager(flag);
  await cluster.shell(`helm uninstall ${RELEASE} --namespace ${RELEASE}`);

  const notes = await cluster.shell(COMMANDS.install);
  assert.ok(notes.includes(`${flag}\n`), `the notes name another flag than ${flag}:\n${notes}`);
  for (const controller of THREE) {
    await leaderOf(cluster, controller);
    assert.deepEqual((await podsOf(cluster, controller)).map(({ spec }) => spec.nodeName).sort(), NODES);
  }
  assert.match(await cluster.shell(COMMANDS.test), /Phase:\s+Succeeded/);

  const flowSchemaOf = (path) =>
    cluster.shell(
      `kubectl get --raw '${path}' -v=8 --as=system:serviceaccount:${RELEASE}:${RELEASE}-expand 2>&1 | grep -i flowschema-uid`,
    );
  for (const [name, path] of [
    ['leases', `/apis/coordination.k8s.io/v1/namespaces/${RELEASE}/leases/volume-controllers-expand`],
    ['work', '/api/v1/persistentvolumes?limit=1'],
  ]) {
    const apiVersion = 'flowcontrol.apiserver.k8s.io/v1';
    const { metadata } = await api.get({ apiVersion, kind: 'FlowSchema', metadata: { name: `${RELEASE}-${name}` } });
    assert.ok((await flowSchemaOf(path)).includes(metadata.uid), `${path} is not under the FlowSchema for ${name}`);
  }

  const script = 'JSON.stringify([process.getuid(), v8.getHeapStatistics().heap_size_limit, fs.readdirSync("/app")])';
  const pod = await leaderOf(cluster, 'expand');
  const [user, heapLimit, files] = JSON.parse(await cluster.exec(pod, 'node', '--print', script));
  assert.equal(user, 65532);
  assert.equal(pod.spec.containers[0].resources.limits.memory, '1Gi');
  assert.ok(heapLimit >= 768 * MIB && heapLimit < 1024 * MIB, `the heap may grow to ${heapLimit / MIB} MiB`);
  assert.ok(!files.includes('node_modules'));
}
