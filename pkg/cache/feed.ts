import type { Client } from '../kube/client.ts';
import type { WatchEvent } from '../kube/watch-stream.ts';
import { messageOf } from '../model/error-text.ts';
import type { Kind } from '../model/kinds.ts';
import { keyOf, metaOf, type Meta } from '../model/meta.ts';
import type { WireObject } from '../model/wire.ts';
import type { Logger } from '../observability/log.ts';
import type { Counter, Metrics } from '../observability/metrics.ts';
import type { Baseline, MutationCache } from './mutation-cache.ts';
import type { ListHandlers } from './streaming-list.ts';

/** Puts what lists and watches bring into a cache. The informer decides which request is made when. */
export class Feed<T extends Meta> {
  /** How many objects a list would bring, including those that the cache drops. */
  objectsOnServer = 0;
  readonly #kind: Kind<T>;
  readonly #cache: MutationCache<T>;
  readonly #log: Logger;
  readonly #malformed: Counter;

  constructor(kind: Kind<T>, cache: MutationCache<T>, { log, metrics }: { log: Logger; metrics: Metrics }) {
    this.#kind = kind;
    this.#cache = cache;
    this.#log = log;
    this.#malformed = metrics.counter('volume_controllers_malformed_objects_total', 'Objects that could not be read.', [
      'resource',
    ]);
  }

  /** The list's version comes last, and nothing can be ordered against it before then, so the items are held back. */
  streamedList(baseline: Baseline): Pick<ListHandlers, 'item' | 'end'> {
    const cache = this.#cache;
    const held: { meta: Meta; item: T | undefined }[] = [];
    this.objectsOnServer = 0;
    return {
      item: (wire) => {
        const meta = metaOf(wire);
        let item = this.#listed(baseline, wire);
        // Keep the cached copy of an unchanged object, or a second list would double the cache's memory.
        if (item && cache.has(wire)) item = cache.store.get(keyOf(meta));
        if (item || cache.knows(keyOf(meta))) held.push({ meta: item ?? meta, item });
      },
      end: (version) => {
        const list = this.#beginList(baseline, version);
        for (const { meta, item } of held.splice(0)) list.item(meta, item);
        list.end();
      },
    };
  }

  async pagedList(baseline: Baseline, client: Client): Promise<void> {
    let list: ReturnType<MutationCache<T>['beginList']> | undefined;
    this.objectsOnServer = 0;
    const version = await client.each(this.#kind.resource, this.#kind, (wire, { resourceVersion }) => {
      list ??= this.#beginList(baseline, resourceVersion);
      list.item(metaOf(wire), this.#listed(baseline, wire));
    });
    (list ?? this.#beginList(baseline, version)).end();
  }

  event({ type, object }: WatchEvent): void {
    const cache = this.#cache;
    const isNews = type === 'DELETED' || (type !== 'BOOKMARK' && !cache.has(object));
    const item = isNews ? this.#project(object) : undefined;
    if (type === 'DELETED') cache.observeDeletion(metaOf(object), item);
    else if (item) cache.observe(item);
    if (type === 'ADDED' || type === 'DELETED') this.objectsOnServer += type === 'ADDED' ? 1 : -1;
    const version = object.metadata?.resourceVersion;
    if (version && type === 'BOOKMARK') cache.bookmark(version);
    else if (version) cache.advance(version);
  }

  #beginList(baseline: Baseline, version: string) {
    this.#cache.checkListVersion(baseline, version);
    return this.#cache.beginList(version);
  }

  #listed(baseline: Baseline, wire: WireObject): T | undefined {
    this.objectsOnServer++;
    const item = this.#project(wire);
    if (item) this.#cache.checkItem(baseline, item);
    return item;
  }

  /** A malformed object leaves its last good version in the store. */
  #project(wire: WireObject): T | undefined {
    try {
      return this.#kind.project(wire as never);
    } catch (error) {
      const resource = this.#kind.resource.plural;
      const key = keyOf({ namespace: wire.metadata?.namespace, name: wire.metadata?.name ?? '' });
      this.#malformed.inc({ resource });
      this.#log.warn('skipping a malformed object', { resource, key, error: messageOf(error) });
      return undefined;
    }
  }
}
