import type { Client, Scope } from '../kube/client.ts';
import { isConflict, isNotFound } from '../kube/errors.ts';
import { keyOf, metaOf, splitKey, type Meta } from '../model/meta.ts';
import type { Departed, Index, Reader } from '../model/reader.ts';
import type { WireObject } from '../model/wire.ts';
import { onAbort } from '../time/waiting.ts';
import type { Informer } from './informer.ts';
import type { Listener } from './store.ts';

/** A JSON merge patch. The object's resourceVersion is added to it. */
export interface Patch {
  readonly metadata?: object;
  readonly spec?: object;
  readonly status?: object;
}

/** Whether a reply shows the object just before the server removed it. */
function isRemoved({ metadata }: WireObject): boolean {
  return Boolean(metadata?.deletionTimestamp) && !metadata?.finalizers?.length && !metadata?.deletionGracePeriodSeconds;
}

/**
 * One controller's access to one kind: reads come from the cache, and every reply goes into it. A write that was
 * based on a stale object refreshes that object before it rejects, so the next decision sees the truth.
 */
export class Collection<T extends Meta> implements Reader<T> {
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

  get departed(): ReadonlyMap<string, Departed<T>> {
    return this.#informer.mirror.store.departed;
  }

  get(key: string): T | undefined {
    return this.#informer.mirror.store.get(key);
  }

  by(index: Index<T>, value: string): readonly T[] {
    return this.#informer.mirror.store.by(index, value);
  }

  keys(): Iterable<string> {
    return this.#informer.mirror.store.keys();
  }

  values(): Iterable<T> {
    return this.#informer.mirror.store.values();
  }

  /** Hears of every change from now on, own writes included. `either` is the new object, or else the deleted one. */
  onChange(listener: (either: T, before: T | undefined, after: T | undefined) => void): void {
    const adapted: Listener<T> = (before, after) => listener((after ?? before) as T, before, after);
    onAbort(this.#signal, this.#informer.mirror.store.subscribe(adapted));
  }

  /** A live read, which returns the whole object. Afterwards the cache is at least as new as the reply. */
  async refresh<W extends WireObject = WireObject>(key: string): Promise<W | undefined> {
    const known = this.get(key);
    const wire = await this.#client.get<W>(this.#informer.kind.resource, splitKey(key));
    if (wire) this.#learn(wire);
    else if (known) this.#informer.mirror.learnDeletion(known);
    return wire;
  }

  /** A live list. It brings in the objects that the cache lacks or has late, and removes none. */
  async refreshAll(scope: Scope): Promise<void> {
    await this.#client.each(this.#informer.kind.resource, scope, (wire) => this.#learn(wire));
  }

  async create<W extends WireObject>(object: W): Promise<W> {
    return this.#write(keyOf(metaOf(object)), this.#client.create(this.#informer.kind.resource, object));
  }

  /** Applies only to the version of the object that `item` shows. */
  patch<W extends WireObject = WireObject>(item: Meta, patch: Patch, subresource?: 'status'): Promise<W> {
    const guarded = { ...patch, metadata: { ...patch.metadata, resourceVersion: item.resourceVersion } };
    return this.#write(keyOf(item), this.#client.patch<W>(this.#informer.kind.resource, item, guarded, subresource));
  }

  /** Succeeds if the object is already gone. */
  async delete(item: Meta, options?: Parameters<Client['delete']>[2]): Promise<void> {
    try {
      const reply = await this.#client.delete(this.#informer.kind.resource, item, options);
      if (reply.metadata?.deletionTimestamp) this.#learn(reply);
      else this.#informer.mirror.learnDeletion(item);
    } catch (error) {
      if (isNotFound(error)) return this.#informer.mirror.learnDeletion(item);
      if (isConflict(error)) await this.refresh(keyOf(item));
      throw error;
    }
  }

  async #write<W extends WireObject>(key: string, request: Promise<W>): Promise<W> {
    let reply: W;
    try {
      reply = await request;
    } catch (error) {
      // If the refresh fails too, the write's own error is the one that tells what happened to the write.
      if (isConflict(error) || isNotFound(error)) await this.refresh(key).catch(() => undefined);
      throw error;
    }
    this.#learn(reply);
    return reply;
  }

  #learn(wire: WireObject): void {
    if (this.#informer.mirror.has(wire) && !isRemoved(wire)) return;
    const item = this.#informer.project(wire);
    if (!item) return;
    this.#informer.mirror.learn(item);
    if (isRemoved(wire)) this.#informer.mirror.learnDeletion(item);
  }
}
