/** One kind alone gets five sixths of the workers. That is more than backlog may take, so fresh work is not parked behind it. */
const SHARE_OF_FREE = 5;

/**
 * Divides a loop's workers among its kinds of action. Otherwise attaches that hang in a webhook would take them all,
 * and the detach from a fenced node would wait. A key whose kind has its share is parked, and holds no worker.
 */
export class ActionShares {
  readonly #requeue: (key: string) => void;
  readonly #running = new Map<string, number>();
  readonly #parked = new Map<string, Set<string>>();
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

  park(kind: string, key: string): void {
    this.#parked.set(kind, (this.#parked.get(kind) ?? new Set<string>()).add(key));
  }

  /** Queues the longest-parked key of each kind that has room. Called after every key, since one may no longer need its turn. */
  offer(): void {
    for (const [kind, keys] of this.#parked) {
      const [key] = this.hasRoom(kind) ? keys : [];
      if (key === undefined) continue;
      keys.delete(key);
      if (keys.size === 0) this.#parked.delete(kind);
      this.#requeue(key);
    }
  }
}
