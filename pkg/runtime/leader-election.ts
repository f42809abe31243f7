import { CachedClient } from '../cache/cached-client.ts';
import type { History } from '../cache/history.ts';
import { Informer, type InformerServices } from '../cache/informer.ts';
import { WRITE_TIMEOUT_MS, type Client } from '../kube/client.ts';
import { ApiError, isConflict, isRefused } from '../kube/errors.ts';
import { messageOf } from '../model/error-text.ts';
import { settingsAnnotation, standDownAnnotation, standDownOn, type LeaderSettings } from '../model/leader-lease.ts';
import { keyOf, metaOf, type Meta, type Named } from '../model/meta.ts';
import { LEASES } from '../model/resources.ts';
import type { StringMap, WireLease } from '../model/wire.ts';
import { childController, onAbort, sleep } from '../time/waiting.ts';
import type { Vacancy } from './handover.ts';
import {
  handedOver,
  HELD_BY_HOST_NAME,
  holderOf,
  underHostName,
  withHandover,
  withoutOurAnnotations,
} from './lease-annotations.ts';
import type { StandDownMemory } from './stand-down.ts';

export interface ElectionSettings {
  /** Unique to this process. */
  readonly identity: string;
  readonly namespace: string;
  readonly leaseDurationMs: number;
  readonly renewDeadlineMs: number;
  readonly retryPeriodMs: number;
  /** Written to the Lease with each renewal. */
  readonly published?: LeaderSettings;
}

/** One unbroken period of leadership. */
export interface Term {
  /** Aborted when leadership is lost or given up. */
  readonly signal: AbortSignal;
  /** Throws unless the Lease is held at this instant. It reads the clock, so it is right even just after a pause. */
  readonly assertHeld: () => void;
  readonly lease?: Meta;
  /** Set if the Lease was free when it was taken, and not merely expired. */
  readonly vacancy?: Vacancy;
  /** Gives the versions that a release of the Lease will leave for the next leader. */
  readonly handOver?: (versions: StringMap) => void;
  /** A timeout for one write, and a check that it would run out before another process can hold the Lease. */
  readonly withLeaseDeadline?: () => { timeoutMs: number; assertFits: () => void };
}

interface Lease extends Meta {
  readonly holder: string;
  readonly wire: WireLease;
}

/** An item of a paged list has no `kind`, and other replies have. Kept, it would look like new content under an old version. */
function project({ metadata, spec }: WireLease): Lease {
  const wire = { metadata, spec };
  return { ...metaOf(wire), holder: holderOf(wire), wire };
}

export interface Candidacy {
  /** False while this process could do nothing with the Lease, which then goes to one that can. */
  readonly isEligible: () => boolean;
  /** Runs one term. Resolves when it has stopped, with whether all of its writes have ended. */
  readonly lead: (term: Term) => Promise<boolean>;
}

/** Losing a race changes the Lease. Conflicts for this long on one version mean that our copy of it is wrong for good. */
const STUCK_AFTER_CONFLICTS_MS = 60_000;
const RETRY_ANNOTATIONS_MS = 300_000;
const RELEASE_TIMEOUT_MS = 3000;
const UNHEALTHY_AFTER_EXPIRY_MS = 20_000;

/** How a server might refuse to create an object from a PUT that carries a resourceVersion. */
const PUT_REFUSALS = [400, 404, 409, 422, 500];

const microTime = (time: number): string => new Date(time).toISOString().replace('Z', '000Z');

/**
 * Leader election on a Lease, by client-go's rules. The Lease's own timestamps are never compared with the local
 * clock: a candidate waits out the Lease's duration from the moment it last saw the Lease change.
 */
export class Elector {
  readonly #settings: ElectionSettings;
  readonly #services: InformerServices;
  readonly #target: Named;
  readonly #standDownMemory: StandDownMemory;
  readonly #informer: Informer<Lease>;
  /** The last Lease that was seen, kept after a deletion because its holder may still be at work. */
  #seen: { lease: Lease; at: number } | undefined;
  /** While nobody holds the Lease. */
  #vacancy: Vacancy | undefined;
  #heldUntil: number | undefined;
  /** The wall clock less the monotonic one, at the last renewal. */
  #clockOffset = 0;
  #problem: string | undefined;
  #notBefore = -Infinity;
  #annotationsRefusedAt = -Infinity;
  #conflicts: { version: string | undefined; since: number; last: number } | undefined;

  constructor(
    name: string,
    settings: ElectionSettings,
    services: InformerServices,
    history: History,
    standDown: StandDownMemory,
  ) {
    const { namespace } = settings;
    this.#settings = settings;
    this.#standDownMemory = standDown;
    this.#target = { namespace, name };
    this.#services = { ...services, log: services.log.child({ lease: keyOf(this.#target) }) };
    this.#informer = new Informer(
      { resource: LEASES, namespace, fieldSelector: `metadata.name=${name}`, project },
      this.#services,
      history,
    );
    this.#informer.cache.store.subscribe((before, lease) => {
      if (!lease) return;
      standDown.read(standDownOn(lease.wire));
      const unchanged =
        this.#seen && JSON.stringify(before?.wire.spec) === JSON.stringify(lease.wire.spec) ? this.#seen : undefined;
      this.#seen = { lease, at: unchanged?.at ?? services.clock.monotonic() };
      // A release that this process did not see happen may be from before kube-controller-manager ran the cluster.
      const versions = before?.holder ? handedOver(lease.wire) : undefined;
      this.#vacancy = lease.holder ? undefined : { since: this.#seen.at, versions };
    });
  }

  /**
   * After an etcd restore the Lease names whoever led when the snapshot was taken. The process that really led last
   * may still be writing, so every other one waits out a whole Lease.
   */
  succeedAfterRestore(previous: Elector): void {
    const { identity, leaseDurationMs } = this.#settings;
    const ledLast = previous.#seen?.lease.holder === identity;
    this.#notBefore = ledLast ? previous.#notBefore : this.#services.clock.monotonic() + leaseDurationMs;
  }

  /** Why this process could not take the Lease if it were free. */
  get problem(): string | undefined {
    return this.#informer.problem ?? this.#problem;
  }

  /** What only a restart of the process can mend. */
  get fault(): string | undefined {
    const overdueMs = this.#services.clock.monotonic() - (this.#heldUntil ?? Infinity);
    if (overdueMs > this.#settings.leaseDurationMs + UNHEALTHY_AFTER_EXPIRY_MS)
      return 'has lost its Lease and not stopped';
    if (this.#conflicts && this.#conflicts.last - this.#conflicts.since > STUCK_AFTER_CONFLICTS_MS)
      return 'cannot take its Lease, although nobody renews it: every attempt conflicts';
    return undefined;
  }

  /** Follows the Lease until the signal is aborted. */
  watch(signal: AbortSignal): Promise<void> {
    const { name } = this.#target;
    this.#services.metrics.gauge(
      'leader_election_master_status',
      '1 if this process holds the Lease, else 0.',
      ['name'],
      () => [[{ name }, Number(this.#holds())]],
      signal,
    );
    void this.#keepStandDownStored(signal);
    return this.#informer.run(signal);
  }

  /** Every replica that knows of a stand-down puts it back, holder or not, since a new leader may never have seen it. */
  async #keepStandDownStored(signal: AbortSignal): Promise<void> {
    const { clock, client, log } = this.#services;
    const leases = this.#leases(client.with({ signal, timeoutMs: this.#settings.renewDeadlineMs }));
    await this.#informer.synced(signal);
    for (; !signal.aborted; await sleep(clock, this.#settings.retryPeriodMs, signal)) {
      await this.#standDownMemory.until(Boolean, signal);
      const [standDown, wire] = [this.#standDownMemory.current, leases.get(keyOf(this.#target))?.wire];
      if (!standDown || (wire && standDownOn(wire).standDown)) continue;
      const annotations = { ...wire?.metadata?.annotations, ...standDownAnnotation(standDown) };
      const lease = { ...wire, metadata: { ...this.#target, ...wire?.metadata, annotations } };
      await (wire ? leases.replace(lease) : this.#create(leases, lease)).catch((error: unknown) =>
        log.warn('cannot store the stand-down on the Lease', { error: messageOf(error) }),
      );
    }
  }

  /** Resolves once the Lease has been read. */
  async synced(signal: AbortSignal): Promise<void> {
    await this.#informer.synced(signal);
    if (!this.#seen) this.#vacancy ??= { since: this.#services.clock.monotonic() };
  }

  /**
   * Leads one term after another until `stopping` is aborted. The Lease is released only if all of a term's writes have
   * ended; otherwise it is left to expire.
   */
  async campaign(stopping: AbortSignal, { lead, isEligible }: Candidacy): Promise<void> {
    const { log } = this.#services;
    await this.synced(stopping);
    for (let won; (won = await this.#acquire(stopping, isEligible));) {
      log.info('became the leader', { identity: this.#settings.identity });
      const term = childController();
      const assertHeld = (): void => {
        if (term.signal.aborted || !this.#holds())
          throw new Error(`this process does not hold Lease ${keyOf(this.#target)}`);
      };
      const renewing = this.#keep(term);
      try {
        const withLeaseDeadline = () => this.#withLeaseDeadline(assertHeld);
        let versions: StringMap | undefined;
        const writesEnded = await lead({
          signal: term.signal,
          assertHeld,
          withLeaseDeadline,
          lease: this.#seen?.lease,
          vacancy: won.vacancy,
          handOver: (seen) => (versions = seen),
        });
        const mayRelease = writesEnded && !term.signal.aborted;
        term.abort();
        await renewing;
        if (mayRelease) await this.#release(versions);
        else await this.#standDown(writesEnded, stopping);
      } finally {
        term.abort();
        this.#heldUntil = undefined;
      }
    }
  }

  /** How long until another process may take the Lease, if it is not renewed again. */
  #exclusiveMs(): number {
    const { leaseDurationMs, renewDeadlineMs } = this.#settings;
    return this.#heldForMs() + leaseDurationMs - renewDeadlineMs;
  }

  #withLeaseDeadline(assertHeld: () => void): ReturnType<Required<Term>['withLeaseDeadline']> {
    const { leaseDurationMs, renewDeadlineMs, retryPeriodMs } = this.#settings;
    // With this margin, a write that waits in the client still fits for as long as renewals come on time.
    const marginMs = Math.min(retryPeriodMs, (leaseDurationMs - renewDeadlineMs) / 2);
    const roomMs = Math.min(this.#exclusiveMs(), leaseDurationMs - retryPeriodMs) - marginMs;
    const timeoutMs = Math.max(1, Math.min(WRITE_TIMEOUT_MS, roomMs));
    const assertFits = (): void => {
      assertHeld();
      if (this.#exclusiveMs() < timeoutMs) throw new Error(`the write could outlast Lease ${keyOf(this.#target)}`);
    };
    return { timeoutMs, assertFits };
  }

  /** Before it tries for another term, a process waits out its own unanswered writes and reads who leads now. */
  async #standDown(writesEnded: boolean, stopping: AbortSignal): Promise<void> {
    const { clock, client } = this.#services;
    const pauseMs = this.#exclusiveMs();
    this.#heldUntil = undefined;
    if (!writesEnded) await sleep(clock, pauseMs, stopping);
    if (stopping.aborted) return;
    // If the read fails, the version on the next write still keeps it from displacing a successor.
    await this.#leases(client.with({ signal: stopping, timeoutMs: this.#settings.retryPeriodMs }))
      .refresh(keyOf(this.#target))
      .catch(() => undefined);
  }

  #leases(client: Client): CachedClient<Lease> {
    return new CachedClient(this.#informer, client, AbortSignal.abort());
  }

  #holds(): boolean {
    return this.#heldForMs() > 0;
  }

  /**
   * The monotonic clock stands still while a machine is suspended, and the wall clock does not, so the one that has
   * gone further counts. A forward step of the wall clock thus stops writes too, but only until the next renewal.
   */
  #heldForMs(): number {
    const { clock } = this.#services;
    return (this.#heldUntil ?? -Infinity) - Math.max(clock.monotonic(), clock.now() - this.#clockOffset);
  }

  /** How long the holder that was last seen may still act. */
  #remainingMs(): number {
    const { lease, at = 0 } = this.#seen ?? {};
    if (!lease?.holder || lease.holder === this.#settings.identity) return 0;
    return at + (lease.wire.spec?.leaseDurationSeconds ?? 0) * 1000 - this.#services.clock.monotonic();
  }

  /** Undefined if stopped first. */
  async #acquire(stopping: AbortSignal, isEligible: () => boolean): Promise<Pick<Term, 'vacancy'> | undefined> {
    const { clock, log } = this.#services;
    while (!stopping.aborted) {
      let pauseMs = Math.max(this.#remainingMs(), this.#notBefore - clock.monotonic());
      if (pauseMs <= 0 && !isEligible()) pauseMs = this.#settings.retryPeriodMs;
      if (pauseMs <= 0) {
        try {
          // The write is guarded by the version of this reading, so nobody has held the Lease in between.
          const vacancy = this.#vacancy;
          await this.#claim(this.#settings.renewDeadlineMs);
          if (this.#holds()) return { vacancy };
        } catch (error) {
          const lostRace = isConflict(error) && !this.#conflictRepeats();
          if (!lostRace) log.warn('cannot acquire the Lease', { error: (this.#problem = messageOf(error)) });
        }
        pauseMs = this.#settings.retryPeriodMs * (1 + 1.2 * clock.random());
      } else {
        this.#problem = this.#conflicts = undefined;
      }
      const changed = childController(stopping);
      onAbort(
        changed.signal,
        this.#informer.cache.store.subscribe(() => changed.abort()),
      );
      await sleep(clock, pauseMs, changed.signal);
      changed.abort();
    }
    return undefined;
  }

  /** Notes a conflict, and tells whether the last one left the Lease at the same version. */
  #conflictRepeats(): boolean {
    const version = this.#seen?.lease.resourceVersion;
    const now = this.#services.clock.monotonic();
    const earlier = this.#conflicts?.version === version ? this.#conflicts : undefined;
    this.#conflicts = { version, since: earlier?.since ?? now, last: now };
    return earlier !== undefined;
  }

  /** Renews until the term ends, and ends it when the Lease is lost. */
  async #keep(term: AbortController): Promise<void> {
    const { clock, log } = this.#services;
    const lose = (why: string): void => {
      if (!term.signal.aborted) log.error('lost the Lease; writing has stopped', { why });
      term.abort();
    };
    const leftMs = (): number => (this.#heldUntil ?? 0) - clock.monotonic();
    const checkHolder = (): void => {
      if (this.#seen?.lease.holder !== this.#settings.identity) lose('it has another holder');
    };
    onAbort(term.signal, this.#informer.cache.store.subscribe(checkHolder));
    checkHolder();
    void (async () => {
      while (leftMs() > 0 && !term.signal.aborted) await sleep(clock, leftMs(), term.signal);
      lose('it was not renewed in time');
    })();
    for (;;) {
      await sleep(clock, this.#settings.retryPeriodMs, term.signal);
      if (leftMs() <= 0) lose('it was not renewed in time');
      if (term.signal.aborted) return;
      await this.#claim(leftMs()).catch((error: unknown) =>
        log.warn('cannot renew the Lease', { error: messageOf(error) }),
      );
    }
  }

  /** Takes or renews the Lease. It counts as held from before the request was sent. */
  async #claim(timeoutMs: number): Promise<void> {
    const { clock } = this.#services;
    const { identity, leaseDurationMs, renewDeadlineMs } = this.#settings;
    const sentAt = clock.monotonic();
    const clockOffset = clock.now() - sentAt;
    const now = microTime(clock.now());
    const current = this.#informer.cache.store.get(keyOf(this.#target));
    const transitions = current ? (current.wire.spec?.leaseTransitions ?? 0) + 1 : 0;
    const takeover = current?.holder === identity ? {} : { acquireTime: now, leaseTransitions: transitions };
    await this.#write(
      current,
      {
        ...takeover,
        holderIdentity: identity,
        renewTime: now,
        leaseDurationSeconds: Math.ceil(leaseDurationMs / 1000),
      },
      timeoutMs,
    );
    this.#heldUntil = sentAt + renewDeadlineMs;
    this.#clockOffset = clockOffset;
    this.#problem = this.#conflicts = undefined;
  }

  async #release(versions: StringMap | undefined): Promise<void> {
    const { clock, log } = this.#services;
    // The resourceVersion of this reading guards the write, so a successor's Lease is never cleared.
    const current = this.#informer.cache.store.get(keyOf(this.#target));
    if (current?.holder !== this.#settings.identity) return;
    const now = microTime(clock.now());
    this.#heldUntil = undefined;
    await this.#write(
      current,
      { holderIdentity: '', leaseDurationSeconds: 1, acquireTime: now, renewTime: now },
      RELEASE_TIMEOUT_MS,
      versions,
    ).then(
      () => log.info('released the Lease'),
      (error: unknown) => log.warn('cannot release the Lease; it will expire', { error: messageOf(error) }),
    );
  }

  async #write(
    current: Lease | undefined,
    spec: WireLease['spec'],
    timeoutMs: number,
    versions?: StringMap,
  ): Promise<void> {
    const { client, clock, log } = this.#services;
    const before: WireLease = current?.wire ?? { metadata: { ...this.#target } };
    const plain = { metadata: before.metadata, spec: { ...before.spec, ...spec } };
    const leases = this.#leases(client.with({ timeoutMs }));
    const send = (lease: WireLease) => (current ? leases.replace(lease) : this.#create(leases, lease));
    try {
      await send(this.#annotationsAreRefused ? plain : this.#annotated(plain, versions));
    } catch (error) {
      if (!isRefused(error)) throw error;
      // Admission may refuse annotations that it does not know, and the election works without them.
      await send(withoutOurAnnotations(plain));
      log.warn("the Lease's annotations were refused; doing without", { error: messageOf(error) });
      this.#annotationsRefusedAt = clock.monotonic();
    }
  }

  get #annotationsAreRefused(): boolean {
    return this.#services.clock.monotonic() - this.#annotationsRefusedAt < RETRY_ANNOTATIONS_MS;
  }

  #annotated(plain: WireLease, versions: StringMap | undefined): WireLease {
    const lease = withHandover(plain, versions);
    const { identity, published } = this.#settings;
    const standDown = this.#standDownMemory.current;
    const annotations = {
      ...lease.metadata?.annotations,
      ...(published && settingsAnnotation(identity, published)),
      ...(standDown && standDownAnnotation(standDown)),
    };
    lease.metadata = { ...lease.metadata, annotations };
    return this.#target.name === HELD_BY_HOST_NAME && lease.spec?.holderIdentity
      ? underHostName(lease, identity)
      : lease;
  }

  /** A PUT creates a missing Lease, and unlike a POST, RBAC can limit it to one name. So a POST is the second resort. */
  async #create(leases: CachedClient<Lease>, lease: WireLease): Promise<void> {
    try {
      // Where the Lease exists after all, this version conflicts.
      await leases.replace({ ...lease, metadata: { ...lease.metadata, resourceVersion: '1' } });
    } catch (error) {
      const isRefusal = error instanceof ApiError && PUT_REFUSALS.includes(error.status);
      if (!isRefusal || leases.get(keyOf(this.#target))) throw error;
      await leases.create(lease).catch((cause: unknown) => {
        if (isConflict(cause) || !(cause instanceof ApiError)) throw cause;
        const { status, uncertain, message } = cause;
        throw new ApiError(`${error.message}; then ${message}`, { status, uncertain, cause });
      });
    }
  }
}
