import { attachDetach } from '../../controllers/attach-detach/controller.ts';
import { failover } from '../../controllers/failover/controller.ts';
import { pvBinder } from '../../controllers/pv-binder/controller.ts';
import { Client } from '../../pkg/kube/client.ts';
import { Manager } from '../../pkg/runtime/manager.ts';
import { Network } from './network.ts';
import { LEASE_NAMESPACE } from './objects.ts';
import { resizerOf } from './resizing.ts';

const nothing = () => undefined;
const series = { inc: nothing, observe: nothing, labels: () => series };
const RESTORES = 'volume_controllers_history_resets_total';

const ELECTION = { namespace: LEASE_NAMESPACE, leaseDurationMs: 15_000, renewDeadlineMs: 10_000, retryPeriodMs: 4000 };

/** One process of the product: the real client, informers, election and controllers, on a simulated network. */
export class Replica {
  alive = true;
  /** The restores that have happened under this process, less those that it has declared. */
  restoresToDeclare = 0;
  /** What this process has been told, which is all that the invariants excuse. */
  knowledge = {
    /** By resource: the version up to which its list and watch have arrived. */
    told: {},
    /** By `resource key`: the version and time of its last live read. */
    readings: {},
    /** The changes that its watches have brought since attach-detach last started. */
    heard: new Set(),
    leadingSince: Infinity,
  };
  #sim;
  #pausedUntil = 0;
  #evidence;
  #stopping = new AbortController();

  constructor(sim, identity) {
    const { scheduler, productRng, settings } = sim;
    this.#sim = sim;
    this.identity = identity;
    this.network = new Network(sim, this);
    const clock = {
      now: () => scheduler.now(),
      monotonic: () => scheduler.elapsed,
      random: productRng.random,
      after: (delayMs, callback) => this.after(delayMs, callback),
    };
    const counter = (name) => (name === RESTORES ? { ...series, inc: () => this.#declaresRestore() } : series);
    const services = { clock, metrics: { counter, histogram: () => series, gauge: nothing } };
    const manager = new Manager({
      ...services,
      client: Client.create({
        ...services,
        transport: this.network,
        host: 'simulated',
        qps: 200,
        burst: 300,
        streamsLists: settings.streamsLists,
      }),
      log: this.#logger({}),
      controllers: sim.controllersOf?.(this) ?? [
        attachDetach(settings),
        ...(settings.failsOver ? [failover(settings)] : []),
        pvBinder(),
        ...(settings.resizer ? [resizerOf(sim, this)] : []),
      ],
      backoff: { initialMs: 500, maxMs: 8000 },
      leaderElect: settings.leaderElect,
      quickToList: settings.quickToList,
      election: { ...ELECTION, identity },
    });
    manager.run(this.#stopping.signal).then(
      () => this.crash('exits'),
      (error) => sim.fail('crash', `${identity} threw ${error.stack}`),
    );
  }

  #declaresRestore() {
    if (--this.restoresToDeclare >= 0) return this.#sim.count('restore declared');
    // The evidence may be logged just after it is counted.
    return queueMicrotask(() => this.#sim.fail('false restore', `${this.identity} declared one: ${this.#evidence}`));
  }

  #logger(bound) {
    const { terms } = this.#sim;
    const at = (level) => (message, fields) => {
      this.#sim.trace?.(`${this.identity} ${level}: ${message} ${JSON.stringify({ ...bound, ...fields })}`);
      this.#sim.onLog?.(message, fields);
      this.#evidence = fields?.evidence ?? this.#evidence;
      if (message === 'started' && this.alive) terms.begin(bound.controller, this.identity);
      if (message === 'stopped') terms.end({ controller: bound.controller, identity: this.identity });
      if (message === 'cannot decide') this.#sim.fail('crash', fields.stack);
      if (message !== 'started' || bound.controller !== 'attach-detach') return;
      Object.assign(this.knowledge, { heard: new Set(), leadingSince: this.#sim.scheduler.now() });
    };
    const levels = { error: at('error'), warn: at('warn'), info: at('info'), debug: at('debug') };
    return { ...levels, child: (fields) => this.#logger({ ...bound, ...fields }) };
  }

  /** Everything that happens in the process goes through here, so a pause delays all of it and a crash ends it. */
  after(delayMs, callback) {
    const { scheduler } = this.#sim;
    const fire = () => {
      if (scheduler.elapsed < this.#pausedUntil) cancel = scheduler.after(this.#pausedUntil - scheduler.elapsed, fire);
      else if (this.alive) callback();
    };
    let cancel = scheduler.after(delayMs, fire);
    return () => cancel();
  }

  pause(durationMs) {
    this.#pausedUntil = Math.max(this.#pausedUntil, this.#sim.scheduler.elapsed + durationMs);
  }

  stop() {
    this.after(0, () => this.#stopping.abort());
  }

  crash(how = 'crashes') {
    if (!this.alive) return;
    this.#sim.trace?.(`${this.identity} ${how}`);
    this.alive = false;
    this.#sim.terms.end({ identity: this.identity });
    this.network.close();
    this.#sim.replace(this);
  }
}
