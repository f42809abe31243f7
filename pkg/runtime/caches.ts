import type { History } from '../cache/history.ts';
import { Informer, type InformerServices } from '../cache/informer.ts';
import type { Kind } from '../model/kinds.ts';
import type { Meta } from '../model/meta.ts';

/** The informers that one process's controllers share, for one history of etcd. */
export class Caches {
  readonly #services: InformerServices;
  readonly #informers: ReadonlyMap<Kind<Meta>, Informer<Meta>>;

  constructor(kinds: readonly Kind<Meta>[], services: InformerServices, history: History) {
    this.#services = services;
    this.#informers = new Map([...new Set(kinds)].map((kind) => [kind, new Informer(kind, services, history)]));
  }

  get all(): Informer<Meta>[] {
    return [...this.#informers.values()];
  }

  of<T extends Meta>(kind: Kind<T>): Informer<T> {
    const informer = this.#informers.get(kind);
    if (!informer) throw new Error(`no controller watches ${kind.resource.plural}`);
    return informer as unknown as Informer<T>;
  }

  async run(signal: AbortSignal): Promise<void> {
    this.#services.metrics.gauge(
      'volume_controllers_cached_objects',
      'Objects in the cache.',
      ['resource'],
      () => this.all.map(({ kind, cache }) => [{ resource: kind.resource.plural }, cache.store.size]),
      signal,
    );
    await Promise.all(this.all.map((informer) => informer.run(signal)));
  }
}
