import type { Clock } from '../../pkg/time/clock.ts';

interface Waiter {
  readonly since: number;
  readonly start: () => void;
}

/**
 * Limits the calls in progress to `limit`, except that a node with no call in progress may always start one. Calls
 * that hang on some nodes therefore never hold up another node.
 */
export class Slots {
  readonly #limit: number;
  readonly #clock: Clock;
  readonly #running = new Map<string, number>();
  /** The node that was served longest ago comes first. */
  readonly #waiting = new Map<string, Waiter[]>();
  #total = 0;

  constructor(limit: number, clock: Clock) {
    this.#limit = limit;
    this.#clock = clock;
  }

  get depth(): number {
    return [...this.#waiting.values()].reduce((sum, line) => sum + line.length, 0);
  }

  get oldestWaitMs(): number {
    const now = this.#clock.monotonic();
    return [...this.#waiting.values()].reduce((most, [first]) => Math.max(most, now - (first?.since ?? now)), 0);
  }

  async run(node: string, work: () => Promise<void>): Promise<void> {
    await new Promise<void>((start) => {
      const line = this.#waiting.get(node) ?? [];
      line.push({ since: this.#clock.monotonic(), start });
      this.#waiting.set(node, line);
      this.#fill(node);
    });
    try {
      await work();
    } finally {
      this.#count(node, -1);
      this.#fill(node);
    }
  }

  #count(node: string, change: number): void {
    const count = (this.#running.get(node) ?? 0) + change;
    this.#total += change;
    if (count) this.#running.set(node, count);
    else this.#running.delete(node);
  }

  #fill(changed: string): void {
    if (!this.#running.has(changed)) this.#startNext(changed);
    for (const node of this.#waiting.keys()) {
      if (this.#total >= this.#limit) return;
      this.#startNext(node);
    }
  }

  #startNext(node: string): void {
    const line = this.#waiting.get(node);
    if (!line) return;
    line.shift()?.start();
    this.#count(node, 1);
    this.#waiting.delete(node);
    if (line.length) this.#waiting.set(node, line);
  }
}
