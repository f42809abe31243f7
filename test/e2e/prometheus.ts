import { join } from 'node:path';
import { start, STATE, until, writeState } from './cluster.ts';
import { RELEASE } from './commands.ts';
import { renderMonitoring } from './render.ts';

const ADDRESS = '127.0.0.1:9090';

/** The scrape job that the Prometheus Operator makes of a ServiceMonitor. */
function scrapeJob({ selector, endpoints: [endpoint] }, kubeconfig) {
  const keep = (label, regex) => ({ action: 'keep', source_labels: [`__meta_kubernetes_${label}`], regex });
  return {
    job_name: 'service-monitor',
    honor_labels: endpoint.honorLabels,
    kubernetes_sd_configs: [{ role: 'endpoints', kubeconfig_file: kubeconfig, namespaces: { names: [RELEASE] } }],
    relabel_configs: [
      ...Object.entries(selector.matchLabels).map(([key, value]) =>
        keep(`service_label_${key.replace(/\W/g, '_')}`, value),
      ),
      keep('endpoint_port_name', endpoint.port),
      { source_labels: ['__meta_kubernetes_pod_name'], target_label: 'pod' },
      ...endpoint.relabelings.map(({ targetLabel, ...rest }) => ({ ...rest, target_label: targetLabel })),
    ],
  };
}

/** A real Prometheus that scrapes the release through its Service and evaluates the chart's alerts. */
export async function startPrometheus({ kubeconfig }) {
  const { monitor, rules } = await renderMonitoring();
  const config = writeState('prometheus.json', {
    global: { scrape_interval: '3s', evaluation_interval: '5s' },
    rule_files: Object.entries(rules).map(([mode, groups]) => writeState(`${mode}-rules.json`, groups)),
    scrape_configs: [scrapeJob(monitor, kubeconfig)],
  });
  start('prometheus', process.env.PROMETHEUS, [
    `--config.file=${config}`,
    `--storage.tsdb.path=${join(STATE, 'prometheus')}`,
    `--web.listen-address=${ADDRESS}`,
  ]);
  const startedAt = Date.now() / 1000;

  async function ask(path, query = {}) {
    const reply = await (await fetch(`http://${ADDRESS}/api/v1/${path}?${new URLSearchParams(query)}`)).json();
    if (reply.status !== 'success') throw new Error(`${JSON.stringify(query)}: ${reply.error}`);
    return reply.data;
  }
  const now = async (query) => (await ask('query', { query })).result;
  return {
    ask,
    now,
    /** The series that the query has had at any time. */
    ever: async (query) =>
      (await ask('query_range', { query, start: startedAt, end: Date.now() / 1000, step: 1 })).result,
    sees: (query) => until(`Prometheus has ${query}`, async () => (await now(query)).length),
  };
}
