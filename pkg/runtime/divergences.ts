import type { Action } from '../model/decision.ts';
import type { Logger } from '../observability/log.ts';
import type { Counter, Metrics } from '../observability/metrics.ts';
import type { Clock } from '../time/clock.ts';

/**
 * The actions that a dry run would have taken. The cluster's real controller normally takes each a moment later.
 * One that is still outstanding after the grace period is a divergence.
 */
export class Divergences {
  readonly #clock: Clock;
  readonly #log: Logger;
  readonly #graceMs: number;
  readonly #controller: string;
  readonly #total: Counter;
  readonly #outstanding = new Map<string, { kind: string; since: number; diverged: boolean }>();

  constructor(
    services: { clock: Clock; log: Logger; metrics: Metrics; signal: AbortSignal },
    controller: string,
    graceMs: number,
  ) {
    const { clock, log, metrics, signal } = services;
    this.#clock = clock;
    this.#log = log;
    this.#graceMs = graceMs;
    this.#controller = controller;
    this.#total = metrics.counter(
      'volume_controllers_dry_run_divergences_total',
      'Actions that nobody took within the grace period.',
      ['controller'],
    );
    this.#total.inc({ controller }, 0);
    metrics.gauge(
      'volume_controllers_dry_run_divergent',
      'Actions that are outstanding now, past the grace period.',
      ['controller', 'action'],
      () =>
        [...this.#outstanding.values()]
          .filter(({ diverged }) => diverged)
          .map(({ kind }) => [{ controller, action: kind }, 1]),
      signal,
    );
  }

  /** Notes the key's latest decision, and returns how soon to decide it again. */
  note(key: string, action: Action | undefined): number | undefined {
    if (!action || action.bookkeeping) return void this.#outstanding.delete(key);
    const fields = { key, action: action.kind, intent: action.intent };
    let entry = this.#outstanding.get(key);
    if (entry?.kind !== action.kind) {
      entry = { kind: action.kind, since: this.#clock.monotonic(), diverged: false };
      this.#outstanding.set(key, entry);
      this.#log.info('would act', fields);
    }
    const remainingMs = entry.since + this.#graceMs - this.#clock.monotonic();
    if (remainingMs > 0) return remainingMs;
    if (!entry.diverged) {
      entry.diverged = true;
      this.#total.inc({ controller: this.#controller });
      this.#log.warn('divergence: nobody has taken this action', fields);
    }
    return undefined;
  }
}
