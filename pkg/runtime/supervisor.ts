import type { Informer } from '../cache/informer.ts';
import * as published from '../model/leader-lease.ts';
import type { Obstacle, StandDown } from '../model/leader-lease.ts';
import { formatTime, type Meta } from '../model/meta.ts';
import type { StringMap, WireLease } from '../model/wire.ts';
import { aborted, childController, every, onAbort, sleep } from '../time/waiting.ts';
import type { Controller } from './controller.ts';
import { allowingForRivals, catchUp, type Vacancy } from './handover.ts';
import { LeaseLock } from './lease-lock.ts';
import { isInLine, mayWrite, next, obstacleOf, type Conditions, type State } from './lifecycle.ts';
import { firstObstacle, type Precondition } from './precondition.ts';
import { startWork, type Drained, type WorkServices } from './work.ts';

export interface SupervisorServices extends WorkServices {
  readonly leaderElect: boolean;
  readonly quickToList?: number;
  /** The supervisor of the controller that this one `dependsOn`. */
  readonly dependency?: Supervisor;
  /** This controller's supervisor before the last etcd restore. */
  readonly previous?: Supervisor;
}

/** One unbroken period as leader, from `catching-up` to `releasing`. */
interface Term {
  /** Aborted when the Lease is lost or given up, which abandons the requests under way. */
  readonly end: AbortController;
  vacancy?: Vacancy;
  renewing?: Promise<void>;
  drain?: () => Promise<Drained>;
  drained?: Drained;
  /** Set once the controller has reported another writer. Resolves when it is known what let that one in. */
  rival?: Promise<void>;
}

const RECHECK_MS = 1000;
const CACHE_FAILURE_LIMIT_MS = 30_000;

/** Owns one controller's answer to "may I write?" for one history of etcd, and does the work of each `State`. */
export class Supervisor {
  readonly #controller: Controller;
  readonly #services: SupervisorServices;
  readonly #preconditions: readonly Precondition[];
  readonly #lease: LeaseLock | undefined;
  readonly #dependants: Supervisor[] = [];
  #state: State = { name: 'starting' };
  #enteredAt = 0;
  /** Aborted when the state is left. */
  #activity = childController();
  #term: Term | undefined;
  /** What the last check of the preconditions found, and the monotonic time since which none has found anything. */
  #checked: { obstacle?: Obstacle; clearSince?: number } = {};
  #standDown: StandDown | undefined;
  #reportedAt = -Infinity;

  constructor(controller: Controller, shared: SupervisorServices) {
    const { previous, dependency, ...services } = { ...shared, log: shared.log.child({ controller: controller.name }) };
    this.#controller = controller;
    this.#services = { ...services, dependency };
    this.#preconditions = controller.preconditions ?? [];
    this.#standDown = previous && previous.#standDown;
    if (dependency) dependency.#dependants.push(this);
    const elects = services.dryRunGraceMs === undefined && (services.leaderElect || controller.alwaysElects);
    const holder = { annotations: () => this.#annotations(), changed: (wire: WireLease) => this.#readLease(wire) };
    this.#lease = elects ? new LeaseLock(controller, services, holder, previous && previous.#lease) : undefined;
    if (this.#preconditions.length === 0) return;
    const blocked = (reason: string): number => Number(reason === obstacleOf(this.#state)?.reason);
    services.metrics.gauge(
      'volume_controllers_blocked',
      '1 while a controller writes nothing because another writer may be at work.',
      ['controller', 'reason'],
      () => published.BLOCK_REASONS.map((reason) => [{ controller: controller.name, reason }, blocked(reason)]),
      services.stopping,
    );
  }

  liveness(): string[] {
    return this.#lease?.fault ? [`${this.#controller.name} ${this.#lease.fault}`] : [];
  }

  readiness(): string[] {
    const obstacle = obstacleOf(this.#state);
    // To wait for another installation's Lease is to be a standby, which is ready.
    const blocked = obstacle?.reason === 'OtherInstallation' ? undefined : obstacle?.why;
    const starting = this.#state.name === 'starting' ? 'starting' : undefined;
    return [this.#lease?.problem, this.#services.writeCheck.problem, blocked, starting].filter(
      (why) => why !== undefined,
    );
  }

  /** Follows the Lease until the signal is aborted, which must not be before `run` has ended, and keeps up preconditions. */
  async watch(signal: AbortSignal): Promise<void> {
    const couldWork = (): boolean => isInLine(this.#state) && !this.#stall && !this.#lease?.problem;
    const upkeep = { ...this.#services, signal: this.#services.stopping, couldWork };
    await Promise.all([this.#lease?.watch(signal), ...this.#preconditions.map(async (each) => each.keepUp?.(upkeep))]);
  }

  /** Finds out who may be writing. Caches that are listed after the last writer has stopped need no second list. */
  async lookAround(): Promise<void> {
    const { stopping } = this.#services;
    const early = this.#preconditions.filter(({ needsCaches }) => !needsCaches);
    await Promise.all([this.#lease?.synced(stopping), this.#check(early, stopping)]);
  }

  /** Resolves in the state `stopped`. */
  async run(): Promise<void> {
    onAbort(this.#services.stopping, () => this.#update());
    while (this.#state.name !== 'stopped') {
      const { signal } = this.#activity;
      await this.#work(signal);
      if (!signal.aborted) this.#update(true);
    }
  }

  /** Throws unless a write may leave now. It reads the clock, so it is right even just after a pause of the process. */
  #assertMayWrite(term: Term | undefined): void {
    const { dependency } = this.#services;
    this.#assertInTerm(term);
    if (!mayWrite(this.#state)) throw new Error(`${this.#controller.name} is ${this.#state.name}`);
    if (this.#hasRunOut) throw new Error(`another writer than ${this.#controller.name} may be at work`);
    if (dependency) dependency.#assertMayWrite(dependency.#state.name === 'writing' ? dependency.#term : undefined);
  }

  #assertInTerm(term: Term | undefined): void {
    if (this.#services.dryRunGraceMs !== undefined) throw new Error('a dry run writes nothing');
    this.#services.history.assertIntact();
    this.#lease?.assertHeld();
    if (!term || term.end.signal.aborted) throw new Error(`${this.#controller.name} has stopped leading`);
  }

  get #hasRunOut(): boolean {
    return this.#preconditions.some((each) => each.holds?.(this.#services.clock) === false);
  }

  get #informers(): Informer<Meta>[] {
    return this.#controller.watches.map((kind) => this.#services.caches.of(kind));
  }

  /** Why this replica should make way for one whose connection works. */
  get #stall(): string | undefined {
    const failing = this.#informers.find(({ failingForMs = 0 }) => failingForMs > CACHE_FAILURE_LIMIT_MS);
    return this.#lease && (this.#services.writeCheck.problem ?? failing?.problem);
  }

  #fitness(): Conditions['fitness'] {
    const { dependency, history } = this.#services;
    if (this.#term?.rival || this.#stall || (dependency && dependency.#state.name !== 'writing')) return 'unfit';
    const isShaky = history.isInDoubt || this.#informers.some(({ failingForMs }) => failingForMs !== undefined);
    return this.#lease && isShaky ? 'shaky' : 'fit';
  }

  #leaseStatus(): Conditions['lease'] {
    if (!this.#lease) return 'not needed';
    if (this.#term && !this.#term.end.signal.aborted) return 'held';
    return this.#lease.availableInMs > 0 ? 'unavailable' : 'available';
  }

  #obstacle(): Obstacle | undefined {
    if (!this.#standDown) return this.#checked.obstacle;
    const why = `${this.#standDown.why}. Once that is stopped, ${this.#howToResume(this.#standDown)}`;
    return { reason: 'TwoWriters', why };
  }

  #howToResume(standDown: StandDown): string {
    if (!this.#lease) return 'restart this process';
    if (this.#lease.refusesAnnotations) return 'stop all replicas, and then start them again';
    return `run "kubectl ${published.resumeCommand(this.#lease.target, standDown).join(' ')}"`;
  }

  /** Moves to the state that the conditions call for. Called whenever one of them may have changed. */
  #update(isDone = false): void {
    const { clock, log, stopping } = this.#services;
    const before = this.#state;
    const obstacle = this.#obstacle();
    const conditions = { obstacle, lease: this.#leaseStatus(), fitness: this.#fitness() };
    this.#state = next(before, { ...conditions, isDone, isStopping: stopping.aborted });
    if (obstacleOf(this.#state)?.reason !== obstacleOf(before)?.reason && !stopping.aborted) {
      if (!obstacle) log.info('free to write');
      else log[obstacle.reason === 'CheckFailed' ? 'warn' : 'error']('writing nothing', { ...obstacle });
    }
    if (this.#state.name === before.name) return;
    log.debug('changed state', { state: this.#state.name });
    this.#enteredAt = clock.now();
    this.#reportedAt = -Infinity;
    const left = this.#activity;
    this.#activity = childController();
    left.abort();
    for (const supervisor of [this, ...this.#dependants]) supervisor.#update();
  }

  /** The present state's work. It is begun again if the state lasts, and ends early if the signal is aborted. */
  #work(signal: AbortSignal): Promise<void> {
    const { clock, election } = this.#services;
    const term = this.#term;
    switch (this.#state.name) {
      case 'starting':
        return this.#fillCaches(signal);
      case 'blocked':
      case 'stood-down':
        return this.#reportAndRecheck(signal);
      case 'standby':
        // Nothing announces that a replica is fit again, so it looks once in each retry period.
        return sleep(clock, Math.min(this.#lease?.availableInMs || Infinity, election.retryPeriodMs), signal);
      case 'acquiring':
        return this.#acquire();
      case 'catching-up':
        return this.#catchUp(term as Term, signal);
      case 'writing':
        return this.#write(term as Term, signal);
      case 'draining':
        return this.#drain(term as Term);
      case 'releasing':
        return this.#release(term as Term);
      case 'stopped':
        return Promise.resolve();
    }
  }

  async #fillCaches(signal: AbortSignal): Promise<void> {
    const { caches } = this.#services;
    this.#controller.prepare?.((kind, all) => all.forEach((index) => caches.of(kind).cache.store.buildIndex(index)));
    // A replica that cannot fill its caches must not take the Lease from one that can.
    await Promise.all([this.#lease?.synced(signal), ...this.#informers.map((informer) => informer.synced(signal))]);
    await this.#check(this.#preconditions, signal);
  }

  async #reportAndRecheck(signal: AbortSignal): Promise<void> {
    await this.#report();
    await sleep(this.#services.clock, RECHECK_MS, signal);
    if (!this.#standDown) await this.#check(this.#preconditions, signal);
  }

  async #acquire(): Promise<void> {
    const won = this.#lease ? await this.#lease.acquire() : {};
    if (!won) return;
    const term: Term = (this.#term = { ...won, end: childController() });
    term.renewing = this.#lease?.renew(term.end.signal, () => {
      term.end.abort();
      this.#update();
    });
  }

  async #catchUp(term: Term, signal: AbortSignal): Promise<void> {
    // Checked with the Lease in hand, so that of two installations that start together at least one sees the other.
    await this.#check(this.#preconditions, signal);
    if (signal.aborted || this.#obstacle() || !(this.#lease ?? this.#controller.standsDown)) return;
    const vacancy = allowingForRivals(term.vacancy, this.#checked.clearSince);
    await Promise.all(this.#informers.map((each) => catchUp(each, vacancy, signal, this.#services.quickToList)));
  }

  async #write(term: Term, signal: AbortSignal): Promise<void> {
    const continuous = this.#preconditions.filter(({ isContinuous }) => isContinuous);
    term.drain = startWork(this.#controller, this.#services, {
      lease: this.#lease,
      windDown: signal,
      ended: term.end.signal,
      assertMayWrite: () => this.#assertMayWrite(term),
      assertMayRecord: () => this.#assertInTerm(term),
      standDown: (why) => {
        const standDown = { since: new Date(this.#services.clock.now()).toISOString(), why };
        term.rival ??= this.#answerRival(standDown, continuous);
        this.#update();
        return this.#howToResume(standDown);
      },
    });
    if (continuous.length === 0) return aborted(signal);
    await every(this.#services.clock, RECHECK_MS, signal, async () => {
      const obstacle = await this.#lapseOf(continuous, signal);
      if (!obstacle || signal.aborted) return;
      this.#checked = { obstacle };
      this.#update();
    });
  }

  /** A precondition that has lapsed explains the other writer, and may come back. Anything else needs an operator. */
  async #answerRival(standDown: StandDown, continuous: readonly Precondition[]): Promise<void> {
    // No signal: a check that a shutdown cut short would turn an ordinary uninstall into a stand-down.
    this.#checked = { obstacle: await this.#lapseOf(continuous, undefined) };
    if (!this.#checked.obstacle) this.#standDown ??= standDown;
    this.#update();
    await this.#report();
  }

  async #drain(term: Term): Promise<void> {
    const why = this.#stall;
    if (why) this.#services.log.error('giving up the Lease, since no work can be done under it', { why });
    term.drained = await term.drain?.();
    await term.rival;
  }

  async #release({ end, renewing, drained }: Term): Promise<void> {
    const { history, stopping } = this.#services;
    const wasHeld = !end.signal.aborted;
    end.abort();
    await renewing;
    // After a restore, our copy of the Lease is from the old history, and must not be written back.
    const isSettled = !drained?.writesMayLand && !history.ended.aborted && !history.isInDoubt;
    if (wasHeld && isSettled) await this.#lease?.release(drained?.versions);
    else await this.#lease?.letExpire({ waits: !isSettled }, stopping);
    this.#term = undefined;
  }

  async #check(preconditions: readonly Precondition[], signal: AbortSignal): Promise<void> {
    // A check may shut another writer out, and a controller that has stood down would not take its place.
    const obstacle = this.#standDown ? undefined : await firstObstacle(preconditions, { ...this.#services, signal });
    if (signal.aborted || this.#standDown) return;
    const isWhole = preconditions.length === this.#preconditions.length;
    const { clearSince = isWhole ? this.#services.clock.monotonic() : undefined } = this.#checked;
    this.#checked = obstacle ? { obstacle } : { clearSince };
  }

  /** A check that gets no answer is no lapse, until a precondition or the Lease runs out. */
  async #lapseOf(preconditions: readonly Precondition[], signal?: AbortSignal): Promise<Obstacle | undefined> {
    const obstacle = await firstObstacle(preconditions, { ...this.#services, signal });
    return obstacle?.reason === 'CheckFailed' && !this.#hasRunOut ? undefined : obstacle;
  }

  /** A Lease that lacks the stand-down does not end it, or a restore or a deleted Lease would let two writers loose. */
  #readLease(wire: WireLease): void {
    const { standDown, resumed } = published.standDownOn(wire);
    this.#standDown = standDown ?? (this.#standDown?.since === resumed ? undefined : this.#standDown);
    if (this.#standDown) this.#checked = {};
    this.#update();
  }

  /** What the holder writes with each renewal. */
  #annotations(): StringMap {
    const { settings } = this.#controller;
    return {
      ...Object.fromEntries(this.#preconditions.flatMap((each) => Object.entries(each.annotations?.() ?? {}))),
      ...(settings && published.settingsAnnotation(this.#services.election.identity, settings)),
      ...(this.#standDown && published.standDownAnnotation(this.#standDown)),
      ...this.#stateAnnotation(),
    };
  }

  #stateAnnotation(): StringMap {
    const [since, at] = [formatTime(this.#enteredAt), formatTime(this.#services.clock.now())];
    return published.stateAnnotation({ state: this.#state.name, since, at, ...obstacleOf(this.#state) });
  }

  /** What any replica writes: a stand-down that the Lease lacks, and for `doctor`, why nobody takes the Lease. */
  async #report(): Promise<void> {
    const [lease, reason, now] = [this.#lease, this.#obstacle()?.reason, this.#services.clock.monotonic()];
    if (this.#standDown) {
      const isStored = lease?.stored && published.standDownOn(lease.stored).standDown;
      if (!isStored) await lease?.annotate(published.standDownAnnotation(this.#standDown));
      return;
    }
    if (!lease || lease.availableInMs > 0 || now - this.#reportedAt < published.REPORT_EVERY_MS) return;
    if (this.#state.name !== 'blocked' || reason === 'OtherInstallation') return;
    this.#reportedAt = now;
    await lease.annotate(this.#stateAnnotation());
  }
}
