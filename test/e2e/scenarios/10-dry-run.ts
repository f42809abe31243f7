import assert from 'node:assert/strict';
import { until } from '../cluster.ts';
import { COMMANDS, RELEASE } from '../commands.ts';
import { PROTECTION_AND_EPHEMERAL } from '../render.ts';
import { createApp } from '../workloads.ts';

export const title = 'a dry run beside kube-controller-manager only reads, and reports a divergence (Helm 3)';

export default async function (cluster) {
  const { api, prometheus } = cluster;
  const values = ['dryRun.enabled=true', 'dryRun.gracePeriod=3s', 'allInOne=true'];
  values.push(...PROTECTION_AND_EPHEMERAL.map((name) => `controllers.${name}.enabled=true`));
  await cluster.shell(`${COMMANDS.install} --set ${values.join()}`, process.env.HELM_3);
  const app = await createApp(cluster, 'resident');

  cluster.signalControllerManager('SIGSTOP');
  // It stays for the scenarios that follow: an attachment of kube-controller-manager's, which ours must keep.
  const { pod } = await app.workload('app', 'node-a');
  await prometheus.sees('volume_controllers_dry_run_divergent{controller="pv-binder"} > 0');
  cluster.signalControllerManager('SIGCONT');
  await app.runsOn(pod, 'node-a');
  await prometheus.sees('up == 1 unless on (instance) volume_controllers_dry_run_divergent');

  const verbs = new Set(cluster.audit().map(({ verb }) => verb));
  assert.deepEqual(verbs.add('get').add('list'), new Set(['get', 'list', 'watch']));
  await cluster.shell(`helm uninstall ${RELEASE} --namespace ${RELEASE}`, process.env.HELM_3);
  await until('the dry run has ended', async () => (await api.list('Pod', { namespace: RELEASE })).length === 0);
}
