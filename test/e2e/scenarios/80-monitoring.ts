import assert from 'node:assert/strict';
import { RELEASE } from '../commands.ts';
import { leaderOf, metricsOf, THREE } from '../release.ts';
import { PROTECTION_AND_EPHEMERAL, renderMonitoring } from '../render.ts';
import { run } from '../shell.ts';
import { createApp } from '../workloads.ts';

export const title = 'every query of the dashboard and the alerts finds series in Prometheus, and promtool agrees';

/** kube-controller-manager's names, which existing dashboards use and the linter would have otherwise. */
const UPSTREAM_NAMES =
  /^(attach_detach_controller_attachdetach_controller_forced_detaches|volume_operation_total_errors|pv_collector_\w+_count|attachdetach_controller_total_volumes|storage_count_attachable_volumes_in_use) /;

/** A pattern picks out failures, which a healthy cluster lacks; for those it is the label that must exist. */
const selectorsOf = (query) =>
  query.match(/\w+\{.*?\}/g).map((selector) => selector.replace(/(=~|!~|!=)"[^"]*"/g, '!=""'));

export default async function (cluster) {
  const { prometheus } = cluster;
  const app = await createApp(cluster, 'monitoring');
  await app.claim('stuck', { storageClassName: '' });
  await app.volume('spare', { accessModes: ['ReadOnlyMany'] });
  await prometheus.sees('volume_controllers_waiting{controller="pv-binder",queue="claims"} > 0');
  await prometheus.sees(
    'pv_collector_unbound_pvc_count{namespace="monitoring"} and on () pv_collector_unbound_pv_count',
  );

  const { alerts, dashboard } = await renderMonitoring();
  const missing = [];
  for (const selector of new Set(alerts.flatMap(({ expr }) => selectorsOf(expr))))
    if ((await prometheus.ask('series', { 'match[]': selector })).length === 0) missing.push(selector);
  for (const { expr, legendFormat } of dashboard.panels.flatMap(({ targets }) => targets)) {
    const series = await prometheus.ever(expr.replaceAll('$job', RELEASE).replaceAll('$__rate_interval', '1m'));
    const labels = legendFormat.match(/(?<=\{\{)\w+/g) ?? [];
    if (!series.some(({ metric }) => labels.every((label) => label in metric))) missing.push(expr);
  }
  assert.deepEqual(missing, []);
  const { groups } = await prometheus.ask('rules');
  assert.deepEqual(
    groups.flatMap(({ rules }) => rules.map(({ health }) => health)),
    alerts.map(() => 'ok'),
  );
  assert.deepEqual(await prometheus.ever('volume_controllers_foreign_writes_total > 0'), []);
  await prometheus.sees('ALERTS{alertname="VolumeForceDetached",alertstate="firing"}');

  for (const controller of [...THREE, ...PROTECTION_AND_EPHEMERAL.slice(-1)]) {
    const input = await metricsOf(await leaderOf(cluster, controller));
    const complaints = await run('promtool', ['check', 'metrics'], { input }).catch((error) => error.output);
    assert.deepEqual(
      complaints.split('\n').filter((line) => line && !UPSTREAM_NAMES.test(line)),
      [],
    );
  }

  const peak = async (query) => Number((await prometheus.now(query))[0].value[1]);
  const memory = await peak('max(max_over_time(process_resident_memory_bytes[1h]))');
  const cpu = await peak('quantile(0.5, rate(process_cpu_seconds_total[1m]))');
  console.log(
    `    largest pod: ${Math.round(memory / 2 ** 20)} MiB resident; median pod: ${Math.round(cpu * 1000)}m CPU`,
  );
}
