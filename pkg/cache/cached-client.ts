import type { Client, Scope } from '../kube/client.ts';
import { isConflict, isNotFound, isUncertain } from '../kube/errors.ts';
import { keyOf, metaOf, splitKey, type Meta, type WireOf } from '../model/meta.ts';
import type { Checked, Patch } from '../model/patch.ts';
import type { DeletedObject, Index, Reader } from '../model/reader.ts';
import type { WireObject } from '../model/wire.ts';
import { onAbort } from '../time/waiting.ts';
import type { Informer } from './informer.ts';
import type { Baseline } from './mutation-cache.ts';
import type { Change } from './recent.ts';
import type { Listener } from './store.ts';
import { isNewer } from './versions.ts';

/** Whether a reply shows the object just before the server removed it. */
function isRemoved({ metadata }: WireObject): boolean {
  return Boolean(metadata?.deletionTimestamp) && !metadata?.finalizers?.length && !metadata?.deletionGracePeriodSeconds;
}

/**
 * One controller's access to one kind: reads come from the cache, and every reply goes into it. A write that was
 * based on a stale object refreshes that object before it rejects, so the next decision sees the truth.
 */
export class CachedClient<T extends Meta> implements Reader<T> {
  readonly #informer: Informer<T>;
  readonly #client: Client;
  readonly #signal: AbortSignal;

  constructor(informer: Informer<T>, client: Client, signal: AbortSignal) {
    this.#informer = informer;
    this.#client = client;
    this.#signal = signal;
  }

  /** False while the watch is down, when the cache may be far behind. */
  get current(): boolean {
    return this.#informer.watching;
  }

  /** Whether the cache holds every change, to any object of the kind, up to this version. */
  hasReached(version: string): boolean {
    return !isNewer(version, this.#informer.cache.lastSyncVersion);
  }

  /** True while the cache is empty because RBAC forbids a kind that is marked `mayBeForbidden`. */
  get forbidden(): boolean {
    return this.#informer.forbidden;
  }

  get recentlyDeleted(): ReadonlyMap<string, DeletedObject<T>> {
    return this.#informer.cache.store.recentlyDeleted;
  }

  /** What changed while no controller led is among these, newest first. They may have changed again, or be gone. */
  recentlyChanged(): Change[] {
    return this.#informer.recent.newestFirst();
  }

  get(key: string): T | undefined {
    return this.#informer.cache.store.get(key);
  }

  by(index: Index<T>, value: string, limit?: number): readonly T[] {
    return this.#informer.cache.store.by(index, value, limit);
  }

  keys(): Iterable<string> {
    return this.#informer.cache.store.keys();
  }

  values(): Iterable<T> {
    return this.#informer.cache.store.values();
  }

  /**
   * Hears of every change from now on, own writes included. `either` is the new object, or else the deleted one.
   * Unless `skipped`, no version came between `before` and `after`.
   */
  onChange(listener: (either: T, before: T | undefined, after: T | undefined, skipped: boolean) => void): void {
    const adapted: Listener<T> = (before, after) =>
      listener((after ?? before) as T, before, after, this.#informer.cache.maySkipVersions);
    onAbort(this.#signal, this.#informer.cache.store.subscribe(adapted));
  }

  /**
   * A live read, which returns the whole object. Afterwards the cache holds the reply, or something that happened
   * after it. Rejects if the reply cannot be read or contradicts the cache, so no step goes on from the cache alone.
   */
  refresh<W extends WireObject = WireObject>(key: string): Promise<W | undefined> {
    const { cache, kind } = this.#informer;
    const known = this.get(key);
    return cache.during(async (baseline) => {
      let wire = await this.#client.get<W>(kind.resource, splitKey(key));
      if (!wire && known && this.get(key)?.uid === known.uid) wire = await this.#findByList<W>(baseline, known);
      if (wire) this.#mutation(baseline, wire, this.#informer.project(wire));
      else if (known) cache.mutationDeleted(known);
      return wire;
    });
  }

  /** A 404 has no version, so it may come from a server that has yet to hear of the object. A list has one. */
  async #findByList<W extends WireObject>(baseline: Baseline, { namespace, name }: Meta): Promise<W | undefined> {
    const { cache, kind } = this.#informer;
    const fieldSelector = [...new Set([`metadata.name=${name}`, kind.fieldSelector])].filter(Boolean).join();
    let found: W | undefined;
    const version = await this.#client.each(kind.resource, { namespace, fieldSelector }, (wire) => (found = wire as W));
    cache.checkListVersion(baseline, version);
    return found;
  }

  /**
   * A live list. It brings in the objects that the cache lacks or has late, and removes none. Resolves with those that
   * cannot be read: one of them must not stop every step, so the caller judges whether it matters.
   */
  refreshAll<W extends WireObject = WireObject>(scope: Scope): Promise<W[]> {
    const { cache, kind } = this.#informer;
    return cache.during(async (baseline) => {
      const malformed: W[] = [];
      const version = await this.#client.each(kind.resource, scope, (wire, { resourceVersion }) => {
        cache.checkListVersion(baseline, resourceVersion);
        let item;
        try {
          item = this.#informer.project(wire);
        } catch {
          malformed.push(wire as W);
        }
        this.#mutation(baseline, wire, item);
      });
      cache.checkListVersion(baseline, version);
      return malformed;
    });
  }

  async create<W extends WireObject>(object: W): Promise<W> {
    const key = keyOf({ namespace: object.metadata?.namespace, name: object.metadata?.name ?? '' });
    return this.#write(key, () => this.#client.create(this.#informer.kind.resource, object));
  }

  /** A PUT, guarded by the version in `object`. */
  replace<W extends WireObject>(object: W): Promise<W> {
    const target = metaOf(object);
    return this.#write(keyOf(target), () => this.#client.update(this.#informer.kind.resource, target, object));
  }

  /** Applies only to the version of the object that `item` shows. */
  patch<P extends Patch<WireOf<T>>>(
    item: Meta,
    patch: P & Checked<P, WireOf<T>>,
    subresource?: 'status',
  ): Promise<WireOf<T> & WireObject> {
    return this.#patch(item, patch as object, subresource);
  }

  setFinalizers(item: Meta, finalizers: readonly string[]): Promise<unknown> {
    return this.#patch(item, { metadata: { finalizers } });
  }

  #patch<W extends WireObject>(item: Meta, patch: { metadata?: object }, subresource?: 'status'): Promise<W> {
    const guarded = { ...patch, metadata: { ...patch.metadata, resourceVersion: item.resourceVersion } };
    return this.#write(keyOf(item), () => this.#client.patch(this.#informer.kind.resource, item, guarded, subresource));
  }

  /** Succeeds if the object is already gone. */
  async delete(item: Meta, options?: Parameters<Client['delete']>[2]): Promise<void> {
    const { cache, kind } = this.#informer;
    try {
      await cache.during(async (baseline) => {
        const reply = await this.#client.delete(kind.resource, item, options);
        if (reply.metadata?.deletionTimestamp) this.#mutationFromWrite(baseline, reply);
        else cache.mutationDeleted(item);
      });
    } catch (error) {
      if (isNotFound(error)) return this.#informer.cache.mutationDeleted(item);
      if (isUncertain(error)) cache.mutationUnknown();
      if (isConflict(error)) await this.refresh(keyOf(item));
      throw error;
    }
  }

  #write<W extends WireObject>(key: string, send: () => Promise<W>): Promise<W> {
    return this.#informer.cache.during(async (baseline) => {
      let reply: W;
      try {
        reply = await send();
      } catch (error) {
        if (isUncertain(error)) this.#informer.cache.mutationUnknown();
        // If the refresh fails too, the write's own error is the one that says what happened to the write.
        if (isConflict(error) || isNotFound(error)) await this.refresh(key).catch(() => undefined);
        throw error;
      }
      this.#mutationFromWrite(baseline, reply);
      return reply;
    });
  }

  #mutationFromWrite(baseline: Baseline, wire: WireObject): void {
    // The watch may have brought this version first.
    if (isRemoved(wire) || !this.#informer.cache.has(wire))
      this.#mutation(baseline, wire, this.#informer.project(wire));
  }

  #mutation(baseline: Baseline, wire: WireObject, item: T | undefined): void {
    const { cache } = this.#informer;
    if (!item) return;
    // The reply to the write that removes an object shows new content under the old version, which would look like a
    // restore.
    if (!isRemoved(wire)) cache.checkItem(baseline, item);
    cache.mutation(item);
    if (isRemoved(wire)) cache.mutationDeleted(item);
  }
}
