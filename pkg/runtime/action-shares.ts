/** One kind alone gets five sixths of the workers. That is more than backlog may take, so fresh work is not parked behind it. */
const SHARE_OF_FREE = 5;

/**
 * Divides a loop's workers among its kinds of action. Otherwise attaches that hang in a webhook would take them all,
 * and the detach from a fenced node would wait. A key whose kind has its share is parked, and holds no worker.
 */
export class ActionShares {
  readonly #requeue: (key: string) => void;
  readonly #running = new Map<string, number>();
  /** By kind, each key with the time at which it was parked, oldest first. */
  readonly #parked = new Map<string, Map<string, number>>();
  #free: number;

  constructor(workers: number, requeue: (key: string) => void) {
    this.#free = workers;
    this.#requeue = requeue;
  }

  hasRoom(kind: string): boolean {
    return (this.#running.get(kind) ?? 0) < SHARE_OF_FREE * this.#free;
  }

  count(kind: string, by: 1 | -1): void {
    this.#free -= by;
    this.#running.set(kind, (this.#running.get(kind) ?? 0) + by);
  }

  park(kind: string, key: string, now: number): void {
    const keys = this.#parked.get(kind) ?? new Map<string, number>();
    this.#parked.set(kind, keys.set(key, keys.get(key) ?? now));
  }

  get depth(): number {
    return [...this.#parked.values()].reduce((sum, keys) => sum + keys.size, 0);
  }

  oldestWaitMs(now: number): number {
    return [...this.#parked.values()].reduce((most, [first]) => Math.max(most, now - (first?.[1] ?? now)), 0);
  }

  /** Queues the longest-parked key of each kind that has room. Called after every key, since one may no longer need its turn. */
  offer(): void {
    for (const [kind, keys] of this.#parked) {
      const [key] = this.hasRoom(kind) ? keys.keys() : [];
      if (key === undefined) continue;
      keys.delete(key);
      if (keys.size === 0) this.#parked.delete(kind);
      this.#requeue(key);
    }
  }
}
