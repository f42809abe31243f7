import { formatDuration } from '../../pkg/model/duration.ts';
import { excerpt, messageOf } from '../../pkg/model/error-text.ts';
import type { Usage } from '../../pkg/model/usage.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import { childController, sleep } from '../../pkg/time/waiting.ts';
import { KubeletReader, Kubelets, UnverifiedKubeletError } from '../../pkg/usage/kubelet.ts';
import { readUsageFromPrometheus, type PrometheusSettings } from '../../pkg/usage/prometheus.ts';
import type { PodLookup } from '../../pkg/usage/summary.ts';
import type { Reading } from '../../pkg/usage/track.ts';

export interface UsageSettings {
  readonly intervalMs: number;
  readonly kubeletAuthorityFile?: string;
  /** If absent, the kubelets are read. */
  readonly prometheus?: PrometheusSettings;
}

export interface Subscriber {
  readonly pods: PodLookup;
  /** The keys of the claims whose usage is wanted. */
  claimKeys(): Iterable<string>;
  /** The nodes that may have the claim mounted. None if its usage is not wanted. */
  nodesOf(claimKey: string): readonly string[];
  measured(claimKey: string, source: string, reading: Reading): void;
}

/** Why the figures of a claim that these nodes have mounted do not arrive, if its source tells. */
export type SourceProblem = (nodes: readonly string[]) => string | undefined;

const PROMETHEUS = 'Prometheus';
/** A busy kubelet can take seconds to answer, however short the interval is. */
const LEAST_TIMEOUT_MS = 10_000;
/** Reads begin this far apart, or closer if they would otherwise take more than half of the interval. */
const BETWEEN_READS_MS = 10;
const MAX_PROBLEM_BYTES = 300;

/** Runs reads that never wait for each other, and remembers what is wrong with each source. */
class Reads {
  readonly problems = new Map<string, string>();
  readonly #context: Context;
  readonly #subscriber: Subscriber;
  readonly #isScraped: boolean;
  readonly #underWay = new Set<string>();
  readonly #total;
  #lastRoundMs: number | undefined;

  constructor(context: Context, subscriber: Subscriber, isScraped: boolean) {
    const { metrics, signal } = context;
    this.#context = context;
    this.#subscriber = subscriber;
    this.#isScraped = isScraped;
    this.#total = metrics.counter('volume_controllers_usage_reads_total', 'Reads of a kubelet or of Prometheus.', [
      'result',
    ]);
    for (const result of ['success', 'unverified', 'error']) this.#total.inc({ result }, 0);
    metrics.gauge(
      'volume_controllers_usage_round_seconds',
      'How long the last round of reads took, until its slowest source had answered or been given up.',
      [],
      () => (this.#lastRoundMs === undefined ? [] : [[{}, this.#lastRoundMs / 1000]]),
      signal,
    );
  }

  /** Returns at once, so that a source that hangs does not put off the next round. */
  round(reads: () => Promise<unknown>[]): void {
    const { clock } = this.#context;
    const began = clock.monotonic();
    const all = reads();
    if (all.length) void Promise.all(all).then(() => (this.#lastRoundMs = clock.monotonic() - began));
  }

  isUnderWay(source: string): boolean {
    return this.#underWay.has(source);
  }

  /** Never rejects. */
  async read(
    source: string,
    { delayMs = 0, timeoutMs }: { delayMs?: number; timeoutMs: number },
    read: (signal: AbortSignal) => Promise<Map<string, Usage>>,
  ): Promise<void> {
    const { clock, log, signal } = this.#context;
    this.#underWay.add(source);
    await sleep(clock, delayMs, signal);
    if (signal.aborted) return;
    const deadline = childController(signal);
    const cancelTimer = clock.after(timeoutMs, () => deadline.abort());
    try {
      const askedAt = clock.monotonic();
      const all = await read(deadline.signal);
      const times = { isScraped: this.#isScraped, askedAt, receivedAt: clock.monotonic(), now: clock.now() };
      for (const [key, usage] of all) this.#subscriber.measured(key, source, { usage, ...times });
      this.#total.inc({ result: 'success' });
      if (this.problems.delete(source)) log.info('usage can be read again', { source });
    } catch (error) {
      this.#failed(
        source,
        deadline.signal.aborted ? new Error(`no answer within ${formatDuration(timeoutMs)}`) : error,
      );
    } finally {
      cancelTimer();
      deadline.abort();
      this.#underWay.delete(source);
    }
  }

  #failed(source: string, error: unknown): void {
    const { log, signal } = this.#context;
    if (signal.aborted) return;
    const isUnverified = error instanceof UnverifiedKubeletError;
    const remedy = isUnverified
      ? '. Give its authority with --kubelet-certificate-authority, or use --prometheus-url'
      : '';
    const problem = excerpt(messageOf(error), MAX_PROBLEM_BYTES) + remedy;
    if (this.problems.get(source) !== problem) log.warn('cannot read usage', { source, error: problem });
    this.problems.set(source, problem);
    this.#total.inc({ result: isUnverified ? 'unverified' : 'error' });
  }
}

function readKubelets(context: Context, settings: UsageSettings, subscriber: Subscriber): SourceProblem {
  const { intervalMs } = settings;
  const { credentials } = context.client;
  if (!credentials) throw new Error('reading kubelets takes a client with credentials');
  const kubelets = context.cachedClient(Kubelets);
  const reader = new KubeletReader(credentials, settings.kubeletAuthorityFile);
  const reads = new Reads(context, subscriber, false);

  function readNode(name: string, delayMs: number): Promise<void> {
    return reads.read(name, { delayMs, timeoutMs: Math.max(intervalMs / 3, LEAST_TIMEOUT_MS) }, async (signal) => {
      const kubelet = kubelets.get(name);
      if (!kubelet) throw new Error('the Node does not exist');
      return reader.read(kubelet, subscriber.pods, signal);
    });
  }
  function beginReads(): Promise<void>[] {
    const nodes = new Set<string>();
    for (const key of subscriber.claimKeys()) for (const node of subscriber.nodesOf(key)) nodes.add(node);
    for (const node of reads.problems.keys()) if (!nodes.has(node)) reads.problems.delete(node);
    // A tenant can name any node in a pod, and only those that exist take a turn.
    const due = [...nodes].filter((node) => kubelets.get(node) && !reads.isUnderWay(node));
    const gapMs = Math.min(BETWEEN_READS_MS, intervalMs / 2 / due.length);
    return due.map((node, index) => readNode(node, index * gapMs));
  }
  context.every(
    intervalMs,
    'read --kubelet-certificate-authority',
    () => new Promise<void>((done) => done(reader.loadAuthority())),
  );
  context.every(intervalMs, 'read the kubelets', () => Promise.resolve(reads.round(beginReads)));

  return (nodes) => {
    for (const node of nodes) {
      const problem = kubelets.get(node) ? reads.problems.get(node) : 'the Node does not exist';
      if (problem) return `the kubelet of node ${node} cannot be read: ${problem}`;
    }
    return undefined;
  };
}

function readPrometheus(
  context: Context,
  intervalMs: number,
  settings: PrometheusSettings,
  subscriber: Subscriber,
): SourceProblem {
  const reads = new Reads(context, subscriber, true);
  // Where a series names its node, that kubelet speaks only for its own pods here too.
  const isWanted = (key: string, node: string | undefined): boolean =>
    subscriber.nodesOf(key).some((name) => name === (node ?? name));
  const read = (): Promise<void> =>
    reads.read(PROMETHEUS, { timeoutMs: Math.max(intervalMs, LEAST_TIMEOUT_MS) }, (signal) =>
      readUsageFromPrometheus(settings, isWanted, signal),
    );
  context.every(intervalMs, 'read Prometheus', () =>
    Promise.resolve(reads.round(() => (reads.isUnderWay(PROMETHEUS) ? [] : [read()]))),
  );
  return () => {
    const problem = reads.problems.get(PROMETHEUS);
    return problem ? `Prometheus cannot be read: ${problem}` : 'Prometheus has no recent kubelet_volume_stats for it';
  };
}

/** Reads the usage of the subscriber's claims once in each interval, until the term ends. */
export function readUsage(context: Context, settings: UsageSettings, subscriber: Subscriber): SourceProblem {
  const { prometheus, intervalMs } = settings;
  return prometheus
    ? readPrometheus(context, intervalMs, prometheus, subscriber)
    : readKubelets(context, settings, subscriber);
}
