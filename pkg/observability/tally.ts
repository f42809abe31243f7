import type { Labels, Sample } from './metrics.ts';

/** Counts by label set, kept up to date as objects change so that a scrape never scans them. */
export class Tally {
  readonly #counts = new Map<string, { labels: Labels; count: number }>();

  add(labels: Labels, amount: number): void {
    const key = Object.values(labels).join('\n');
    const entry = this.#counts.get(key) ?? { labels, count: 0 };
    entry.count += amount;
    if (entry.count === 0) this.#counts.delete(key);
    else this.#counts.set(key, entry);
  }

  *samples(): Iterable<Sample> {
    for (const { labels, count } of this.#counts.values()) yield [labels, count];
  }
}
