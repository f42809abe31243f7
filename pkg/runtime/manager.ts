import { Collection } from '../cache/collection.ts';
import { Informer, type InformerServices } from '../cache/informer.ts';
import { normal, type Notice } from '../model/decision.ts';
import type { Kind } from '../model/kinds.ts';
import type { Meta } from '../model/meta.ts';
import { LEASES } from '../model/resources.ts';
import type { Health } from '../observability/server.ts';
import type { BackoffPolicy } from '../time/backoff.ts';
import { aborted, childController, finishesWithin, onAbort } from '../time/waiting.ts';
import type { Controller } from './controller.ts';
import { EventRecorder } from './event-recorder.ts';
import { Elector, type ElectionSettings, type Term } from './leader-election.ts';
import { Loop } from './loop.ts';

export interface ManagerOptions extends InformerServices {
  readonly controllers: readonly Controller[];
  readonly backoff: BackoffPolicy;
  readonly leaderElect: boolean;
  readonly election: ElectionSettings;
  /** Set for a dry run, which takes no Lease and writes nothing. */
  readonly dryRunGraceMs?: number;
}

const DRAIN_LIMIT_MS = 10_000;
/** Events are not worth delaying a successor for. */
const FLUSH_LIMIT_MS = 300;

function refuseWrite(): never {
  throw new Error('a dry run writes nothing');
}

/** Runs controllers over shared caches: each waits for its caches, then for its Lease, and stops in that order reversed. */
export class Manager implements Health {
  readonly #options: ManagerOptions;
  readonly #informers = new Map<Kind<Meta>, Informer<Meta>>();
  readonly #electors = new Map<Controller, Elector>();

  constructor(options: ManagerOptions) {
    this.#options = options;
    for (const controller of options.controllers) {
      for (const kind of controller.watches)
        if (!this.#informers.has(kind)) this.#informers.set(kind, new Informer(kind, options));
      if (options.dryRunGraceMs === undefined && (options.leaderElect || controller.alwaysElects)) {
        const log = options.log.with({ controller: controller.name });
        this.#electors.set(controller, new Elector(controller.leaseName, options.election, { ...options, log }));
      }
    }
    options.metrics.gauge('volume_controllers_cached_objects', 'Objects in the cache.', ['resource'], () =>
      [...this.#informers.values()].map(({ kind, mirror }) => [{ resource: kind.resource.plural }, mirror.store.size]),
    );
  }

  liveness(): string[] {
    return [...this.#electors]
      .filter(([, elector]) => elector.wedged)
      .map(([{ name }]) => `${name} has lost its Lease and not stopped`);
  }

  readiness(): string[] {
    const followers = [...this.#informers.values(), ...this.#electors.values()];
    return [
      ...followers.map(({ problem }) => problem),
      ...this.#options.controllers.map((controller) => controller.problem?.()),
    ].filter((problem) => problem !== undefined);
  }

  /** Resolves after `stopping` is aborted, once work is drained and the Leases are released. */
  async run(stopping: AbortSignal): Promise<void> {
    const caches = childController();
    const stop = childController(stopping);
    const following = [
      ...[...this.#informers.values()].map((informer) => informer.run(caches.signal)),
      ...[...this.#electors.values()].map((elector) => elector.watch(caches.signal)),
    ];
    try {
      await Promise.all(this.#options.controllers.map((controller) => this.#runOne(controller, stop.signal)));
    } finally {
      stop.abort();
      caches.abort();
    }
    await finishesWithin(this.#options.clock, FLUSH_LIMIT_MS, Promise.all(following));
  }

  #informer<T extends Meta>(kind: Kind<T>): Informer<T> {
    const informer = this.#informers.get(kind);
    if (!informer) throw new Error(`no controller watches ${kind.resource.plural}`);
    return informer as unknown as Informer<T>;
  }

  async #runOne(controller: Controller, stopping: AbortSignal): Promise<void> {
    // A replica that cannot fill its caches must not take the Lease from one that can.
    await Promise.all(controller.watches.map((kind) => this.#informer(kind).synced(stopping)));
    const elector = this.#electors.get(controller);
    if (elector) return elector.campaign(stopping, (term) => this.#lead(controller, term, stopping));
    const term = childController();
    await this.#lead(
      controller,
      { signal: term.signal, assertHeld: this.#options.dryRunGraceMs === undefined ? () => undefined : refuseWrite },
      stopping,
    );
    term.abort();
  }

  /** Runs one term. Returns whether all of its work has ended. */
  async #lead(controller: Controller, term: Term, stopping: AbortSignal): Promise<boolean> {
    const { clock, metrics, backoff, dryRunGraceMs, election } = this.#options;
    const log = this.#options.log.with({ controller: controller.name });
    const windDown = childController(term.signal);
    const { signal } = windDown;
    onAbort(
      signal,
      onAbort(stopping, () => windDown.abort()),
    );
    // The last leader's final writes may not have reached this replica's watches yet.
    if (term.lease) await Promise.all(controller.watches.map((kind) => this.#informer(kind).catchUp(signal)));
    if (signal.aborted) return true;

    const dryRun = dryRunGraceMs !== undefined;
    const client = this.#options.client.with({ signal: term.signal, guard: term.assertHeld });
    const events = new EventRecorder(controller.eventSource, { client, clock, log, metrics, signal: term.signal });
    const record = (notice: Notice): void => (dryRun ? undefined : events.record(notice));
    const loops: Pick<Loop<never>, 'drained'>[] = [];
    const doubts: (() => boolean)[] = [];
    if (term.lease) record(normal(LEASES, term.lease, 'LeaderElection', `${election.identity} became leader`));
    controller.start({
      clock,
      log,
      metrics,
      signal,
      client,
      dryRun,
      record,
      assertLeading: term.assertHeld,
      collection: (kind) => new Collection(this.#informer(kind), client, signal),
      fenced: (kind, check) => {
        const { timeoutMs, assertFits = term.assertHeld } = term.fence?.() ?? {};
        const guard = (): void => {
          assertFits();
          check();
        };
        return new Collection(this.#informer(kind), client.with({ timeoutMs, guard }), signal);
      },
      keepLeaseWhile: (writesInDoubt) => void doubts.push(writesInDoubt),
      loop(spec) {
        const loop = new Loop(spec, {
          controller: controller.name,
          clock,
          log,
          metrics,
          signal,
          backoff,
          record,
          congested: () => client.congested,
          dryRunGraceMs,
        });
        loops.push(loop);
        return loop;
      },
    });
    log.info('started', { dryRun: dryRun || undefined });

    await aborted(signal);
    const drained = await finishesWithin(clock, DRAIN_LIMIT_MS, Promise.all(loops.map((loop) => loop.drained())));
    const quiet = drained && !doubts.some((inDoubt) => inDoubt());
    await finishesWithin(clock, FLUSH_LIMIT_MS, events.flushed());
    log.info('stopped', { unfinishedWork: !quiet || undefined });
    return quiet;
  }
}
