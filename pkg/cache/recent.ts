/** Names only. Whole objects would let one large object that keeps changing fill the heap with its old versions. */
export interface Change {
  readonly key: string;
  /** See `Kind.related`. Empty if there is none. */
  readonly related: string;
}

/** The last few items that were added, in a ring. */
export class Recent<T> {
  readonly #items: T[] = [];
  readonly #capacity: number;
  #next = 0;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  add(item: T): void {
    this.#items[this.#next] = item;
    this.#next = (this.#next + 1) % this.#capacity;
  }

  newestFirst(): T[] {
    return [...this.#items.slice(this.#next), ...this.#items.slice(0, this.#next)].reverse();
  }
}
