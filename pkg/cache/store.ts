import { keyOf, sameList, type Meta } from '../model/meta.ts';
import type { DeletedObject, Index, Reader } from '../model/reader.ts';
import { NONE } from '../model/intern.ts';
import type { Cancel } from '../time/clock.ts';
import { MultiMap } from './multimap.ts';

/** Called after the store has changed. A new object has no `before`; a deleted one has no `after`. */
export type Listener<T> = (before: T | undefined, after: T | undefined) => void;

const MAX_RECENTLY_DELETED = 2000;

function filedUnder<T>(index: Index<T>, item: T | undefined): readonly string[] {
  const values = item === undefined ? undefined : index(item);
  return typeof values === 'string' ? [values] : (values ?? NONE);
}

/** Objects by key. An index is built when it is first read, and kept up to date from then on. */
export class Store<T extends Meta> implements Reader<T> {
  readonly #items = new Map<string, T>();
  readonly #indexes = new Map<Index<T>, MultiMap>();
  readonly #listeners = new Set<Listener<T>>();
  readonly #recentlyDeleted = new Map<string, DeletedObject<T>>();

  constructor(items: Iterable<T> = []) {
    for (const item of items) this.put(item);
  }

  get size(): number {
    return this.#items.size;
  }

  get recentlyDeleted(): ReadonlyMap<string, DeletedObject<T>> {
    return this.#recentlyDeleted;
  }

  get(key: string): T | undefined {
    return this.#items.get(key);
  }

  keys(): Iterable<string> {
    return this.#items.keys();
  }

  values(): Iterable<T> {
    return this.#items.values();
  }

  by(index: Index<T>, value: string, limit = Infinity): readonly T[] {
    const found: T[] = [];
    for (const key of this.#table(index).get(value)) if (found.push(this.#items.get(key) as T) >= limit) break;
    return found;
  }

  buildIndex(index: Index<T>): void {
    this.#table(index);
  }

  subscribe(listener: Listener<T>): Cancel {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  put(item: T): void {
    const key = keyOf(item);
    const before = this.#items.get(key);
    this.#items.set(key, item);
    this.#recentlyDeleted.delete(key);
    this.#changed(key, before, item);
  }

  remove(key: string): void {
    const before = this.#items.get(key);
    if (!before) return;
    this.#items.delete(key);
    this.#changed(key, before, undefined);
  }

  /** Removes an object and remembers how it ended. Listeners hear of it even if it was removed before. */
  removeAndRemember(key: string, deletion: DeletedObject<T>): void {
    this.#recentlyDeleted.set(key, deletion);
    const [oldest] = this.#recentlyDeleted.keys();
    if (oldest !== undefined && this.#recentlyDeleted.size > MAX_RECENTLY_DELETED) this.#recentlyDeleted.delete(oldest);
    if (this.#items.has(key)) this.remove(key);
    else for (const listener of this.#listeners) listener(deletion.last, undefined);
  }

  #table(index: Index<T>): MultiMap {
    let table = this.#indexes.get(index);
    if (!table) {
      table = new MultiMap();
      for (const [key, item] of this.#items) for (const value of filedUnder(index, item)) table.add(value, key);
      this.#indexes.set(index, table);
    }
    return table;
  }

  #changed(key: string, before: T | undefined, after: T | undefined): void {
    for (const [index, table] of this.#indexes) {
      const [old, now] = [filedUnder(index, before), filedUnder(index, after)];
      if (sameList(old, now)) continue;
      for (const value of old) table.delete(value, key);
      for (const value of now) table.add(value, key);
    }
    for (const listener of this.#listeners) listener(before, after);
  }
}
