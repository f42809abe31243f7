import { History } from '../cache/history.ts';
import type { InformerServices } from '../cache/informer.ts';
import { ConfigError } from '../kube/errors.ts';
import type { Health } from '../observability/server.ts';
import type { BackoffPolicy } from '../time/backoff.ts';
import { aborted, childController, finishesWithin, sleep } from '../time/waiting.ts';
import { Caches } from './caches.ts';
import type { Controller } from './controller.ts';
import type { ElectionSettings } from './lease-lock.ts';
import { Supervisor } from './supervisor.ts';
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

type Group = Pick<ManagerOptions, 'controllers' | 'election'>;

/** Everything that rests on one history of etcd, and is thrown away when a restore starts another. */
interface Epoch {
  readonly history: History;
  readonly caches: Caches;
  /** Stops the supervisors. */
  readonly stop: AbortController;
  /** Stops the watches, which the supervisors need until they have released their Leases. */
  readonly close: AbortController;
  readonly running: Promise<void>[];
  readonly watches: Promise<void>[];
}

/** After this long the caches are filled even if a Lease cannot be read, so that /readyz blames only the Lease. */
const READ_LEASES_LIMIT_MS = 5000;
const CLOSE_WATCHES_LIMIT_MS = 300;
/** API servers that disagree with each other would otherwise be listed in a tight loop. */
const RESTART_PAUSE_MS = 500;

/** Runs a supervisor for each controller of a process, over shared caches, and starts afresh after an etcd restore. */
export class Manager implements Health {
  readonly #options: ManagerOptions;
  readonly #groups: Group[] = [];
  readonly #supervisors = new Map<Controller, Supervisor>();
  #restoredAt: number | undefined;
  #epoch: Epoch | undefined;

  constructor(options: ManagerOptions) {
    this.#options = options;
    this.add(options.controllers);
  }

  /** Runs more controllers, such as those that had to wait for a driver's name. It may be called at any time. */
  add(controllers: readonly Controller[], election = this.#options.election): void {
    for (const { name, dependsOn } of controllers)
      if (dependsOn !== undefined && !controllers.some((other) => other.name === dependsOn && !other.dependsOn))
        throw new ConfigError(`controller ${name} must run in the same process as ${dependsOn}`);
    const dependantsLast = controllers.toSorted((a, b) => Number(Boolean(a.dependsOn)) - Number(Boolean(b.dependsOn)));
    const group = { controllers: dependantsLast, election };
    this.#groups.push(group);
    if (this.#epoch?.stop.signal.aborted === false) this.#launch(group, this.#epoch);
  }

  liveness(): string[] {
    return [...this.#supervisors.values()].flatMap((supervisor) => supervisor.liveness());
  }

  readiness(): string[] {
    if (!this.#epoch || this.#supervisors.size === 0) return ['starting'];
    if (this.#epoch.history.ended.aborted) return ['starting again, because etcd was restored'];
    const ofCaches = this.#epoch.caches.all.flatMap(({ problem }) => problem ?? []);
    return [...new Set([...ofCaches, ...[...this.#supervisors.values()].flatMap((each) => each.readiness())])];
  }

  /** Resolves after `stopping` is aborted, once work is drained and the Leases are released. */
  async run(stopping: AbortSignal): Promise<void> {
    const { clock } = this.#options;
    for (; !stopping.aborted; await sleep(clock, RESTART_PAUSE_MS, stopping)) {
      const epoch = (this.#epoch = this.#newEpoch(stopping));
      for (const group of this.#groups) this.#launch(group, epoch);
      await aborted(epoch.stop.signal);
      await Promise.all(epoch.running).finally(() => epoch.close.abort());
      await finishesWithin(clock, CLOSE_WATCHES_LIMIT_MS, Promise.all(epoch.watches));
    }
  }

  #newEpoch(stopping: AbortSignal): Epoch {
    const { log, metrics } = this.#options;
    const [stop, close] = [childController(stopping), childController()];
    const restores = metrics.counter(
      'volume_controllers_history_resets_total',
      'Times that the API server contradicted the caches, as it does after an etcd restore.',
    );
    const history = new History((resource, evidence) => {
      log.error('etcd seems to have been restored; dropping all caches and starting again', { resource, evidence });
      restores.inc();
      this.#restoredAt = this.#options.clock.monotonic();
      stop.abort();
    });
    return { history, caches: new Caches(this.#options, history, close.signal), stop, close, running: [], watches: [] };
  }

  #launch({ controllers, election }: Group, { history, caches, stop, close, running, watches }: Epoch): void {
    const writeCheck = new WriteCheck(this.#options, election.namespace, stop.signal);
    const services = { ...this.#options, election, history, caches, writeCheck, stopping: stop.signal };
    const informers = caches.add(controllers.flatMap((controller) => controller.watches));
    const supervisors = controllers.map((controller) => {
      const needed = controllers.find(({ name }) => name === controller.dependsOn);
      const [dependency, previous] = [needed && this.#supervisors.get(needed), this.#supervisors.get(controller)];
      const supervisor = new Supervisor(controller, {
        ...services,
        dependency,
        previous,
        restoredAt: this.#restoredAt,
      });
      this.#supervisors.set(controller, supervisor);
      watches.push(supervisor.watch(close.signal));
      return supervisor;
    });
    const supervise = async (): Promise<void> => {
      const looks = Promise.all(supervisors.map((supervisor) => supervisor.lookAround()));
      await finishesWithin(services.clock, READ_LEASES_LIMIT_MS, looks);
      watches.push(...informers.map((informer) => informer.run(close.signal)));
      await Promise.all(supervisors.map((supervisor) => supervisor.run()));
    };
    const done = supervise();
    // `run` rejects with the error.
    done.catch(() => stop.abort());
    running.push(done);
  }
}
