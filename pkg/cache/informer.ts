import { BRIEF_WATCH_S, type Client } from '../kube/client.ts';
import { ApiError, isExpired, isForbidden, isNotFound, isThrottled, isTransient } from '../kube/errors.ts';
import { WatchStreamError, type WatchEvent } from '../kube/watch-stream.ts';
import { messageOf } from '../model/error-text.ts';
import type { Kind } from '../model/kinds.ts';
import { keyOf, type Meta } from '../model/meta.ts';
import type { WireObject } from '../model/wire.ts';
import type { Logger } from '../observability/log.ts';
import type { Metrics } from '../observability/metrics.ts';
import { backoffDelay } from '../time/backoff.ts';
import type { Clock } from '../time/clock.ts';
import { childController, finishesWithin, Monitor, sleep } from '../time/waiting.ts';
import { Contradiction } from './contradictions.ts';
import { Feed } from './feed.ts';
import type { History } from './history.ts';
import { MutationCache, type Baseline } from './mutation-cache.ts';
import { Recent, type Change } from './recent.ts';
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

type State =
  /** One request brings the list, and goes on as its watch. */
  | { readonly name: 'streaming' }
  | { readonly name: 'paging'; readonly streamFailure?: unknown }
  /** Opening a watch from the cache's version. `resumes` is the last watch, unless that ran to its timeout. */
  | { readonly name: 'connecting'; readonly resumes?: OpenWatch; readonly isBrief?: boolean }
  | { readonly name: 'watching'; readonly watch: OpenWatch; readonly since: number }
  /** The kind is forbidden or not served, as it is allowed to be. The cache is empty until the next try. */
  | { readonly name: 'doing-without' }
  | { readonly name: 'pausing'; readonly forMs: number; readonly next: State };

const MAX_RETRY_AFTER_MS = 60_000;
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

/** The least pause before the next request. */
function pauseAskedBy(error: unknown): number {
  if (isContradiction(error)) return RELIST_IN_DOUBT_MS;
  return error instanceof ApiError ? Math.min(error.retryAfterMs ?? 0, MAX_RETRY_AFTER_MS) : 0;
}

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
 * Keeps the cache of one kind current: a list, then a watch, and again whenever either fails. It is always in one
 * `State`, and `#step` does that state's work and returns the next.
 *
 * After an etcd restore a watch can resume without complaint and never mention what was rolled back. So a watch is
 * trusted to resume only if the last one ran to its timeout, or ended cleanly on the connection that serves the new one.
 */
export class Informer<T extends Meta> {
  readonly kind: WatchedKind<T>;
  readonly cache: MutationCache<T>;
  /** The first list is no change. */
  readonly recent = new Recent<Change>(RECENT_CHANGES);
  readonly #services: InformerServices;
  readonly #history: History;
  readonly #feed: Feed<T>;
  readonly #progress = new Monitor();
  #state: State;
  /** Ends the present request or pause. */
  #request = childController();
  /** The latest list. It `isOutdated` if someone needs one that begins later. */
  #list = { beganAt: 0, isOutdated: true };
  #interrupted = false;
  #hiddenBy: 'RBAC' | 'a missing API' | undefined;
  #pagedUntil = -Infinity;
  #trouble: { problem?: string; failingSince?: number; pauses: number };

  constructor(kind: WatchedKind<T>, services: InformerServices, history: History) {
    this.kind = kind;
    this.#services = services;
    this.#history = history;
    this.cache = new MutationCache(services.clock, {
      remembersDeleted: kind.remembersDeleted,
      onContradiction: (evidence, isRestore) => this.#contradicted(evidence, isRestore),
    });
    this.cache.store.subscribe((before, after) => {
      const item = (after ?? before) as T;
      if (this.cache.lastSyncVersion) this.recent.add({ key: keyOf(item), related: kind.related?.(item) ?? '' });
    });
    this.#feed = new Feed(kind, this.cache, services);
    this.#state = this.#listing();
    this.#trouble = { problem: `${kind.resource.plural} are not listed yet`, pauses: 0 };
  }

  /** Why the cache cannot be kept current, if it cannot. */
  get problem(): string | undefined {
    return this.#trouble.problem;
  }

  /** Whether the cache is as current as it can be. */
  get watching(): boolean {
    return this.#state.name === 'watching' || this.#state.name === 'doing-without';
  }

  get forbidden(): boolean {
    return this.#hiddenBy === 'RBAC';
  }

  /** How long every attempt to list or watch has failed, if the last one did. */
  get failingForMs(): number | undefined {
    const { failingSince } = this.#trouble;
    return failingSince === undefined ? undefined : this.#services.clock.monotonic() - failingSince;
  }

  /** True from a break in the watch until a list has shown that the server still has the same history. */
  get interrupted(): boolean {
    return this.#interrupted;
  }

  get objectsOnServer(): number {
    return this.#feed.objectsOnServer;
  }

  verified(signal: AbortSignal): Promise<void> {
    return this.#progress.until(() => !this.#interrupted, signal);
  }

  synced(signal: AbortSignal): Promise<void> {
    return this.#progress.until(() => this.watching, signal);
  }

  /** Whether the cache is current, and rests on a list that began after this monotonic time. */
  hasListedSince(time: number): boolean {
    return this.watching && this.#list.beganAt >= time;
  }

  /** Throws if the object is malformed. */
  project(wire: WireObject): T | undefined {
    return this.kind.project(wire as never);
  }

  /**
   * Tries to show without a list that the cache holds every change up to `version`, or else up to now. False if it
   * cannot, as where etcd is too old to tell the API server that a quiet resource has not changed.
   */
  async reach(version: string | undefined, signal: AbortSignal): Promise<boolean> {
    const { cache, kind } = this;
    const { clock, client } = this.#services;
    // Ask the server even if a version is given. After an etcd restore, the cache's old version would seem to have
    // reached it.
    const current = await cache
      .during(async (baseline) => {
        const now = await client.with({ signal, timeoutMs: REACH_WITHIN_MS }).currentVersion(kind.resource, kind);
        cache.checkListVersion(baseline, now);
        return now;
      })
      .catch(() => undefined);
    if (current === undefined) return false;
    const hasReached = (): boolean => this.watching && !isNewer(version ?? current, cache.lastSyncVersion);
    if (hasReached()) return true;
    // A new watch replays what a stalled one has held back, and a brief one soon gets a bookmark.
    const state = this.#state;
    if (state.name === 'watching') this.#restart({ name: 'connecting', resumes: state.watch, isBrief: true });
    if (state.name === 'connecting') this.#restart({ ...state, isBrief: true });
    const waiting = childController(signal);
    await finishesWithin(clock, REACH_WITHIN_MS, this.#progress.until(hasReached, waiting.signal));
    waiting.abort();
    return hasReached();
  }

  /** Resolves once the cache holds every change that was made before this call. */
  listAgain(signal: AbortSignal): Promise<void> {
    const isListing = this.#state.name === 'streaming' || this.#state.name === 'paging';
    // Controllers of one process win their Leases moments apart. Starting a young list again lets them share it.
    const isYoung = this.#services.clock.monotonic() - this.#list.beganAt < RESTART_LIST_WITHIN_MS;
    if (isListing && isYoung) this.#restart(this.#state);
    this.#wantList();
    return this.synced(signal);
  }

  async run(signal: AbortSignal): Promise<void> {
    for (this.#request.abort(); !signal.aborted;) {
      if (this.#request.signal.aborted) this.#request = childController(signal);
      const request = this.#request.signal;
      // A step whose request was aborted has no say: `#restart` has already chosen the next state.
      await this.#step(this.#state, request).then(
        (next) => request.aborted || this.#enter(next),
        (error: unknown) => request.aborted || this.#restart(this.#afterFailure(this.#state, error)),
      );
    }
  }

  async #step(state: State, signal: AbortSignal): Promise<State> {
    const { clock } = this.#services;
    switch (state.name) {
      case 'streaming':
        return this.#stream(signal);
      case 'paging':
        return this.#page(state.streamFailure, signal);
      case 'connecting':
        return this.#connect(state, signal);
      case 'watching': {
        const ranToTimeout = (await state.watch.ending) === 'timeout';
        return this.#afterPause({ name: 'connecting', resumes: ranToTimeout ? undefined : state.watch });
      }
      case 'doing-without':
        await sleep(clock, this.forbidden ? RECHECK_FORBIDDEN_MS : RECHECK_MISSING_API_MS, signal);
        return this.#listing();
      case 'pausing':
        await sleep(clock, state.forMs, signal);
        return state.next;
    }
  }

  #enter(state: State): void {
    const restsOnList = ['connecting', 'watching', 'doing-without'].includes(state.name);
    if (restsOnList && this.#list.isOutdated) return this.#restart(this.#listing());
    this.#state = state;
    if (this.watching) this.#trouble = { pauses: this.#trouble.pauses };
    this.#progress.changed();
  }

  #restart(state: State): void {
    this.#request.abort();
    this.#enter(state);
  }

  /** A list or pause that is under way ends first. */
  #wantList(): void {
    this.#list.isOutdated = true;
    this.#enter(this.#state);
  }

  #listing(): State {
    const { client, clock } = this.#services;
    return { name: client.streamsLists && clock.monotonic() >= this.#pagedUntil ? 'streaming' : 'paging' };
  }

  async #runList<R>(list: (baseline: Baseline) => Promise<R>): Promise<R> {
    this.#list = { beganAt: this.#services.clock.monotonic(), isOutdated: false };
    const result = await this.cache.during(list);
    this.#hiddenBy = undefined;
    this.#listEnded();
    return result;
  }

  #listEnded(): void {
    if (!this.#list.isOutdated) this.#history.clear(this);
    this.#interrupted = false;
  }

  async #stream(signal: AbortSignal): Promise<State> {
    const event = (each: WatchEvent): void => this.#apply(each);
    try {
      const watch = await this.#runList((baseline) =>
        streamList(this.#services, this.kind, { ...this.#feed.streamedList(baseline), event }, signal),
      );
      return { name: 'watching', watch, since: this.#list.beganAt };
    } catch (error) {
      // A server that answers 429 is overloaded, and pages would cost it more than the stream that it refused.
      if (signal.aborted || isContradiction(error) || isThrottled(error)) throw error;
      if (isTransient(error)) this.#interrupted = true;
      return { name: 'paging', streamFailure: error };
    }
  }

  async #page(streamFailure: unknown, signal: AbortSignal): Promise<State> {
    const { client, clock, log } = this.#services;
    await this.#runList((baseline) => this.#feed.pagedList(baseline, client.with({ signal })));
    // Servers refuse a stream in many ways. If pages work just after one has failed, this server cannot stream.
    if (streamFailure) {
      this.#pagedUntil = clock.monotonic() + RECHECK_STREAMING_MS;
      const fields = { resource: this.kind.resource.plural, why: messageOf(streamFailure) };
      log.debug('no streaming list; using pages', fields);
    }
    return { name: 'connecting' };
  }

  #connect({ resumes, isBrief }: State & { name: 'connecting' }, signal: AbortSignal): Promise<State> {
    const { client, clock } = this.#services;
    const since = clock.monotonic();
    return new Promise((resolve, reject) => {
      // Judged as the watch opens, before an event from a restored server can reach the cache.
      const open = (connection: unknown): void => {
        this.#trouble.failingSince = undefined;
        if (resumes && resumes.connection !== connection) this.#interrupted = true;
        // Only now, so that a server which refuses watches is not asked for list after list.
        if (this.#interrupted) this.#wantList();
        queueMicrotask(() => resolve({ name: 'watching', watch: { connection, ending }, since }));
      };
      const on = { open, event: (event: WatchEvent) => this.#apply(event) };
      const { kind, cache } = this;
      const ending = client.with({ signal }).watch(kind.resource, kind, cache.lastSyncVersion, on, isBrief);
      ending.then(() => reject(new Error('the watch ended before it opened')), reject);
    });
  }

  #apply(event: WatchEvent): void {
    this.#feed.event(event);
    this.#progress.changed();
  }

  #afterFailure(state: State, error: unknown): State {
    const { clock, log } = this.#services;
    if (this.kind.mayBeForbidden && isForbidden(error)) return this.#doWithout('RBAC', error);
    if (this.kind.optional && isNotFound(error)) return this.#doWithout('a missing API', error);
    if (!isExpired(error)) {
      this.#trouble.problem = messageOf(error);
      this.#trouble.failingSince ??= clock.monotonic();
      // Any other failure may be the API server's restart for an etcd restore. A 429 comes from a server that is up.
      if (!isThrottled(error)) this.#interrupted = true;
    }
    const fields = { resource: this.kind.resource.plural, error: messageOf(error) };
    log[isExpired(error) ? 'debug' : 'warn']('cannot follow a resource; trying again', fields);
    const rewatch = state.name === 'watching' ? ({ name: 'connecting', resumes: state.watch } as const) : state;
    const next = rewatch.name === 'connecting' && !needsList(error) ? rewatch : this.#listing();
    return this.#afterPause(next, pauseAskedBy(error));
  }

  #afterPause(next: State, atLeastMs = 0): State {
    const { clock } = this.#services;
    const wasStable = this.#state.name === 'watching' && clock.monotonic() - this.#state.since > STABLE_AFTER_MS;
    const pauses = (this.#trouble.pauses = wasStable ? 0 : this.#trouble.pauses + 1);
    const forMs = Math.max(atLeastMs, wasStable ? 0 : backoffDelay(RECONNECT, pauses, clock.random()));
    return forMs ? { name: 'pausing', forMs, next } : next;
  }

  #doWithout(cause: 'RBAC' | 'a missing API', error: unknown): State {
    const { log } = this.#services;
    const resource = this.kind.resource.plural;
    if (cause !== this.#hiddenBy && cause === 'RBAC')
      log.warn('no right to read this resource; doing without', { resource, error: messageOf(error) });
    else if (cause !== this.#hiddenBy) log.info('the server does not have this API; doing without', { resource });
    this.#hiddenBy = cause;
    this.cache.clear();
    this.#feed.objectsOnServer = 0;
    this.#listEnded();
    return { name: 'doing-without' };
  }

  /** No step is taken until a list that begins after this has either agreed with the cache or proved a restore. */
  #contradicted(evidence: string, isRestore: boolean): void {
    const resource = this.kind.resource.plural;
    if (isRestore) return this.#history.end(resource, evidence);
    if (!this.#history.isInDoubt)
      this.#services.log.warn('the API server contradicts the cache; taking no step for now', { resource, evidence });
    this.#history.doubt(this);
    this.#interrupted = true;
    this.#wantList();
  }
}
