import { History } from '../cache/history.ts';
import type { InformerServices } from '../cache/informer.ts';
import { ConfigError } from '../kube/errors.ts';
import type { Health } from '../observability/server.ts';
import type { BackoffPolicy } from '../time/backoff.ts';
import { childController, finishesWithin, Monitor, onAbort, sleep } from '../time/waiting.ts';
import { Caches } from './caches.ts';
import type { Controller } from './controller.ts';
import { Gate } from './gate.ts';
import { allowingForRivals } from './handover.ts';
import { Elector, type ElectionSettings, type Term } from './leader-election.ts';
import { StandDownMemory } from './stand-down.ts';
import { runTerm, type Writing } from './term.ts';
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
interface Epoch {
  readonly history: History;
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
  readonly #standDowns = new Map<string, StandDownMemory>();
  readonly #writing = new Map<string, Writing>();
  readonly #starts = new Monitor();
  #epoch: Epoch | undefined;

  constructor(options: ManagerOptions) {
    this.#options = options;
    for (const { name, dependsOn } of options.controllers)
      if (dependsOn !== undefined && !options.controllers.some((other) => other.name === dependsOn))
        throw new ConfigError(`controller ${name} must run in the same process as ${dependsOn}`);
  }

  #standDownOf({ name }: Controller): StandDownMemory {
    const memory = this.#standDowns.get(name) ?? new StandDownMemory(this.#options.clock);
    this.#standDowns.set(name, memory);
    return memory;
  }

  liveness(): string[] {
    return [...(this.#epoch?.electors ?? [])].flatMap(([{ name }, { fault }]) => (fault ? `${name} ${fault}` : []));
  }

  readiness(): string[] {
    if (!this.#epoch) return ['starting'];
    const { history, caches, electors, gates, writeCheck } = this.#epoch;
    if (history.ended.aborted) return ['starting again, because etcd was restored'];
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
    const epoch = (this.#epoch = this.#newHistory(stop));
    const watches = [...epoch.electors.values()].map((elector) => elector.watch(watching.signal));
    // The Leases are read first. A list that begins after the last writer has stopped need not be made again.
    const readings = [...epoch.electors].map(async ([controller, elector]) => {
      await Promise.all([elector.synced(stop.signal), epoch.gates.get(controller)?.lookForRivals()]);
    });
    await finishesWithin(clock, READ_LEASES_LIMIT_MS, Promise.all(readings));
    watches.push(epoch.caches.run(watching.signal));
    try {
      await Promise.all(
        [...epoch.gates].map(([controller, gate]) => this.#runOne(controller, gate, epoch, stop.signal)),
      );
    } finally {
      stop.abort();
      watching.abort();
    }
    await finishesWithin(clock, CLOSE_WATCHES_LIMIT_MS, Promise.all(watches));
  }

  #newHistory(stop: AbortController): Epoch {
    const options = this.#options;
    const { controllers, election, log, metrics } = options;
    const restores = metrics.counter(
      'volume_controllers_history_resets_total',
      'Times that the API server contradicted the caches, as it does after an etcd restore.',
    );
    const history = new History((resource, evidence) => {
      log.error('etcd seems to have been restored; dropping all caches and starting again', { resource, evidence });
      restores.inc();
      stop.abort();
    });
    const electors = new Map<Controller, Elector>();
    for (const controller of controllers) {
      if (options.dryRunGraceMs !== undefined || !(options.leaderElect || controller.alwaysElects)) continue;
      const services = { ...options, log: log.child({ controller: controller.name }) };
      const elector = new Elector(
        controller.leaseName,
        { ...election, published: controller.settings },
        services,
        history,
        this.#standDownOf(controller),
      );
      const previous = this.#epoch?.electors.get(controller);
      if (previous) elector.succeedAfterRestore(previous);
      electors.set(controller, elector);
    }
    const kinds = controllers.flatMap(({ watches }) => watches);
    const caches = new Caches(kinds, options, history);
    const gateOf = (controller: Controller): Gate => {
      const { name, leaseName, preconditions = [] } = controller;
      const lease = electors.has(controller) ? { namespace: election.namespace, name: leaseName } : undefined;
      return new Gate(
        name,
        preconditions,
        { ...options, caches, signal: stop.signal },
        this.#standDownOf(controller),
        lease,
      );
    };
    return {
      history,
      caches,
      electors,
      gates: new Map(controllers.map((controller) => [controller, gateOf(controller)])),
      writeCheck: new WriteCheck(options, election.namespace, stop.signal),
    };
  }

  async #runOne(controller: Controller, gate: Gate, epoch: Epoch, stopping: AbortSignal): Promise<void> {
    const { caches } = epoch;
    controller.prepare?.((kind, indexes) => indexes.forEach((index) => caches.of(kind).cache.store.buildIndex(index)));
    // A replica that cannot fill its caches must not take the Lease from one that can.
    await Promise.all(controller.watches.map((kind) => caches.of(kind).synced(stopping)));
    await gate.opened();
    const { dependsOn } = controller;
    if (dependsOn === undefined) return this.#campaign(controller, gate, epoch, stopping);
    while (!stopping.aborted) {
      await this.#starts.until(() => this.#writing.get(dependsOn)?.signal.aborted === false, stopping);
      const dependency = this.#writing.get(dependsOn);
      if (dependency) await this.#campaign(controller, gate, epoch, dependency.signal, dependency);
    }
  }

  async #campaign(
    controller: Controller,
    gate: Gate,
    epoch: Epoch,
    stopping: AbortSignal,
    dependency?: Writing,
  ): Promise<void> {
    const { caches, writeCheck, history } = epoch;
    const informers = controller.watches.map((kind) => caches.of(kind));
    const onStarted = (writing: Writing): void => {
      this.#writing.set(controller.name, writing);
      this.#starts.changed();
    };
    const services = { ...this.#options, caches, writeCheck, history, dependency, onStarted };
    let reopening: Promise<void> | undefined;
    const lead = async (term: Term): Promise<boolean> => {
      const mayRelease = await gate.lead(term, (halt, standDown) => {
        const vacancy = allowingForRivals(term.vacancy, gate.noRivalSince);
        const either = childController(halt);
        onAbort(
          either.signal,
          onAbort(stopping, () => either.abort()),
        );
        return runTerm(controller, { ...term, vacancy }, { ...services, standDown }, either.signal);
      });
      if (!gate.isOpen) reopening = gate.opened();
      return mayRelease;
    };
    const isEligible = (): boolean =>
      gate.isOpen &&
      !history.isInDoubt &&
      !writeCheck.problem &&
      informers.every(({ failingForMs }) => failingForMs === undefined);
    const elector = epoch.electors.get(controller);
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
