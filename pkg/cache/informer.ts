import { BRIEF_WATCH_S, type Client } from '../kube/client.ts';
import { ApiError, isExpired, isForbidden, isNotFound, isThrottled, isTransient } from '../kube/errors.ts';
import { WatchStreamError, type WatchEvent } from '../kube/watch-stream.ts';
import { messageOf } from '../model/error-text.ts';
import type { Kind } from '../model/kinds.ts';
import { keyOf, metaOf, type Meta } from '../model/meta.ts';
import type { WireObject } from '../model/wire.ts';
import type { Logger } from '../observability/log.ts';
import type { Counter, Metrics } from '../observability/metrics.ts';
import { backoffDelay } from '../time/backoff.ts';
import type { Clock } from '../time/clock.ts';
import { childController, finishesWithin, Monitor, sleep } from '../time/waiting.ts';
import { Contradiction } from './contradictions.ts';
import type { History } from './history.ts';
import { MutationCache, type Baseline } from './mutation-cache.ts';
import { Recent } from './recent.ts';
import { streamList, type OpenWatch } from './streaming-list.ts';
import { isNewer } from './versions.ts';

export interface WatchedKind<T extends Meta> extends Kind<T> {
  /** Its controller has other work, which must go on if RBAC hides these objects. */
  readonly mayBeForbidden?: boolean;
}

export interface InformerServices {
  readonly client: Client;
  readonly clock: Clock;
  readonly log: Logger;
  readonly metrics: Metrics;
}

const RECONNECT = { initialMs: 100, maxMs: 5000 };
/** A watch that lasted this long was a working one, however it ended. */
const STABLE_AFTER_MS = 1000;
const RESTART_LIST_WITHIN_MS = 1000;
/** Time for a brief watch to open and run to its end. */
const REACH_WITHIN_MS = (BRIEF_WATCH_S + 1) * 1000;
/** Time for a lagging server to catch up. */
const RELIST_IN_DOUBT_MS = 1000;
const RECENT_CHANGES = 1000;
const RECHECK_MISSING_API_MS = 300_000;
const RECHECK_FORBIDDEN_MS = 10_000;
/** The next list may reach another API server, or this one after an upgrade. */
const RECHECK_STREAMING_MS = 600_000;

/** The client wraps what a stream's handler throws. */
const isContradiction = (error: unknown): boolean =>
  error instanceof Contradiction || (error instanceof ApiError && error.cause instanceof Contradiction);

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
 * Keeps the cache of one kind current: a list, then a watch, and again whenever either fails. The list is streamed if
 * the server can do that, and paged if not.
 *
 * After an etcd restore a watch can resume without complaint and never mention what was rolled back. So a watch is
 * trusted to resume only if the last one ran to its timeout, or ended cleanly on the connection that serves the new one.
 */
export class Informer<T extends Meta> {
  readonly kind: WatchedKind<T>;
  readonly cache: MutationCache<T>;
  /** The objects that changed last, as they were then. The first list is no change. */
  readonly recent = new Recent<T>(RECENT_CHANGES);
  readonly #services: InformerServices;
  readonly #history: History;
  readonly #malformed: Counter;
  readonly #progress = new Monitor();
  /** Lists are numbered as they begin. One is due while `#listed` is below `#wanted`. */
  #begun = 0;
  #begunAt = 0;
  #listed = 0;
  #wanted = 1;
  #wantsBookmark = false;
  #objectsOnServer = 0;
  #watching = false;
  #interrupted = false;
  #forbidden = false;
  #pagedUntil = -Infinity;
  /** The connection of the last watch, unless that ran to its timeout. */
  #lastWatch: { connection: unknown } | undefined;
  #problem: string | undefined;
  #failingSince: number | undefined;
  #attempt: AbortController | undefined;

  constructor(kind: WatchedKind<T>, services: InformerServices, history: History) {
    this.#history = history;
    this.kind = kind;
    this.cache = new MutationCache(services.clock, {
      remembersDeleted: kind.remembersDeleted,
      onContradiction: (evidence, isRestore) => this.#contradicted(evidence, isRestore),
    });
    this.cache.store.subscribe((before, after) => this.#listed > 0 && this.recent.add((after ?? before) as T));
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

  get forbidden(): boolean {
    return this.#forbidden;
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

  /** What a list would bring, with the objects that the cache has no use for. */
  get objectsOnServer(): number {
    return this.#objectsOnServer;
  }

  /** Whether the cache rests on a list that began after this monotonic time, and its watch is sound. */
  hasListedSince(time: number): boolean {
    return this.#isSound && this.#begunAt >= time;
  }

  get #isSound(): boolean {
    return this.#watching && !this.#interrupted && this.#listed >= this.#wanted;
  }

  /**
   * Tries to show without a list that the cache holds every change up to `version`, or else up to now. False if it
   * cannot, as where etcd is too old to tell the API server that a quiet resource has not changed.
   */
  async reach(version: string | undefined, signal: AbortSignal): Promise<boolean> {
    const { cache, kind } = this;
    const { clock, client } = this.#services;
    // Asked even if the version is given. Versions from before an etcd restore would all seem to be reached.
    const current = await cache
      .during(async (baseline) => {
        const now = await client.with({ signal, timeoutMs: REACH_WITHIN_MS }).currentVersion(kind.resource, kind);
        cache.checkListVersion(baseline, now);
        return now;
      })
      .catch(() => undefined);
    if (current === undefined) return false;
    const hasReached = (): boolean => this.#isSound && !isNewer(version ?? current, cache.lastSyncVersion);
    if (hasReached()) return true;
    // A new watch replays what a stalled one has held back, and a brief one soon gets a bookmark.
    this.#wantsBookmark = true;
    if (this.#watching) this.#attempt?.abort();
    const waiting = childController(signal);
    await finishesWithin(clock, REACH_WITHIN_MS, this.#progress.until(hasReached, waiting.signal));
    waiting.abort();
    return hasReached();
  }

  /** Resolves once the cache holds every change that was made before this call. */
  listAgain(signal: AbortSignal): Promise<void> {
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
        await this.#follow(attempt.signal).catch((error: unknown) => this.#doWithout(error, attempt.signal));
      } catch (error) {
        if (!attempt.signal.aborted) this.#failed(error);
        if (isContradiction(error)) retryAfterMs = RELIST_IN_DOUBT_MS;
        else if (error instanceof ApiError) retryAfterMs = Math.min(error.retryAfterMs ?? 0, RECONNECT.maxMs);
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

  /** No step is taken until a list that begins after this has either agreed with the cache or proved a restore. */
  #contradicted(evidence: string, isRestore: boolean): void {
    const resource = this.kind.resource.plural;
    if (isRestore) return this.#history.end(resource, evidence);
    if (!this.#history.isInDoubt)
      this.#services.log.warn('the API server contradicts the cache; taking no step for now', { resource, evidence });
    this.#history.doubt(this);
    this.#interrupted = true;
    this.#wanted = this.#begun + 1;
    if (this.#watching) this.#attempt?.abort();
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
    let watch: OpenWatch | undefined;
    while (!watch && this.#listed < this.#wanted) {
      this.#begun++;
      this.#begunAt = this.#services.clock.monotonic();
      watch = await this.#list(client, signal);
      this.#forbidden = false;
      this.#listEnded();
    }
    if (watch) this.#opened(watch.connection);
    const isBrief = this.#wantsBookmark;
    this.#wantsBookmark = false;
    const on = {
      open: (connection: unknown) => this.#opened(connection),
      event: (event: WatchEvent) => this.#apply(event),
    };
    const ending = await (watch?.ending ??
      client.watch(this.kind.resource, this.kind, this.cache.lastSyncVersion, on, isBrief));
    if (ending === 'timeout') this.#lastWatch = undefined;
  }

  #listEnded(): void {
    this.#listed = this.#begun;
    if (this.#listed >= this.#wanted) this.#history.clear(this);
    this.#interrupted = false;
    this.#lastWatch = undefined;
    this.#progress.changed();
  }

  /** Stands for a while with an empty cache, if the error is one that this kind allows. Otherwise throws it. */
  async #doWithout(error: unknown, signal: AbortSignal): Promise<void> {
    const { clock, log } = this.#services;
    const resource = this.kind.resource.plural;
    const forbidden = Boolean(this.kind.mayBeForbidden) && isForbidden(error);
    if (!forbidden && !(this.kind.optional && isNotFound(error))) throw error;
    if (forbidden && !this.#forbidden)
      log.warn('no right to read this resource; doing without', { resource, error: messageOf(error) });
    if (!forbidden && this.#listed === 0) log.info('the server does not have this API; doing without', { resource });
    this.#forbidden = forbidden;
    this.cache.clear();
    this.#objectsOnServer = 0;
    this.#history.clear(this);
    this.#listEnded();
    this.#opened(undefined);
    await sleep(clock, forbidden ? RECHECK_FORBIDDEN_MS : RECHECK_MISSING_API_MS, signal);
    this.#wanted = this.#begun + 1;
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

  /** Resolves with the watch that a streaming list has turned into. */
  async #list(client: Client, signal: AbortSignal): Promise<OpenWatch | undefined> {
    const { clock, log } = this.#services;
    let failure: unknown;
    if (client.streamsLists && clock.monotonic() >= this.#pagedUntil) {
      try {
        return await this.cache.during((baseline) => this.#listStreaming(baseline, signal));
      } catch (error) {
        if (signal.aborted || isContradiction(error)) throw error;
        if (isTransient(error) && !isThrottled(error)) this.#interrupted = true;
        failure = error;
      }
    }
    await this.cache.during((baseline) => this.#listPaged(client, baseline));
    // Servers refuse in many ways: the feature is off, etcd is too old, a gateway buffers. That pages work is the test.
    if (failure && !isThrottled(failure)) {
      this.#pagedUntil = clock.monotonic() + RECHECK_STREAMING_MS;
      log.debug('no streaming list; using pages', { resource: this.kind.resource.plural, why: messageOf(failure) });
    }
    return undefined;
  }

  /** The list's version comes last, and nothing can be ordered against it before then, so the items are held back. */
  #listStreaming(baseline: Baseline, signal: AbortSignal): Promise<OpenWatch> {
    const { cache } = this;
    const held: { meta: Meta; item: T | undefined }[] = [];
    this.#objectsOnServer = 0;
    const hold = (wire: WireObject): void => {
      this.#objectsOnServer++;
      const meta = metaOf(wire);
      let item = this.#projectOrReport(wire);
      if (item) cache.checkItem(baseline, item);
      // Otherwise a second list would hold a copy of the whole cache.
      if (item && cache.has(wire)) item = cache.store.get(keyOf(meta));
      if (item || cache.knows(keyOf(meta))) held.push({ meta: item ?? meta, item });
    };
    const end = (version: string): void => {
      cache.checkListVersion(baseline, version);
      const list = cache.beginList(version);
      for (const { meta, item } of held.splice(0)) list.item(meta, item);
      list.end();
    };
    return streamList(this.#services, this.kind, { item: hold, end, event: (event) => this.#apply(event) }, signal);
  }

  async #listPaged(client: Client, baseline: Baseline): Promise<void> {
    const { cache } = this;
    const begin = (version: string) => {
      cache.checkListVersion(baseline, version);
      return cache.beginList(version);
    };
    let list: ReturnType<typeof begin> | undefined;
    this.#objectsOnServer = 0;
    const version = await client.each(this.kind.resource, this.kind, (wire, { resourceVersion }) => {
      this.#objectsOnServer++;
      list ??= begin(resourceVersion);
      const item = this.#projectOrReport(wire);
      if (item) cache.checkItem(baseline, item);
      list.item(metaOf(wire), item);
    });
    (list ?? begin(version)).end();
  }

  #apply({ type, object }: WatchEvent): void {
    const isNews = type === 'DELETED' || (type !== 'BOOKMARK' && !this.cache.has(object));
    const item = isNews ? this.#projectOrReport(object) : undefined;
    if (type === 'DELETED') this.cache.observeDeletion(metaOf(object), item);
    else if (item) this.cache.observe(item);
    if (type === 'ADDED' || type === 'DELETED') this.#objectsOnServer += type === 'ADDED' ? 1 : -1;
    const version = object.metadata?.resourceVersion;
    if (version && type === 'BOOKMARK') this.cache.bookmark(version);
    else if (version) this.cache.advance(version);
    this.#progress.changed();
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
