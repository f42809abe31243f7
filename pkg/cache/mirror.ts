import { keyOf, type Meta } from '../model/meta.ts';
import type { WireObject } from '../model/wire.ts';
import type { Clock } from '../time/clock.ts';
import { Store } from './store.ts';

/** Orders two resourceVersions of one resource. They are decimal integers of any length. */
export function isNewer(version: string, than: string): boolean {
  return version.length === than.length ? version > than : version.length > than.length;
}

/**
 * Merges the three sources of knowledge about one kind into a store: lists, the watch, and the replies to this
 * process's own requests, which can run ahead of the watch or arrive after it. No object ever goes back in time,
 * and none comes back from the dead.
 */
export class Mirror<T extends Meta> {
  readonly store = new Store<T>();
  readonly #clock: Clock;
  readonly #remembersDeleted: boolean;
  /** Objects that a reply showed to be gone, until the watch says so too. */
  readonly #tombstones = new Map<string, Pick<Meta, 'uid' | 'resourceVersion'>>();
  /** While a list runs: the keys in the store that it has not shown yet. */
  #unseen: Set<string> | undefined;
  #position = '';

  constructor(clock: Clock, remembersDeleted = false) {
    this.#clock = clock;
    this.#remembersDeleted = remembersDeleted;
  }

  /** Every change up to this version is in the store. */
  get position(): string {
    return this.#position;
  }

  advance(resourceVersion: string): void {
    this.#position = resourceVersion;
  }

  /** An object from a list or the watch. */
  observe(item: T): void {
    const key = keyOf(item);
    const known = this.store.get(key);
    if (known && !isNewer(item.resourceVersion, known.resourceVersion)) return;
    const tombstone = this.#tombstones.get(key);
    if (tombstone && (tombstone.uid === item.uid || !isNewer(item.resourceVersion, tombstone.resourceVersion))) return;
    if (known && known.uid !== item.uid) this.#remove(key, known, false);
    this.store.put(item);
  }

  /** Whether the store has this very version. An own write comes twice, in its reply and on the watch. */
  has(wire: WireObject): boolean {
    const { name = '', namespace, resourceVersion } = wire.metadata ?? {};
    const known = this.store.get(keyOf({ name, namespace }));
    return known !== undefined && known.resourceVersion === resourceVersion;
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
  learn(item: T): void {
    // Up to its position the watch has told all, including whether the object was deleted since.
    if (!isNewer(item.resourceVersion, this.#position)) return;
    if (!this.store.get(keyOf(item))) this.#unseen?.add(keyOf(item));
    this.observe(item);
  }

  /** A reply showed that this incarnation is gone. */
  learnDeletion(gone: Meta): void {
    const key = keyOf(gone);
    const known = this.store.get(key);
    if (known?.uid !== gone.uid) return;
    this.#tombstones.set(key, { uid: known.uid, resourceVersion: known.resourceVersion });
    this.#remove(key, known, false);
  }

  /** Takes a list at `version`: pass each object to `item`, then call `end`, which infers the deletions. */
  beginList(version: string): { item(meta: Meta, project: () => T | undefined): void; end(): void } {
    // Versions go backwards when etcd is restored from a backup. Then nothing that we knew outranks the list.
    const rewound = isNewer(this.#position, version);
    if (rewound) this.#tombstones.clear();
    const outranksList = ({ resourceVersion }: Pick<Meta, 'resourceVersion'>): boolean =>
      !rewound && isNewer(resourceVersion, version);
    const unseen = (this.#unseen = new Set(this.store.keys()));
    const obsoleteTombstones = new Map(this.#tombstones);
    return {
      item: (meta, project) => {
        const key = keyOf(meta);
        const known = this.store.get(key);
        unseen.delete(key);
        if (obsoleteTombstones.get(key)?.uid === meta.uid) obsoleteTombstones.delete(key);
        if (known && (outranksList(known) || (known.resourceVersion === meta.resourceVersion && !rewound))) return;
        if (known && known.uid !== meta.uid) this.#remove(key, known, false);
        const item = project();
        if (item && rewound) this.store.put(item);
        else if (item) this.observe(item);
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
        this.#position = version;
      },
    };
  }

  #remove(key: string, last: T, final: boolean): void {
    if (this.#remembersDeleted) this.store.depart(key, { last, final, at: this.#clock.now() });
    else this.store.remove(key);
  }
}
