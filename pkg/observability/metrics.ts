import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from 'prom-client';

import { excerpt } from '../model/error-text.ts';

export type Labels = Readonly<Record<string, string>>;
export type Sample = readonly [labels: Labels, value: number];
export type { Counter, Histogram };

/** The buckets of upstream's storage histograms. */
export const STORAGE_BUCKETS = [0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 25, 50, 120, 300, 600];

const MAX_LABEL_BYTES = 253;

/** For a value that no API validates, such as an annotation. Valid names come through unchanged. */
export const labelValue = (text: string): string =>
  text.length <= MAX_LABEL_BYTES && /^[ -~]*$/.test(text) ? text : excerpt(text, MAX_LABEL_BYTES);

const withSafeValues = (labels: Labels): Labels =>
  Object.fromEntries(Object.entries(labels).map(([name, value]) => [name, labelValue(value)]));

/** The metrics of one process. Asking twice for one name gives the same metric. */
export class Metrics {
  readonly #registry = new Registry();
  readonly #sources = new Map<string, Set<() => Iterable<Sample>>>();
  readonly contentType: string = this.#registry.contentType;

  counter(name: string, help: string, labelNames: readonly string[] = []): Counter {
    const known = this.#registry.getSingleMetric(name);
    return known instanceof Counter ? known : new Counter({ name, help, labelNames, registers: [this.#registry] });
  }

  histogram(name: string, help: string, labelNames: readonly string[], buckets: number[] = STORAGE_BUCKETS): Histogram {
    const known = this.#registry.getSingleMetric(name);
    return known instanceof Histogram
      ? known
      : new Histogram({ name, help, labelNames, buckets, registers: [this.#registry] });
  }

  /**
   * A gauge that is read from `source` at each scrape, until the signal is aborted. A replica that stops leading
   * thereby stops reporting the cluster's state, and a sum over replicas stays right. Equal labels add up.
   */
  gauge(
    name: string,
    help: string,
    labelNames: readonly string[],
    source: () => Iterable<Sample>,
    signal?: AbortSignal,
  ): void {
    if (signal?.aborted) return;
    const sources = this.#sources.get(name) ?? this.#newGauge(name, help, labelNames);
    sources.add(source);
    signal?.addEventListener('abort', () => sources.delete(source), { once: true });
  }

  #newGauge(name: string, help: string, labelNames: readonly string[]): Set<() => Iterable<Sample>> {
    const sources = new Set<() => Iterable<Sample>>();
    this.#sources.set(name, sources);
    new Gauge({
      name,
      help,
      labelNames,
      registers: [this.#registry],
      collect() {
        this.reset();
        for (const source of sources) for (const [labels, value] of source()) this.inc(withSafeValues(labels), value);
      },
    });
    return sources;
  }

  addProcessMetrics(): void {
    // Sampling the event loop at the default 10 ms would be most of an idle process's CPU time.
    collectDefaultMetrics({ register: this.#registry, eventLoopMonitoringPrecision: 500 });
    // These gauges are named like counters, which Prometheus' linter refuses. Each is the sum of a gauge that stays.
    for (const kind of ['handles', 'requests', 'resources'])
      this.#registry.removeSingleMetric(`nodejs_active_${kind}_total`);
  }

  render(): Promise<string> {
    return this.#registry.metrics();
  }
}
