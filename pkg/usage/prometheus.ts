import { once } from 'node:events';
import { get as httpGet, type IncomingMessage } from 'node:http';
import { get as httpsGet } from 'node:https';
import { ItemSplitter } from '../kube/item-splitter.ts';
import { readTextFile } from '../kube/user-files.ts';
import { keyOf } from '../model/meta.ts';
import { usageFrom, type Usage } from '../model/usage.ts';
import { isJsonObject, parseJson } from '../model/wire.ts';

export interface PrometheusSettings {
  readonly url: URL;
  /** Label matchers, such as `cluster="prod"`. */
  readonly selector?: string;
  readonly tokenFile?: string;
}

/** How far back a scrape is looked for. */
export const LOOKBACK_MS = 180_000;
const MAX_SERIES_BYTES = 2 ** 20;
const MAX_REPLY_BYTES = 2 ** 29;

/** The first chooses the scrape, and the others are taken from that same one. */
const METRICS = {
  availableBytes: 'kubelet_volume_stats_available_bytes',
  capacityBytes: 'kubelet_volume_stats_capacity_bytes',
  inodes: 'kubelet_volume_stats_inodes',
  inodesFree: 'kubelet_volume_stats_inodes_free',
};

interface Series {
  readonly claimKey: string;
  readonly node: string | undefined;
  readonly instance: unknown;
  readonly cluster: unknown;
  /** Seconds since the epoch, and the value as text. Oldest first. */
  readonly points: readonly (readonly unknown[])[];
}

function seriesIn(json: Buffer): Series | undefined {
  const series = parseJson(json.toString());
  if (!isJsonObject(series) || !isJsonObject(series.metric)) return undefined;
  const { metric, values = [series.value] } = series;
  // Without honor_labels, the scrape's own namespace displaces the claim's.
  const namespace = metric.exported_namespace ?? metric.namespace;
  const { persistentvolumeclaim: name, node, instance, cluster } = metric;
  if (typeof namespace !== 'string' || typeof name !== 'string' || !Array.isArray(values)) return undefined;
  return {
    claimKey: keyOf({ namespace, name }),
    node: typeof node === 'string' ? node : undefined,
    instance,
    cluster,
    points: values.filter((point) => Array.isArray(point)),
  };
}

function readToken(path: string): string {
  const token = readTextFile(path).trim();
  if (!token) throw new Error(`the token file ${path} is empty`);
  return token;
}

/** It asks for a range, because an instant query gives the time of the query instead of that of the scrape. */
async function eachSeries(
  { url, selector, tokenFile }: PrometheusSettings,
  metric: string,
  signal: AbortSignal,
  onSeries: (series: Series) => void,
): Promise<void> {
  const target = new URL(url);
  target.pathname = `${url.pathname.replace(/\/+$/, '')}/api/v1/query`;
  target.searchParams.set('query', `${metric}${selector ? `{${selector}}` : ''}[${LOOKBACK_MS / 1000}s]`);
  const headers = tokenFile ? { authorization: `Bearer ${readToken(tokenFile)}` } : {};
  const request = (url.protocol === 'https:' ? httpsGet : httpGet)(target, { headers, signal, agent: false });
  request.on('error', () => undefined);
  try {
    const [reply] = (await once(request, 'response', { signal })) as [IncomingMessage];
    if (reply.statusCode !== 200) throw new Error(`it answered ${String(reply.statusCode)}`);
    const splitter = new ItemSplitter({
      depth: 2,
      maxBytes: MAX_SERIES_BYTES,
      onItem(json) {
        const series = seriesIn(json);
        if (series) onSeries(series);
      },
    });
    let bytes = 0;
    for await (const chunk of reply as AsyncIterable<Buffer>) {
      if ((bytes += chunk.length) > MAX_REPLY_BYTES)
        throw new Error(`the reply is longer than the limit of ${MAX_REPLY_BYTES} bytes`);
      splitter.push(chunk);
    }
    const envelope = parseJson(splitter.envelope);
    if (!isJsonObject(envelope) || envelope.status !== 'success')
      throw new Error('the reply is not the result of a query');
  } finally {
    request.destroy();
  }
}

const numberIn = (point: readonly unknown[] | undefined): number | undefined =>
  typeof point?.[1] === 'string' ? Number.parseFloat(point[1]) : undefined;

type Scrape = { instance: unknown; seconds: number } & Partial<Record<keyof typeof METRICS, number>>;

/**
 * The usage of the claims that `isWanted`, by `namespace/name`. Of a claim's several series, the latest scrape counts,
 * and `measuredAt` is its time: the kubelet measured up to two minutes before.
 */
export async function readUsageFromPrometheus(
  settings: PrometheusSettings,
  isWanted: (claimKey: string, node: string | undefined) => boolean,
  signal: AbortSignal,
): Promise<Map<string, Usage>> {
  const scrapes = new Map<string, Scrape>();
  const clusters = new Set<unknown>();
  await eachSeries(settings, METRICS.availableBytes, signal, ({ claimKey, node, instance, cluster, points }) => {
    // A full volume of another cluster would grow the claim that has its name here.
    if (!settings.selector && clusters.add(cluster).size > 1)
      throw new Error('its series differ in the label cluster: choose this cluster with --prometheus-selector');
    const latest = points.at(-1);
    const seconds = Number(latest?.[0]);
    if (seconds > (scrapes.get(claimKey)?.seconds ?? 0) && isWanted(claimKey, node))
      scrapes.set(claimKey, { instance, seconds, availableBytes: numberIn(latest) });
  });
  for (const figure of ['capacityBytes', 'inodes', 'inodesFree'] as const)
    await eachSeries(settings, METRICS[figure], signal, ({ claimKey, instance, points }) => {
      const scrape = scrapes.get(claimKey);
      if (scrape && scrape.instance === instance)
        scrape[figure] ??= numberIn(points.find(([seconds]) => seconds === scrape.seconds));
    });
  const all = new Map<string, Usage>();
  for (const [claimKey, scrape] of scrapes) {
    const usage = usageFrom(scrape, scrape.seconds * 1000);
    if (usage) all.set(claimKey, usage);
  }
  return all;
}
