import type { Cancel, Clock } from '../time/clock.ts';

export type Priority = 'normal' | 'background';

/** The API server allows 100 streams on a connection. Beyond that, requests would queue out of our sight. */
const MAX_IN_FLIGHT = 96;
/** Background requests wait for a pause this long in the others, so that they do not compete for the server... */
const QUIET_MS = 40;
/** ...unless there has been none for this long. Then they go whenever few requests are under way... */
const PATIENCE_MS = 10_000;
const FEW_IN_FLIGHT = 8;
/** ...and one always goes after this many others, so that they are delayed and never starved. */
const BACKGROUND_EVERY = 100;

/** A token bucket and a limit on concurrent requests, in which background requests go last. */
export class Throttle {
  readonly #clock: Clock;
  readonly #perMs: number;
  readonly #burst: number;
  readonly #waiting: Record<Priority, (() => void)[]> = { normal: [], background: [] };
  readonly #inFlight: Record<Priority, number> = { normal: 0, background: 0 };
  #tokens: number;
  #filledAt: number;
  #sinceBackground = 0;
  /** The present run of normal requests with no pause in it. */
  #busy = { from: -Infinity, to: -Infinity };
  #timer: { at: number; cancel: Cancel } | undefined;

  constructor(clock: Clock, qps: number, burst: number) {
    this.#clock = clock;
    this.#perMs = qps / 1000;
    this.#burst = this.#tokens = burst;
    this.#filledAt = clock.monotonic();
  }

  get congested(): boolean {
    return this.#waiting.normal.length > 0;
  }

  /** Resolves when the request may go. Call `leave` when it has ended. */
  enter(priority: Priority): Promise<void> {
    const now = this.#clock.monotonic();
    if (priority === 'normal' && this.#quietAt() <= now) this.#busy.from = now;
    return new Promise((admit) => {
      this.#waiting[priority].push(admit);
      this.#admit();
    });
  }

  leave(priority: Priority): void {
    this.#inFlight[priority]--;
    if (priority === 'normal') this.#busy.to = this.#clock.monotonic();
    this.#admit();
  }

  #quietAt(): number {
    return this.#inFlight.normal + this.#waiting.normal.length > 0 ? Infinity : this.#busy.to + QUIET_MS;
  }

  /** Whose turn is next, and from when. */
  #next(now: number): { priority: Priority; at: number } | undefined {
    const { normal, background } = this.#waiting;
    const inFlight = this.#inFlight.normal + this.#inFlight.background;
    if (inFlight >= MAX_IN_FLIGHT) return undefined;
    if (background.length && this.#sinceBackground >= BACKGROUND_EVERY) return { priority: 'background', at: now };
    if (normal.length) return { priority: 'normal', at: now };
    if (background.length === 0 || this.#inFlight.normal >= FEW_IN_FLIGHT) return undefined;
    return { priority: 'background', at: Math.min(this.#quietAt(), this.#busy.from + PATIENCE_MS) };
  }

  #admit(): void {
    const now = this.#clock.monotonic();
    this.#tokens = Math.min(this.#burst, this.#tokens + (now - this.#filledAt) * this.#perMs);
    this.#filledAt = now;
    for (let next = this.#next(now); next; next = this.#next(now)) {
      const { priority } = next;
      const at = Math.max(next.at, now + Math.ceil((1 - this.#tokens) / this.#perMs));
      if (at > now) return this.#wakeAt(at, now);
      this.#tokens--;
      this.#inFlight[priority]++;
      this.#sinceBackground =
        priority === 'background' || !this.#waiting.background.length ? 0 : this.#sinceBackground + 1;
      this.#waiting[priority].shift()?.();
    }
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #wakeAt(at: number, now: number): void {
    if (this.#timer && this.#timer.at <= at) return;
    this.#timer?.cancel();
    const cancel = this.#clock.after(Math.ceil(at - now), () => {
      this.#timer = undefined;
      this.#admit();
    });
    this.#timer = { at, cancel };
  }
}
