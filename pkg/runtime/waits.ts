import { MultiMap } from '../cache/multimap.ts';
import type { Wait } from '../model/decision.ts';
import type { Logger } from '../observability/log.ts';
import type { Metrics, Sample } from '../observability/metrics.ts';
import type { Clock } from '../time/clock.ts';

interface Waiting {
  readonly reason: string;
  readonly since: number;
  readonly topics: readonly string[] | undefined;
}

/** Which keys of one controller wait, why and since when: for the log, the waiting gauges and `Loop.wake`. */
export class Waits {
  readonly #clock: Clock;
  readonly #log: Logger;
  readonly #waiting = new Map<string, Waiting>();
  readonly #byTopic = new MultiMap();

  constructor(
    services: { clock: Clock; log: Logger; metrics: Metrics; signal: AbortSignal },
    labels: { controller: string; queue: string },
  ) {
    const { clock, log, metrics, signal } = services;
    this.#clock = clock;
    this.#log = log;
    const gauge = (name: string, help: string, read: (group: { count: number; since: number }) => number): void => {
      const samples = (): Sample[] =>
        [...this.#byReason()].map(([reason, group]) => [{ ...labels, reason }, read(group)]);
      metrics.gauge(name, help, ['controller', 'queue', 'reason'], samples, signal);
    };
    gauge('volume_controllers_waiting', 'Volumes and claims that wait, by reason.', ({ count }) => count);
    gauge(
      'volume_controllers_waiting_oldest_seconds',
      'Age of the oldest wait, by reason.',
      ({ since }) => Math.max(0, clock.now() - since) / 1000,
    );
  }

  set(key: string, wait: Wait | undefined): void {
    const before = this.#waiting.get(key);
    for (const topic of before?.topics ?? []) this.#byTopic.delete(topic, key);
    if (!wait) return void this.#waiting.delete(key);
    const { reason, wakeOn } = wait;
    const continued = before?.reason === reason ? before : undefined;
    if (!continued) this.#log[wait.routine ? 'debug' : 'info']('waiting', { key, reason, why: wait.message });
    this.#waiting.set(key, { reason, since: wait.since ?? continued?.since ?? this.#clock.now(), topics: wakeOn });
    for (const topic of wakeOn ?? []) this.#byTopic.add(topic, key);
  }

  on(topic: string): Iterable<string> {
    return this.#byTopic.get(topic);
  }

  #byReason(): Map<string, { count: number; since: number }> {
    const groups = new Map<string, { count: number; since: number }>();
    for (const { reason, since } of this.#waiting.values()) {
      const group = groups.get(reason) ?? { count: 0, since };
      group.count++;
      group.since = Math.min(group.since, since);
      groups.set(reason, group);
    }
    return groups;
  }
}
