import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { afterAll, beforeAll, expect } from '@jest/globals';
import { freePort } from '../../pkg/sandbox/control-plane/child.ts';
import { boundClaim, COOLDOWN, filled, finishResize, growsTo, LIMIT, requestOf } from '../support/kubelet-stats.ts';
import { serve } from '../support/proxy.ts';
import { useCluster } from '../support/suite.ts';
import { findPrometheus } from '../support/tools.ts';
import { eventually } from '../support/wait.ts';

const METRICS = {
  availableBytes: 'available_bytes',
  capacityBytes: 'capacity_bytes',
  inodes: 'inodes',
  inodesFree: 'inodes_free',
};
const suite = useCluster();
const { scenario } = suite;

/** What the kubelets' /metrics would show: each entry has `labels` and `figures`. */
const exported = new Set();
let exporter, controller;
let scrapes = 0;

function exposition() {
  const lines = Object.entries(METRICS).flatMap(([figure, name]) =>
    [...exported]
      .filter(({ figures }) => figures[figure] !== undefined)
      .map(({ labels, figures }) => {
        const pairs = Object.entries(labels).map(([label, value]) => `${label}="${value}"`);
        return `kubelet_volume_stats_${name}{${pairs.join()}} ${figures[figure]}\n`;
      }),
  );
  return lines.join('');
}

beforeAll(async () => {
  const { plane } = suite.cluster;
  exporter = await serve(
    createServer((_request, response) => {
      scrapes++;
      response.writeHead(200, { 'content-type': 'text/plain; version=0.0.4' }).end(exposition());
    }),
  );
  const job = {
    job_name: 'kubelet',
    scrape_interval: '250ms',
    static_configs: [{ targets: [`127.0.0.1:${exporter.port}`] }],
  };
  writeFileSync(plane.file('prometheus.json'), JSON.stringify({ scrape_configs: [job] }));
  const address = `127.0.0.1:${await freePort()}`;
  const prometheus = plane.launch('prometheus', findPrometheus(), [
    ...[`--config.file=${plane.file('prometheus.json')}`, `--storage.tsdb.path=${plane.file('tsdb')}`],
    ...[`--web.listen-address=${address}`, `--web.external-url=http://${address}/prefix`],
  ]);
  await eventually('Prometheus scrapes', () => scrapes > 0 || !prometheus.alive(), 120);
  if (!prometheus.alive()) throw new Error(`Prometheus has stopped: ${prometheus.output()}`);
  controller = await suite.cluster.run([
    ...['--controllers=autogrow', '--usage-interval=250ms'],
    ...[`--prometheus-url=http://someone:a-password@${address}/prefix/`, '--prometheus-selector=cluster="ours"'],
  ]);
}, 300_000);
afterAll(() => exporter?.close());

/** Resolves with the claim of 10Gi, and a function that adds a series of it. */
async function mounted(w, name) {
  const claim = await boundClaim(w, name, 10, { annotations: { [LIMIT]: '100Gi', [COOLDOWN]: '0s' } });
  await w.api.patchStatus(await w.pod(name, { metadata: { name: 'a' } }, [claim]), { phase: 'Running' });
  function report(figures, labels) {
    const series = {
      labels: { cluster: 'ours', namespace: w.id, persistentvolumeclaim: name, node: 'a', ...labels },
      figures,
    };
    exported.add(series);
    return series;
  }
  return [claim, report];
}

async function aFewRounds() {
  const reads = () => controller.metric('volume_controllers_usage_reads_total', { result: 'success' });
  const before = { scrapes, reads: await reads() };
  await eventually(
    'scraped and read again',
    async () => scrapes >= before.scrapes + 5 && (await reads()) >= before.reads + 5,
  );
}

scenario('grows by bytes and by inodes, and not again from figures that are only scraped again', async (w) => {
  await w.storageClass({ allowVolumeExpansion: true });
  const [[data, reportData], [files, reportFiles]] = [await mounted(w, 'data'), await mounted(w, 'files')];
  const series = reportData(filled(10, 90));
  reportFiles(filled(10, 10, { inodesFree: 5 }), { namespace: 'monitoring', exported_namespace: w.id });
  await growsTo(w, files, '12Gi');
  await growsTo(w, data, '12Gi');

  series.figures = filled(12, 92);
  await aFewRounds();
  await finishResize(w, data);
  await aFewRounds();
  expect(await requestOf(w, data)).toBe('12Gi');
  series.figures = filled(12, 93);
  await growsTo(w, data, '15Gi');
});

scenario("ignores another cluster's series and another node's, and takes a missing one for unknown", async (w) => {
  await w.storageClass({ allowVolumeExpansion: true });
  const [[roomy, reportRoomy], [partial, reportPartial]] = [await mounted(w, 'roomy'), await mounted(w, 'partial')];
  reportRoomy(filled(10, 99), { cluster: 'another' });
  reportRoomy(filled(10, 99), { node: 'b' });
  reportPartial(filled(10, 1, { availableBytes: undefined }));
  await aFewRounds();
  reportRoomy(filled(10, 10));
  await w.event(partial, 'UsageMissing', /Prometheus has no recent/);
  expect([await requestOf(w, roomy), await requestOf(w, partial), await w.events(roomy)]).toEqual(['10Gi', '10Gi', []]);
  expect(controller.output()).not.toContain('a-password');
});
