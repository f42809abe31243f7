import { isDeepStrictEqual } from 'node:util';
import { keyOf, type Meta } from '../model/meta.ts';
import type { WireObject } from '../model/wire.ts';
import { pinTime, type Clock } from '../time/clock.ts';
import { Contradiction, Contradictions } from './contradictions.ts';
import { Store } from './store.ts';
import { isNewer } from './versions.ts';

/** What was known when a request began. The server must answer with at least this much. */
export interface Baseline {
  readonly askedAt: number;
  /** The highest version that had been seen from any source. */
  readonly highest: string;
  readonly lastSyncVersion: string;
  /** Keys that have left the store since. The reply may rightly still show them. */
  removedSince?: Set<string>;
}

export interface MutationCacheOptions {
  readonly remembersDeleted?: boolean;
  /** Called when the server contradicts what it said earlier. `isRestore` once a lagging server cannot explain that. */
  readonly onContradiction: (evidence: string, isRestore: boolean) => void;
}

/**
 * Merges the three sources of knowledge about one kind into a store: lists, the watch, and the replies to this
 * process's own requests, which can run ahead of the watch or arrive after it. No object is replaced by an older
 * version, and no deleted one reappears.
 *
 * That holds within one history of etcd. A restore starts another, in which versions mean something else, so every
 * list and reply is first checked against its `Baseline`.
 */
export class MutationCache<T extends Meta> {
  readonly store = new Store<T>();
  readonly #clock: Clock;
  readonly #options: MutationCacheOptions;
  /** Objects that a reply showed to be gone, until the watch says so too. */
  readonly #tombstones = new Map<string, Pick<Meta, 'uid' | 'resourceVersion'>>();
  readonly #openRequests = new Set<Baseline>();
  readonly #contradictions = new Contradictions();
  /** While a list runs: the keys in the store that it has not shown yet. */
  #unseen: Set<string> | undefined;
  #isTakingReply = false;
  #lastSyncVersion = '';
  #highest = '';
  #newestChange = '';
  #hasUncertainWrite = false;

  constructor(clock: Clock, options: MutationCacheOptions) {
    this.#clock = clock;
    this.#options = options;
  }

  /** Every change up to this version is in the store. */
  get lastSyncVersion(): string {
    return this.#lastSyncVersion;
  }

  /** For a listener of the store: the change comes from a list or a reply, so versions before it may never be seen. */
  get maySkipVersions(): boolean {
    return this.#isTakingReply || this.#unseen !== undefined;
  }

  /**
   * A watch that reaches this version has shown all that this process has seen or done. Undefined while a deletion
   * has no known version, and after a write with no answer.
   */
  get newestChange(): string | undefined {
    return this.#tombstones.size || this.#hasUncertainWrite ? undefined : this.#newestChange;
  }

  advance(resourceVersion: string): void {
    this.#lastSyncVersion = resourceVersion;
    this.#noteVersion(resourceVersion);
  }

  /** Leaves `newestChange` alone: a bookmark is no change, so the next leader need not wait for its version. */
  bookmark(resourceVersion: string): void {
    this.#lastSyncVersion = resourceVersion;
    if (isNewer(resourceVersion, this.#highest)) this.#highest = resourceVersion;
  }

  /** Runs a request whose reply is to be checked. */
  async during<R>(request: (baseline: Baseline) => Promise<R>): Promise<R> {
    const baseline: Baseline = {
      askedAt: this.#clock.monotonic(),
      highest: this.#highest,
      lastSyncVersion: this.#lastSyncVersion,
    };
    this.#openRequests.add(baseline);
    try {
      return await request(baseline);
    } finally {
      this.#openRequests.delete(baseline);
    }
  }

  /** Throws if a consistent list is older than something that was seen before it began. */
  checkListVersion(baseline: Baseline, version: string): void {
    const { highest } = baseline;
    if (isNewer(highest, version))
      this.#reject(baseline, new Contradiction(`a list is at version ${version}, after ${highest} was seen`, highest));
  }

  /** Throws if the server shows an object in a state that cannot follow from what was known before it was asked. */
  checkItem(baseline: Baseline, item: T): void {
    const key = keyOf(item);
    const known = this.store.get(key);
    if (baseline.removedSince?.has(key) || (known && isNewer(known.resourceVersion, baseline.highest))) return;
    const reject = (why: string, denies: string): never => {
      const shows = `${key} is at version ${item.resourceVersion}`;
      return this.#reject(baseline, new Contradiction(`${shows}${why}`, denies, shows));
    };
    if (known?.resourceVersion === item.resourceVersion) {
      if (!isDeepStrictEqual(known, item)) reject(' again, with other content', known.resourceVersion);
    } else if (known && isNewer(known.resourceVersion, item.resourceVersion)) {
      reject(`, after ${known.resourceVersion} was seen`, known.resourceVersion);
    } else if (!isNewer(item.resourceVersion, baseline.lastSyncVersion)) {
      reject(', which the watch had passed without it', baseline.lastSyncVersion);
    } else if (this.#tombstones.get(key)?.uid === item.uid) {
      reject(', after it was deleted', baseline.highest);
    }
  }

  /** An object from a list or the watch. */
  observe(item: T): void {
    const key = keyOf(item);
    const known = this.store.get(key);
    if (known && !isNewer(item.resourceVersion, known.resourceVersion)) return;
    const tombstone = this.#tombstones.get(key);
    if (tombstone && (tombstone.uid === item.uid || !isNewer(item.resourceVersion, tombstone.resourceVersion))) return;
    if (known && known.uid !== item.uid) this.#remove(key, known, false);
    this.#noteVersion(item.resourceVersion);
    this.store.put(item);
  }

  /** Whether the store has this very version. An own write comes twice, in its reply and on the watch. */
  has(wire: WireObject): boolean {
    const { name = '', namespace, resourceVersion } = wire.metadata ?? {};
    const known = this.store.get(keyOf({ name, namespace }));
    return known !== undefined && known.resourceVersion === resourceVersion;
  }

  /** Whether an object of this key is in the store, or was until a reply showed it gone. */
  knows(key: string): boolean {
    return this.store.get(key) !== undefined || this.#tombstones.has(key);
  }

  /** A deletion from the watch. `last` is the object's final state, if it could be read. */
  observeDeletion(meta: Meta, last: T | undefined): void {
    const key = keyOf(meta);
    const known = this.store.get(key);
    const wasBuried = this.#tombstones.get(key)?.uid === meta.uid && this.#tombstones.delete(key);
    if (known?.uid === meta.uid) this.#remove(key, last ?? known, last !== undefined);
    else if (known && isNewer(meta.resourceVersion, known.resourceVersion)) this.#remove(key, known, false);
    else if (!known && wasBuried && last) this.#remove(key, last, true);
  }

  /** An object from the reply to a read or write. */
  mutation(item: T): void {
    // The watch has already shown this version, and any deletion since, which a late reply must not undo.
    if (!isNewer(item.resourceVersion, this.#lastSyncVersion)) return;
    if (!this.store.get(keyOf(item))) this.#unseen?.add(keyOf(item));
    this.#isTakingReply = true;
    try {
      this.observe(item);
    } finally {
      this.#isTakingReply = false;
    }
  }

  /** A reply showed that this incarnation is gone. */
  mutationDeleted(gone: Meta): void {
    const key = keyOf(gone);
    const known = this.store.get(key);
    if (known?.uid !== gone.uid) return;
    this.#tombstones.set(key, { uid: known.uid, resourceVersion: known.resourceVersion });
    this.#remove(key, known, false);
  }

  /** A write got no answer. It may land at any time, and nothing will tell which change was its own. */
  mutationUnknown(): void {
    this.#hasUncertainWrite = true;
  }

  /** Takes a list at `version`: pass each object to `item`, then call `end`, which infers the deletions. */
  beginList(version: string): { item(meta: Meta, item: T | undefined): void; end(): void } {
    const outranksList = ({ resourceVersion }: Pick<Meta, 'resourceVersion'>): boolean =>
      isNewer(resourceVersion, version);
    const unseen = (this.#unseen = new Set(this.store.keys()));
    const obsoleteTombstones = new Map(this.#tombstones);
    return {
      item: (meta, item) => {
        const key = keyOf(meta);
        const known = this.store.get(key);
        unseen.delete(key);
        if (obsoleteTombstones.get(key)?.uid === meta.uid) obsoleteTombstones.delete(key);
        if (known && outranksList(known)) return;
        if (known && known.uid !== meta.uid) this.#remove(key, known, false);
        if (item) this.observe(item);
      },
      end: () => {
        for (const key of unseen) {
          const known = this.store.get(key);
          if (known && !outranksList(known)) this.#remove(key, known, false);
        }
        for (const [key, tombstone] of obsoleteTombstones) {
          if (this.#tombstones.get(key) === tombstone && !outranksList(tombstone)) this.#tombstones.delete(key);
        }
        this.#unseen = undefined;
        this.#contradictions.listAgreed();
        this.advance(version);
      },
    };
  }

  /** The objects can no longer be seen. They may still exist, so a later list that shows them contradicts nothing. */
  clear(): void {
    this.#lastSyncVersion = '';
    this.#tombstones.clear();
    for (const item of [...this.store.values()]) this.#remove(keyOf(item), item, false);
  }

  #noteVersion(version: string): void {
    if (isNewer(version, this.#highest)) this.#highest = version;
    if (isNewer(version, this.#newestChange)) this.#newestChange = version;
  }

  #reject({ askedAt }: Baseline, contradiction: Contradiction): never {
    const times = { askedAt, now: this.#clock.monotonic() };
    const isRestore = this.#contradictions.provesRestore(contradiction, times, this.#highest);
    this.#options.onContradiction(contradiction.evidence, isRestore);
    throw contradiction;
  }

  #remove(key: string, last: T, final: boolean): void {
    for (const baseline of this.#openRequests) (baseline.removedSince ??= new Set()).add(key);
    if (!this.#options.remembersDeleted) return this.store.remove(key);
    const noticed = pinTime(this.#clock);
    this.store.removeAndRemember(key, {
      last,
      final,
      get at() {
        return noticed();
      },
    });
  }
}
