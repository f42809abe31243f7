import type { History } from '../cache/history.ts';
import { Informer, type InformerServices } from '../cache/informer.ts';
import type { Kind } from '../model/kinds.ts';
import type { Meta } from '../model/meta.ts';

/** The informers that one process's controllers share, for one history of etcd. */
export class Caches {
  readonly #services: InformerServices;
  readonly #history: History;
  readonly #informers = new Map<Kind<Meta>, Informer<Meta>>();

  constructor(services: InformerServices, history: History, signal: AbortSignal) {
    this.#services = services;
    this.#history = history;
    services.metrics.gauge(
      'volume_controllers_cached_objects',
      'Objects in the cache.',
      ['resource'],
      () => this.all.map(({ kind, cache }) => [{ resource: kind.resource.plural }, cache.store.size]),
      signal,
    );
  }

  get all(): Informer<Meta>[] {
    return [...this.#informers.values()];
  }

  /** Returns the informers that are new, for the caller to run. */
  add(kinds: readonly Kind<Meta>[]): Informer<Meta>[] {
    const added = [...new Set(kinds)].filter((kind) => !this.#informers.has(kind));
    for (const kind of added) this.#informers.set(kind, new Informer(kind, this.#services, this.#history));
    return added.map((kind) => this.of(kind));
  }

  of<T extends Meta>(kind: Kind<T>): Informer<T> {
    const informer = this.#informers.get(kind);
    if (!informer) throw new Error(`no controller watches ${kind.resource.plural}`);
    return informer as unknown as Informer<T>;
  }
}
