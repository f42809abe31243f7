import { loadAll } from 'js-yaml';
import { CHART, RELEASE } from './commands.ts';
import { run } from './shell.ts';

const on = { enabled: true };
export const MONITORING = { metrics: { serviceMonitor: on, prometheusRule: on, dashboard: on } };
export const PROTECTION_AND_EPHEMERAL = ['pvc-protection', 'pv-protection', 'vac-protection', 'ephemeral-volume'];

/** The chart's objects, hooks included. */
export async function render(values = {}, options = {}) {
  const { helm = process.env.HELM_4, release = RELEASE, chart = CHART, flags = [] } = options;
  const args = ['template', release, chart, `--namespace=${RELEASE}`, '--values=-', ...flags];
  return loadAll(await run(helm, args, { input: JSON.stringify(values) })).filter(Boolean);
}

export const ofKind = (objects, ...kinds) => objects.filter(({ kind }) => kinds.includes(kind));

/** The end-to-end release has the alerts and the dashboard off, and so does not run `findings`. */
const WITHOUT_FINDINGS = { controllers: { findings: { enabled: false } } };

/** The rule groups of a live release, a dry run and a takeover, the dashboard and the ServiceMonitor. */
export async function renderMonitoring(values = WITHOUT_FINDINGS) {
  const modes = [{}, { dryRun: on }, { takeover: on }];
  const [live, dry, takeover] = await Promise.all(modes.map((mode) => render({ ...MONITORING, ...values, ...mode })));
  const rulesOf = (objects) => ofKind(objects, 'PrometheusRule')[0].spec;
  return {
    rules: { live: rulesOf(live), dry: rulesOf(dry), takeover: rulesOf(takeover) },
    alerts: [live, dry, takeover].flatMap((objects) => rulesOf(objects).groups.flatMap(({ rules }) => rules)),
    dashboard: JSON.parse(Object.values(ofKind(live, 'ConfigMap')[0].data)[0]),
    monitor: ofKind(live, 'ServiceMonitor')[0].spec,
  };
}
