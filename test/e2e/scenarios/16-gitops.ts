import assert from 'node:assert/strict';
import { join } from 'node:path';
import { STATE, until } from '../cluster.ts';
import { CHART, RELEASE } from '../commands.ts';
import { binderOf, podsOf } from '../release.ts';
import { createApp } from '../workloads.ts';

export const title = 'the rendered chart applies again and again, takes over, and leaves no test objects';

export default async function (cluster) {
  const { api } = cluster;
  const namespace = { kind: 'Namespace', metadata: { name: RELEASE } };
  if (!(await api.get(namespace))) await api.create(namespace);
  const app = await createApp(cluster, 'gitops');
  const file = join(STATE, 'rendered.yaml');
  const template = `helm template ${RELEASE} ${CHART} --namespace ${RELEASE} --set image.repository="$IMAGE"`;
  const apply = (values) =>
    cluster.shell(
      `${template} --set takeover.enabled=true,allInOne=true,replicas=1 ${values} >${file} && kubectl apply -f ${file}`,
    );

  await apply('');
  await apply('');
  await until('the pod is ready', async () => (await podsOf(cluster)).length);
  assert.equal(await binderOf(app, 'applied'), 'volume-controllers');
  await apply('--set podLabels.changed=again');
  assert.deepEqual(await api.list('PersistentVolumeClaim', { namespace: RELEASE }), []);

  // The pods go first, and the policies once kube-controller-manager has restarted.
  const restarts = cluster.controllerManagerRestarts();
  await cluster.shell(`kubectl scale deployments --all --replicas=0 --namespace ${RELEASE}`);
  await until('kube-controller-manager restarts', () => cluster.controllerManagerRestarts() > restarts);
  await cluster.revoking(async () => {
    await cluster.shell(`kubectl delete -f ${file} && kubectl delete jobs --all --namespace ${RELEASE}`);
    await until('every pod is gone', async () => (await api.list('Pod', { namespace: RELEASE })).length === 0);
  });
}
