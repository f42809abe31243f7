import type { InformerServices } from '../cache/informer.ts';
import type { Health } from '../observability/server.ts';
import type { BackoffPolicy } from '../time/backoff.ts';
import { childController, finishesWithin, sleep } from '../time/waiting.ts';
import { Caches } from './caches.ts';
import type { Controller } from './controller.ts';
import { Gate } from './gate.ts';
import { allowingForRivals } from './handover.ts';
import { Elector, type ElectionSettings, type Term } from './leader-election.ts';
import { runTerm } from './term.ts';
import { WriteCheck } from './write-check.ts';

export interface ManagerOptions extends InformerServices {
  readonly controllers: readonly Controller[];
  readonly backoff: BackoffPolicy;
  /** The controllers of the whole installation, in this process and in others. */
  readonly installed?: readonly string[];
  readonly leaderElect: boolean;
  readonly election: ElectionSettings;
  /** Set for a dry run, which takes no Lease and writes nothing. */
  readonly dryRunGraceMs?: number;
  /** A new leader lists a resource again if it has fewer objects than this. */
  readonly quickToList?: number;
}

/** Everything that is derived from one history of etcd, and is thrown away when a restore starts another. */
interface History {
  readonly ended: AbortSignal;
  readonly caches: Caches;
  readonly electors: ReadonlyMap<Controller, Elector>;
  readonly gates: ReadonlyMap<Controller, Gate>;
  readonly writeCheck: WriteCheck;
}

/** After this, the caches fill although a Lease cannot be read, so that readiness names that one problem. */
const READ_LEASES_LIMIT_MS = 5000;
const CLOSE_WATCHES_LIMIT_MS = 300;
/** API servers that disagree with each other would otherwise be listed in a tight loop. */
const RESTART_PAUSE_MS = 500;

function refuseWrite(): never {
  throw new Error('a dry run writes nothing');
}

/** Runs controllers over shared caches: each waits for its caches, then for its Lease, and stops in that order reversed. */
export class Manager implements Health {
  readonly #options: ManagerOptions;
  #history: History | undefined;

  constructor(options: ManagerOptions) {
    this.#options = options;
  }

  liveness(): string[] {
    return [...(this.#history?.electors ?? [])].flatMap(([{ name }, { fault }]) => (fault ? `${name} ${fault}` : []));
  }

  readiness(): string[] {
    if (!this.#history) return ['starting'];
    const { ended, caches, electors, gates, writeCheck } = this.#history;
    if (ended.aborted) return ['starting again, because etcd was restored'];
    return [...caches.all, ...electors.values(), ...gates.values(), writeCheck].flatMap(({ problem }) => problem ?? []);
  }

  /** Resolves after `stopping` is aborted, once work is drained and the Leases are released. */
  async run(stopping: AbortSignal): Promise<void> {
    while (!stopping.aborted) {
      await this.#runOneHistory(stopping);
      await sleep(this.#options.clock, RESTART_PAUSE_MS, stopping);
    }
  }

  async #runOneHistory(stopping: AbortSignal): Promise<void> {
    const { clock } = this.#options;
    const watching = childController();
    const stop = childController(stopping);
    const history = (this.#history = this.#newHistory(stop));
    const watches = [...history.electors.values()].map((elector) => elector.watch(watching.signal));
    // The Leases are read first. A list that begins after the last writer has stopped need not be made again.
    const readings = [...history.electors].map(async ([controller, elector]) => {
      await Promise.all([elector.synced(stop.signal), history.gates.get(controller)?.lookForRivals()]);
    });
    await finishesWithin(clock, READ_LEASES_LIMIT_MS, Promise.all(readings));
    watches.push(history.caches.run(watching.signal));
    try {
      await Promise.all(
        [...history.gates].map(([controller, gate]) => this.#runOne(controller, gate, history, stop.signal)),
      );
    } finally {
      stop.abort();
      watching.abort();
    }
    await finishesWithin(clock, CLOSE_WATCHES_LIMIT_MS, Promise.all(watches));
  }

  #newHistory(stop: AbortController): History {
    const options = this.#options;
    const { controllers, election, log, metrics } = options;
    const restores = metrics.counter(
      'volume_controllers_history_resets_total',
      'Times that the API server contradicted the caches, as it does after an etcd restore.',
    );
    const end = childController();
    const onNewHistory = (resource: string, evidence: string): void => {
      if (end.signal.aborted) return;
      log.error('etcd seems to have been restored; dropping all caches and starting again', { resource, evidence });
      restores.inc();
      end.abort(new Error('etcd was restored after this step was decided'));
      stop.abort();
    };
    const electors = new Map<Controller, Elector>();
    for (const controller of controllers) {
      if (options.dryRunGraceMs !== undefined || !(options.leaderElect || controller.alwaysElects)) continue;
      const services = { ...options, log: log.child({ controller: controller.name }) };
      const elector = new Elector(
        controller.leaseName,
        { ...election, published: controller.settings },
        services,
        onNewHistory,
      );
      const previous = this.#history?.electors.get(controller);
      if (previous) elector.succeedAfterRestore(previous);
      electors.set(controller, elector);
    }
    const kinds = controllers.flatMap(({ watches }) => watches);
    const caches = new Caches(kinds, options, onNewHistory);
    const gateOf = ({ name, preconditions = [] }: Controller): Gate =>
      new Gate(name, preconditions, { ...options, caches, signal: stop.signal });
    return {
      ended: end.signal,
      caches,
      electors,
      gates: new Map(controllers.map((controller) => [controller, gateOf(controller)])),
      writeCheck: new WriteCheck(options, election.namespace, stop.signal),
    };
  }

  async #runOne(controller: Controller, gate: Gate, history: History, stopping: AbortSignal): Promise<void> {
    const { caches, writeCheck, ended } = history;
    const informers = controller.watches.map((kind) => caches.of(kind));
    const services = { ...this.#options, caches, writeCheck, historyEnded: ended };
    let reopening: Promise<void> | undefined;
    const lead = async (term: Term): Promise<boolean> => {
      const mayRelease = await gate.lead(term, (halt, standDown) => {
        const vacancy = allowingForRivals(term.vacancy, gate.noRivalSince);
        return runTerm(controller, { ...term, vacancy }, { ...services, standDown }, halt);
      });
      if (!gate.isOpen) reopening = gate.opened();
      return mayRelease;
    };
    controller.prepare?.((kind, indexes) => indexes.forEach((index) => caches.of(kind).cache.store.buildIndex(index)));
    // A replica that cannot fill its caches must not take the Lease from one that can.
    await Promise.all(informers.map((informer) => informer.synced(stopping)));
    await gate.opened();
    const isEligible = (): boolean =>
      gate.isOpen && !writeCheck.problem && informers.every(({ failingForMs }) => failingForMs === undefined);
    const elector = history.electors.get(controller);
    if (elector) return elector.campaign(stopping, { lead, isEligible });
    const assertHeld = this.#options.dryRunGraceMs === undefined ? () => undefined : refuseWrite;
    while (!stopping.aborted) {
      const term = childController();
      await lead({ signal: term.signal, assertHeld });
      term.abort();
      await reopening;
    }
  }
}
