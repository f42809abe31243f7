import type { InformerServices } from '../cache/informer.ts';
import { messageOf } from '../model/error-text.ts';
import { resumeCommand, type StandDown } from '../model/leader-lease.ts';
import type { Named } from '../model/meta.ts';
import { childController, onAbort, sleep } from '../time/waiting.ts';
import type { Caches } from './caches.ts';
import type { Term } from './leader-election.ts';
import type { StandDownMemory } from './stand-down.ts';

const REASONS = ['OtherInstallation', 'InterlockNotInForce', 'InTreeVolumes', 'TwoWriters', 'CheckFailed'] as const;

/** Why a controller must not write. */
export interface Obstacle {
  readonly reason: (typeof REASONS)[number];
  readonly why: string;
}

export interface GateServices extends InformerServices {
  readonly caches: Caches;
  /** Ends a check early. */
  readonly signal: AbortSignal;
}

/** Something that must hold, besides the Lease, for a controller to write. */
export interface Precondition {
  /** Rejects if it cannot tell. */
  check(services: GateServices): Promise<Obstacle | undefined>;
  /** Checked throughout a term, and not only before it. */
  readonly isContinuous?: boolean;
  /** It says nothing until the caches are filled. */
  readonly readsCaches?: boolean;
}

/** Runs a term until `halt` is aborted, and resolves with whether the Lease may be released. */
type Work = (halt: AbortSignal, standDown: (why: string) => string) => Promise<boolean>;

const RECHECK_MS = 1000;
const CHECK_TIMEOUT_MS = 10_000;

/** Lets one controller write only while its preconditions hold. */
export class Gate {
  readonly #preconditions: readonly Precondition[];
  readonly #services: GateServices;
  readonly #standDown: StandDownMemory;
  readonly #lease: Named | undefined;
  #found: Obstacle | undefined;
  #hasChecked = false;
  #noRivalSince: number | undefined;

  constructor(
    controller: string,
    preconditions: readonly Precondition[],
    services: GateServices,
    standDown: StandDownMemory,
    lease: Named | undefined,
  ) {
    const { client, log, metrics, signal } = services;
    this.#standDown = standDown;
    this.#lease = lease;
    this.#preconditions = preconditions;
    this.#services = {
      ...services,
      client: client.with({ signal, timeoutMs: CHECK_TIMEOUT_MS }),
      log: log.child({ controller }),
    };
    void this.#logStandDowns();
    if (preconditions.length === 0) return;
    metrics.gauge(
      'volume_controllers_blocked',
      '1 while a controller writes nothing because another writer may be at work.',
      ['controller', 'reason'],
      () => REASONS.map((reason) => [{ controller, reason }, Number(reason === this.#obstacle?.reason)]),
      signal,
    );
  }

  get #obstacle(): Obstacle | undefined {
    const standDown = this.#standDown.current;
    if (!standDown) return this.#found;
    return { reason: 'TwoWriters', why: `${standDown.why}. Once that is stopped, ${this.#howToResume(standDown)}` };
  }

  #howToResume(standDown: StandDown): string {
    return this.#lease ? `run "kubectl ${resumeCommand(this.#lease, standDown).join(' ')}"` : 'restart this process';
  }

  async #logStandDowns(): Promise<void> {
    const { log, signal } = this.#services;
    for (let logged: string | undefined; ; logged = this.#standDown.current?.since) {
      await this.#standDown.until((current) => current?.since !== logged, signal);
      if (signal.aborted) return;
      if (this.#standDown.current) log.error('writing nothing', { ...this.#obstacle });
      else log.info('an operator has ended the stand-down');
    }
  }

  get isOpen(): boolean {
    return !this.#obstacle;
  }

  /** The monotonic time since which no check has found another writer. */
  get noRivalSince(): number {
    return Math.max(this.#noRivalSince ?? Infinity, this.#standDown.endedAt);
  }

  /** A first check, for before the caches are filled. It opens nothing. */
  async lookForRivals(): Promise<void> {
    const obstacle = await this.#check(this.#preconditions.filter(({ readsCaches }) => !readsCaches));
    if (!obstacle && this.isOpen) this.#noRivalSince ??= this.#services.clock.monotonic();
  }

  /** What keeps the process unready. To wait for another installation's Lease is to be a standby, which is ready. */
  get problem(): string | undefined {
    if (!this.#hasChecked && this.#preconditions.length && this.isOpen) return 'checking for other writers';
    return this.#obstacle?.reason === 'OtherInstallation' ? undefined : this.#obstacle?.why;
  }

  /** Resolves when every precondition holds, or the process is stopping. */
  async opened(): Promise<void> {
    const { clock, signal } = this.#services;
    while (!signal.aborted) {
      await this.#standDown.until((current) => !current, signal);
      this.#set(await this.#check(this.#preconditions));
      if (this.isOpen) return;
      await sleep(clock, RECHECK_MS, signal);
    }
  }

  /** Runs one term behind the gate. If the gate is shut afterwards, the caller waits for `opened`. */
  async lead(term: Term, work: Work): Promise<boolean> {
    // Checked with the Lease in hand, so that of two installations that start together at least one sees the other.
    this.#set(await this.#check(this.#preconditions));
    if (!this.isOpen) return true;

    const halt = childController(this.#services.signal);
    const continuous = this.#preconditions.filter(({ isContinuous }) => isContinuous);
    void this.#standDown.until(Boolean, halt.signal).then(() => halt.abort());
    if (continuous.length) void this.#watch(continuous, halt);
    let judging: Promise<void> | undefined;
    const mayRelease = await work(halt.signal, (why) => {
      const standDown = { since: new Date(this.#services.clock.now()).toISOString(), why };
      judging ??= this.#judgeRival(standDown, continuous);
      halt.abort();
      return this.#howToResume(standDown);
    }).finally(() => halt.abort());
    await judging;
    // The Lease is kept, or a second installation, which cannot see the stand-down, would carry on.
    const holding = childController(term.signal);
    onAbort(
      holding.signal,
      onAbort(this.#services.signal, () => holding.abort()),
    );
    await this.#standDown.until((current) => !current, holding.signal);
    holding.abort();
    return mayRelease;
  }

  /** If a precondition has lapsed, that let the other writer in, and work goes on when it holds again. Otherwise it stands down. */
  async #judgeRival(standDown: StandDown, continuous: readonly Precondition[]): Promise<void> {
    // Not ended by a shutdown, which would turn an ordinary uninstall into a stand-down.
    const client = this.#services.client.with({ signal: undefined });
    const lapse = await this.#check(continuous, { ...this.#services, client });
    if (lapse && lapse.reason !== 'CheckFailed') this.#set(lapse);
    else this.#standDown.begin(standDown);
  }

  async #watch(preconditions: readonly Precondition[], halt: AbortController): Promise<void> {
    const hasHalted = (): boolean => halt.signal.aborted;
    for (;;) {
      await sleep(this.#services.clock, RECHECK_MS, halt.signal);
      const obstacle = hasHalted() ? undefined : await this.#check(preconditions);
      if (hasHalted()) return;
      // An API server that does not answer is for the Lease to deal with.
      if (!obstacle || obstacle.reason === 'CheckFailed') continue;
      this.#set(obstacle);
      return halt.abort();
    }
  }

  async #check(preconditions: readonly Precondition[], services = this.#services): Promise<Obstacle | undefined> {
    try {
      for (const precondition of preconditions) {
        const obstacle = await precondition.check(services);
        if (obstacle) return obstacle;
      }
      return undefined;
    } catch (error) {
      return { reason: 'CheckFailed', why: `cannot check for other writers: ${messageOf(error)}` };
    }
  }

  #set(obstacle: Obstacle | undefined): void {
    const { clock, log, signal } = this.#services;
    this.#noRivalSince = obstacle ? undefined : (this.#noRivalSince ?? clock.monotonic());
    if (obstacle?.reason !== this.#found?.reason && !signal.aborted) {
      if (!obstacle) log.info('free to write');
      else log[obstacle.reason === 'CheckFailed' ? 'warn' : 'error']('writing nothing', { ...obstacle });
    }
    this.#found = obstacle;
    this.#hasChecked = true;
  }
}
