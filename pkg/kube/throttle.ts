import type { Clock } from '../time/clock.ts';

export type Priority = 'normal' | 'background';

/** The API server allows 100 streams on a connection. Beyond that, requests would queue out of our sight. */
const MAX_IN_FLIGHT = 96;
/** Background requests give way once this many requests are under way... */
const BUSY_IN_FLIGHT = 8;
/** ...but one goes through after this many others, so that they are delayed and never starved. */
const BACKGROUND_EVERY = 50;

/** A token bucket and a limit on concurrent requests, in which background requests go last. */
export class Throttle {
  readonly #clock: Clock;
  readonly #perMs: number;
  readonly #burst: number;
  readonly #waiting: Record<Priority, (() => void)[]> = { normal: [], background: [] };
  #tokens: number;
  #filledAt: number;
  #inFlight = 0;
  #sinceBackground = 0;
  #awaitingToken = false;

  constructor(clock: Clock, qps: number, burst: number) {
    this.#clock = clock;
    this.#perMs = qps / 1000;
    this.#burst = this.#tokens = burst;
    this.#filledAt = clock.monotonic();
  }

  /** Resolves when the request may go. Call `leave` when it has ended. */
  enter(priority: Priority): Promise<void> {
    return new Promise((admit) => {
      this.#waiting[priority].push(admit);
      this.#admit();
    });
  }

  leave(): void {
    this.#inFlight--;
    this.#admit();
  }

  #next(): Priority | undefined {
    const { normal, background } = this.#waiting;
    if (this.#inFlight >= MAX_IN_FLIGHT) return undefined;
    if (background.length && this.#sinceBackground >= BACKGROUND_EVERY) return 'background';
    if (normal.length) return 'normal';
    return background.length && this.#inFlight < BUSY_IN_FLIGHT ? 'background' : undefined;
  }

  #admit(): void {
    const now = this.#clock.monotonic();
    this.#tokens = Math.min(this.#burst, this.#tokens + (now - this.#filledAt) * this.#perMs);
    this.#filledAt = now;
    for (let priority = this.#next(); priority; priority = this.#next()) {
      if (this.#tokens < 1) {
        if (this.#awaitingToken) return;
        this.#awaitingToken = true;
        this.#clock.after(Math.ceil((1 - this.#tokens) / this.#perMs), () => {
          this.#awaitingToken = false;
          this.#admit();
        });
        return;
      }
      this.#tokens--;
      this.#inFlight++;
      this.#sinceBackground =
        priority === 'background' || !this.#waiting.background.length ? 0 : this.#sinceBackground + 1;
      this.#waiting[priority].shift()?.();
    }
  }
}
