import { childController, Monitor } from '../time/waiting.ts';

/**
 * One history of etcd, within which resourceVersions can be compared. A restore starts another. All caches of one
 * history share this object, because what casts doubt on one of them casts doubt on all.
 */
export class History {
  readonly #end = childController();
  readonly #onRestore: (resource: string, evidence: string) => void;
  readonly #doubted = new Set<object>();
  readonly #changes = new Monitor();

  constructor(onRestore: (resource: string, evidence: string) => void) {
    this.#onRestore = onRestore;
  }

  /** Aborted once a restore is certain. The caches must then be thrown away, with all that was derived from them. */
  get ended(): AbortSignal {
    return this.#end.signal;
  }

  /** The server has contradicted a cache, and it is not yet known whether it lags or was restored. */
  get isInDoubt(): boolean {
    return this.#doubted.size > 0;
  }

  /** Throws unless a step may rest on the caches. */
  assertIntact(): void {
    this.ended.throwIfAborted();
    if (this.isInDoubt) throw new Error('etcd may have been restored since this step was decided');
  }

  outOfDoubt(signal: AbortSignal): Promise<void> {
    return this.#changes.until(() => !this.isInDoubt, signal);
  }

  doubt(cache: object): void {
    this.#doubted.add(cache);
  }

  /** A new list has agreed with the cache. */
  clear(cache: object): void {
    if (this.#doubted.delete(cache)) this.#changes.changed();
  }

  end(resource: string, evidence: string): void {
    if (this.ended.aborted) return;
    this.#end.abort(new Error('etcd was restored after this step was decided'));
    this.#onRestore(resource, evidence);
  }
}
