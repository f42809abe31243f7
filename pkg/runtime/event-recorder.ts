import type { Client } from '../kube/client.ts';
import { isConflict, isNotFound, isTransient } from '../kube/errors.ts';
import type { Event } from '../model/decision.ts';
import { excerpt, messageOf } from '../model/error-text.ts';
import { formatTime, type Named } from '../model/meta.ts';
import { EVENTS } from '../model/resources.ts';
import type { WireEvent } from '../model/wire.ts';
import type { Logger } from '../observability/log.ts';
import type { Counter, Metrics } from '../observability/metrics.ts';
import type { Clock } from '../time/clock.ts';
import { retry } from '../time/retry.ts';
import { Monitor } from '../time/waiting.ts';

const MAX_QUEUED = 50_000;
const MAX_REMEMBERED = 2048;
const MAX_MESSAGE_BYTES = 1024;
const WRITERS = 4;
/** client-go's spam filter: each object may have a burst of events of one type, then one every five minutes. */
const BURST = 25;
const REFILL_MS = 300_000;
const RETRIES = { retries: 7, backoff: { initialMs: 1000, maxMs: 20_000 }, retryIf: isTransient };

/** Sets a key as the most recently used, and drops the least recently used beyond the limit. */
function remember<T>(table: Map<string, T>, key: string, value: T): void {
  table.delete(key);
  table.set(key, value);
  const [oldest] = table.keys();
  if (oldest !== undefined && table.size > MAX_REMEMBERED) table.delete(oldest);
}

/** Writes events in the background, behind all other requests. A repeat raises the count of the earlier event. */
export class EventRecorder {
  readonly #source: string;
  readonly #client: Client;
  readonly #clock: Clock;
  readonly #log: Logger;
  readonly #signal: AbortSignal;
  readonly #dropped: Counter;
  readonly #queued = new Map<string, { event: Event; at: number; count: number }>();
  readonly #written = new Map<string, Named & { count: number }>();
  readonly #allowances = new Map<string, { tokens: number; at: number }>();
  readonly #progress = new Monitor();
  #writers = 0;

  constructor(
    source: string,
    services: { client: Client; clock: Clock; log: Logger; metrics: Metrics; signal: AbortSignal },
  ) {
    this.#source = source;
    this.#client = services.client.with({ priority: 'background' });
    this.#clock = services.clock;
    this.#log = services.log;
    this.#signal = services.signal;
    this.#dropped = services.metrics.counter(
      'volume_controllers_events_dropped_total',
      'Events that were not written.',
      ['cause'],
    );
  }

  /** Returns at once and never throws. */
  event(whole: Event): void {
    const event = { ...whole, message: excerpt(whole.message, MAX_MESSAGE_BYTES) };
    const id = [event.about.uid, event.type, event.reason, event.message].join(' ');
    const queued = this.#queued.get(id);
    if (queued) {
      queued.count++;
      return;
    }
    if (!this.#allows(event)) return this.#dropped.inc({ cause: 'spam' });
    if (this.#queued.size >= MAX_QUEUED) return this.#dropped.inc({ cause: 'overflow' });
    this.#queued.set(id, { event, at: this.#clock.now(), count: 1 });
    if (this.#writers < WRITERS) void this.#drain();
  }

  flushed(): Promise<void> {
    return this.#progress.until(() => this.#writers === 0);
  }

  #allows({ about, type }: Event): boolean {
    const key = about.uid + type;
    const at = this.#clock.monotonic();
    const last = this.#allowances.get(key) ?? { tokens: BURST, at };
    const tokens = Math.min(BURST, last.tokens + (at - last.at) / REFILL_MS);
    remember(this.#allowances, key, { tokens: tokens >= 1 ? tokens - 1 : tokens, at });
    return tokens >= 1;
  }

  async #drain(): Promise<void> {
    this.#writers++;
    for (const [id, { event, at, count }] of this.#queued) {
      if (this.#signal.aborted) break;
      this.#queued.delete(id);
      // The name is chosen once, so that repeating a create whose reply was lost makes no second event.
      const name = this.#nameFor(event, at);
      try {
        await retry(() => this.#write(id, name, event, at, count), {
          ...RETRIES,
          clock: this.#clock,
          signal: this.#signal,
        });
      } catch (error) {
        this.#dropped.inc({ cause: 'error' });
        this.#log.warn('cannot write an event', {
          reason: event.reason,
          about: event.about.name,
          error: messageOf(error),
        });
      }
    }
    this.#writers--;
    this.#progress.changed();
  }

  #nameFor({ about }: Event, at: number): string {
    const nanoseconds = BigInt(Math.floor(at)) * 1_000_000n + BigInt(Math.floor(this.#clock.random() * 1e6));
    return `${about.name
      .toLowerCase()
      .replace(/[^a-z0-9.-]/g, '-')
      .slice(0, 230)
      .replace(/[.-]+$/, '')}.${nanoseconds.toString(16)}`;
  }

  async #write(
    id: string,
    name: string,
    { resource, about, type, reason, message }: Event,
    at: number,
    times: number,
  ): Promise<void> {
    const lastTimestamp = formatTime(at);
    const earlier = this.#written.get(id);
    const count = (earlier?.count ?? 0) + times;
    if (earlier) {
      try {
        await this.#client.patch(EVENTS, earlier, { count, lastTimestamp });
        return remember(this.#written, id, { ...earlier, count });
      } catch (error) {
        if (!isNotFound(error)) throw error;
      }
    }
    const metadata = { name, namespace: about.namespace || 'default' };
    const wire: WireEvent = {
      metadata,
      involvedObject: {
        apiVersion: resource.apiVersion,
        kind: resource.kind,
        namespace: about.namespace || undefined,
        name: about.name,
        uid: about.uid,
      },
      type,
      reason,
      message,
      count,
      firstTimestamp: lastTimestamp,
      lastTimestamp,
      source: { component: this.#source },
      reportingComponent: this.#source,
    };
    await this.#client.create(EVENTS, wire).catch((error: unknown) => {
      if (!isConflict(error)) throw error;
    });
    remember(this.#written, id, { ...metadata, count });
  }
}
