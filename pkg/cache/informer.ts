import type { Client } from '../kube/client.ts';
import { ApiError, isExpired, isNotFound, isThrottled } from '../kube/errors.ts';
import { WatchStreamError, type WatchEvent } from '../kube/watch-stream.ts';
import { messageOf } from '../model/error-text.ts';
import type { Kind } from '../model/kinds.ts';
import { keyOf, metaOf, type Meta } from '../model/meta.ts';
import type { WireObject } from '../model/wire.ts';
import type { Logger } from '../observability/log.ts';
import type { Counter, Metrics } from '../observability/metrics.ts';
import { backoffDelay } from '../time/backoff.ts';
import type { Clock } from '../time/clock.ts';
import { childController, Monitor, sleep } from '../time/waiting.ts';
import { MutationCache, type Baseline } from './mutation-cache.ts';

export interface InformerServices {
  readonly client: Client;
  readonly clock: Clock;
  readonly log: Logger;
  readonly metrics: Metrics;
}

/** Hears that the server has contradicted a cache, which must then be thrown away with all that was derived from it. */
export type OnNewHistory = (resource: string, evidence: string) => void;

const RECONNECT = { initialMs: 100, maxMs: 5000 };
/** A watch that lasted this long was a working one, however it ended. */
const STABLE_AFTER_MS = 1000;
const RESTART_LIST_WITHIN_MS = 1000;
const RECHECK_MISSING_API_MS = 300_000;

/** Whether watching on from the same version can never work. */
function needsList(error: unknown): boolean {
  if (!(error instanceof ApiError)) return true;
  return (
    isExpired(error) ||
    isNotFound(error) ||
    error.cause instanceof WatchStreamError ||
    /too large resource version/i.test(error.message)
  );
}

/**
 * Keeps the cache of one kind current: a paged list, then a watch, and again whenever either fails.
 *
 * After an etcd restore a watch can resume without complaint and never mention what was rolled back. So a watch is
 * trusted to resume only if the last one ran to its timeout, or ended cleanly on the connection that serves the new one.
 */
export class Informer<T extends Meta> {
  readonly kind: Kind<T>;
  readonly cache: MutationCache<T>;
  readonly #services: InformerServices;
  readonly #malformed: Counter;
  readonly #progress = new Monitor();
  /** Lists are numbered as they begin. One is due while `#listed` is below `#wanted`. */
  #begun = 0;
  #begunAt = 0;
  #listed = 0;
  #wanted = 1;
  #watching = false;
  #interrupted = false;
  /** The connection of the last watch, unless that ran to its timeout. */
  #lastWatch: { connection: unknown } | undefined;
  #problem: string | undefined;
  #failingSince: number | undefined;
  #attempt: AbortController | undefined;

  constructor(kind: Kind<T>, services: InformerServices, onNewHistory: OnNewHistory) {
    this.kind = kind;
    this.cache = new MutationCache(services.clock, {
      remembersDeleted: kind.remembersDeleted,
      onNewHistory: (evidence) => onNewHistory(kind.resource.plural, evidence),
    });
    this.#services = services;
    this.#problem = `${kind.resource.plural} are not listed yet`;
    this.#malformed = services.metrics.counter(
      'volume_controllers_malformed_objects_total',
      'Objects that could not be read.',
      ['resource'],
    );
  }

  /** Why the cache cannot be kept current, if it cannot. */
  get problem(): string | undefined {
    return this.#problem;
  }

  /** Whether changes are arriving as they happen. */
  get watching(): boolean {
    return this.#watching;
  }

  /** How long every attempt to list or watch has failed, if the last one did. */
  get failingForMs(): number | undefined {
    return this.#failingSince === undefined ? undefined : this.#services.clock.monotonic() - this.#failingSince;
  }

  /** True from a break in the watch until a list has shown that the server still has the same history. */
  get interrupted(): boolean {
    return this.#interrupted;
  }

  verified(signal: AbortSignal): Promise<void> {
    return this.#progress.until(() => !this.#interrupted, signal);
  }

  synced(signal: AbortSignal): Promise<void> {
    return this.#progress.until(() => this.#watching, signal);
  }

  /**
   * Resolves once the cache holds every change that was made before this call. It lists again, because a watch
   * cannot tell a quiet resource from a late one.
   */
  catchUp(signal: AbortSignal): Promise<void> {
    const list = (this.#wanted = this.#begun + 1);
    // Controllers of one process win their Leases moments apart. Starting a young list again lets them share it.
    const isYoung =
      this.#listed < this.#begun && this.#services.clock.monotonic() - this.#begunAt < RESTART_LIST_WITHIN_MS;
    if (this.#watching || isYoung) this.#attempt?.abort();
    return this.#progress.until(() => this.#listed >= list && this.#watching, signal);
  }

  async run(signal: AbortSignal): Promise<void> {
    const { clock } = this.#services;
    for (let failures = 0; !signal.aborted;) {
      const attempt = (this.#attempt = childController(signal));
      const began = clock.monotonic();
      let retryAfterMs = 0;
      try {
        await this.#follow(attempt.signal);
      } catch (error) {
        if (!attempt.signal.aborted) this.#failed(error);
        if (error instanceof ApiError) retryAfterMs = Math.min(error.retryAfterMs ?? 0, RECONNECT.maxMs);
      }
      const wasStable = this.#watching && clock.monotonic() - began > STABLE_AFTER_MS;
      const wasRestarted = attempt.signal.aborted;
      attempt.abort();
      this.#watching = false;
      if (wasStable) failures = 0;
      else if (!wasRestarted)
        await sleep(clock, Math.max(retryAfterMs, backoffDelay(RECONNECT, ++failures, clock.random())), signal);
    }
  }

  #failed(error: unknown): void {
    const { clock, log } = this.#services;
    if (needsList(error)) this.#wanted = this.#begun + 1;
    if (!isExpired(error)) {
      this.#problem = messageOf(error);
      this.#failingSince ??= clock.monotonic();
      // A 429 comes from a server that is up, so no restore hides behind it.
      if (!isThrottled(error)) this.#interrupted = true;
    }
    log[isExpired(error) ? 'debug' : 'warn']('cannot follow a resource; trying again', {
      resource: this.kind.resource.plural,
      error: messageOf(error),
    });
  }

  /** Throws if the object is malformed. */
  project(wire: WireObject): T | undefined {
    return this.kind.project(wire as never);
  }

  async #follow(signal: AbortSignal): Promise<void> {
    const client = this.#services.client.with({ signal });
    let served = true;
    while (this.#listed < this.#wanted) {
      const number = ++this.#begun;
      this.#begunAt = this.#services.clock.monotonic();
      served = await this.cache.during((baseline) => this.#list(client, baseline));
      this.#listed = number;
      this.#interrupted = false;
      this.#lastWatch = undefined;
      this.#progress.changed();
    }
    if (!served) {
      this.#opened(undefined);
      await sleep(this.#services.clock, RECHECK_MISSING_API_MS, signal);
      this.#wanted = this.#begun + 1;
      return;
    }
    const ending = await client.watch(this.kind.resource, this.kind, this.cache.lastSyncVersion, {
      open: (connection) => this.#opened(connection),
      event: (event) => this.#apply(event),
    });
    if (ending === 'timeout') this.#lastWatch = undefined;
  }

  #opened(connection: unknown): void {
    this.#failingSince = undefined;
    if (this.#lastWatch && this.#lastWatch.connection !== connection) this.#interrupted = true;
    // The list waits until a watch opens, so that a server which refuses watches is not asked for list after list.
    if (this.#interrupted) this.#wanted = this.#begun + 1;
    if (this.#listed < this.#wanted) return this.#attempt?.abort();
    this.#lastWatch = { connection };
    this.#watching = true;
    this.#problem = undefined;
    this.#progress.changed();
  }

  /** False if the server does not have this optional API. */
  async #list(client: Client, baseline: Baseline): Promise<boolean> {
    const { cache } = this;
    const begin = (version: string) => {
      cache.checkListVersion(baseline, version);
      return cache.beginList(version);
    };
    let list: ReturnType<typeof begin> | undefined;
    try {
      const version = await client.each(this.kind.resource, this.kind, (wire, { resourceVersion }) => {
        list ??= begin(resourceVersion);
        const item = this.#projectOrReport(wire);
        if (item) cache.checkItem(baseline, item);
        list.item(metaOf(wire), item);
      });
      (list ?? begin(version)).end();
    } catch (error) {
      if (!this.kind.optional || !isNotFound(error)) throw error;
      if (this.#listed === 0)
        this.#services.log.info('the server does not have this API; doing without', {
          resource: this.kind.resource.plural,
        });
      cache.clear();
      return false;
    }
    return true;
  }

  #apply({ type, object }: WatchEvent): void {
    const isNews = type === 'DELETED' || (type !== 'BOOKMARK' && !this.cache.has(object));
    const item = isNews ? this.#projectOrReport(object) : undefined;
    if (type === 'DELETED') this.cache.observeDeletion(metaOf(object), item);
    else if (item) this.cache.observe(item);
    if (object.metadata?.resourceVersion) this.cache.advance(object.metadata.resourceVersion);
  }

  /** A malformed object leaves its last good version in the store. */
  #projectOrReport(wire: WireObject): T | undefined {
    try {
      return this.project(wire);
    } catch (error) {
      const resource = this.kind.resource.plural;
      const key = keyOf({ namespace: wire.metadata?.namespace, name: wire.metadata?.name ?? '' });
      this.#malformed.inc({ resource });
      this.#services.log.warn('skipping a malformed object', { resource, key, error: messageOf(error) });
      return undefined;
    }
  }
}
