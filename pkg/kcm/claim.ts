import { isNewer } from '../cache/versions.ts';
import type { Client } from '../kube/client.ts';
import { isConflict, isRefused, isTransient } from '../kube/errors.ts';
import { messageOf } from '../model/error-text.ts';
import type { Obstacle } from '../model/leader-lease.ts';
import { metaOf, timeOf } from '../model/meta.ts';
import { LEASES } from '../model/resources.ts';
import type { WireLease } from '../model/wire.ts';
import type { CheckServices, Precondition, UpkeepServices } from '../runtime/precondition.ts';
import type { Clock } from '../time/clock.ts';
import { every, sleep } from '../time/waiting.ts';
import * as rule from './lease.ts';
import { takeoverPolicyName, type Replaced } from './names.ts';
import { probePolicy, viewIn, type PolicyView } from './policy-probe.ts';
import { UpstreamClock } from './upstream-clock.ts';

/** Each API server sees a new claim within a second or so, and a write that it has admitted must still land. */
const SETTLE_MS = 3000;
/** A first claim takes a renewal to be seen, and then must settle. That wait is no fault, and is not reported as one. */
const FIRST_CLAIM_LIMIT_MS = 12_000;
const FIRST_CLAIM_POLL_MS = 500;
const REQUEST_TIMEOUT_MS = 5000;
const PATCH_TRIES = 4;
const FROZEN_AFTER_MS = 8000;
/** Replicas tell kube-controller-manager's time a little differently, and must not cut each other's claims short. */
const ESTIMATES_DIFFER_MS = 10_000;

const FROZEN =
  `the API server no longer updates its admission policies' copy of Lease ${rule.UPSTREAM_LEASE_KEY}, ` +
  'as happens once their bindings have been deleted. Restart every API server';

export interface ClaimOptions {
  readonly controller: Replaced;
  /** Where we may create events. */
  readonly namespace: string;
  readonly durationMs: number;
}

/** An unbroken time in which the built-in controller is shut out. */
interface Hold {
  readonly since: number;
  /** Writes stop here. The wall clock counts too, since the monotonic one stands still on a suspended machine. */
  readonly until: { readonly monotonic: number; readonly wall: number };
}

/**
 * Keeps one built-in controller shut out for as long as some replica of ours could do its work. Nothing ever ends the
 * claim: it runs out, so an uninstall and a crash are the same case. docs/takeover.md has the design.
 */
export class Claim implements Precondition {
  readonly isContinuous = true;
  /** A replica that cannot fill its caches would shut the built-in controller out, and do nothing in its place. */
  readonly needsCaches = true;
  readonly #options: ClaimOptions;
  readonly #upstreamClock = new UpstreamClock();
  #lease: WireLease | undefined;
  #view: PolicyView | undefined;
  /** When the policy's view was first seen to be behind, if it has not caught up since. */
  #behindSince: number | undefined;
  #hold: Hold | undefined;
  /** The `since` of the hold that the last check found, if it passed. */
  #checkedHold: number | undefined;
  /** What keeps us from claiming, other than time. */
  #problem: string | undefined;
  #isFrozenShut = false;
  #wasChecked = false;
  #refreshedAt = -Infinity;
  #refreshing: Promise<unknown> = Promise.resolve();

  constructor(options: ClaimOptions) {
    this.#options = options;
  }

  /** A term does not go on into a later hold: its caches must first catch up with what was written in between. */
  holds(clock: Clock): boolean {
    return this.#isInForce(clock) && this.#hold?.since === this.#checkedHold;
  }

  async check(services: CheckServices): Promise<Obstacle | undefined> {
    const { clock, signal } = services;
    const patientUntil = clock.monotonic() + (this.#wasChecked ? 0 : FIRST_CLAIM_LIMIT_MS);
    this.#wasChecked = true;
    for (; ; await sleep(clock, FIRST_CLAIM_POLL_MS, signal)) {
      const failure = await this.#refresh(services, true);
      if (this.#isInForce(clock)) this.#checkedHold ??= this.#hold?.since;
      if (this.holds(clock)) return undefined;
      this.#checkedHold = undefined;
      if (failure !== undefined) return { reason: 'CheckFailed', why: `cannot renew the takeover's claim: ${failure}` };
      if (this.#problem === undefined && clock.monotonic() < patientUntil && !signal?.aborted) continue;
      const waiting =
        this.#upstreamClock.timeAt(0) === undefined
          ? `kube-controller-manager has not been seen to renew Lease ${rule.UPSTREAM_LEASE_KEY}`
          : "the takeover's claim is not yet in force";
      return { reason: 'InterlockNotInForce', why: this.#problem ?? waiting };
    }
  }

  /** A standby claims too, or the death of a leader's node would restart kube-controller-manager. */
  async keepUp(services: UpkeepServices): Promise<void> {
    const { clock, metrics, signal, couldWork } = services;
    const { controller, durationMs } = this.#options;
    const gauge = (name: string, help: string, isOn: () => boolean): void =>
      metrics.gauge(name, help, ['controller'], () => [[{ controller }, Number(isOn())]], signal);
    gauge('volume_controllers_takeover_in_force', '1 while a takeover shuts the built-in controller out.', () =>
      this.#isInForce(clock),
    );
    gauge(
      'volume_controllers_takeover_frozen',
      '1 while an API server would go on shutting the built-in controller out after the takeover.',
      () => this.#isFrozenShut,
    );
    const periodMs = Math.min(durationMs / 10, 3000);
    await every(clock, periodMs / 3, signal, async () => {
      if (clock.monotonic() - this.#refreshedAt >= periodMs) await this.#refresh(services, couldWork());
    });
  }

  #isInForce(clock: Clock): boolean {
    return this.#isUnbroken(clock) && clock.monotonic() - (this.#hold?.since ?? Infinity) >= SETTLE_MS;
  }

  #isUnbroken(clock: Clock): boolean {
    const until = this.#hold?.until;
    return until !== undefined && clock.monotonic() < until.monotonic && clock.now() < until.wall;
  }

  /** One at a time, so that readings come in order. Resolves with the error if the API server gave no answer. */
  #refresh(services: CheckServices, mayClaim: boolean): Promise<string | undefined> {
    const { clock, signal } = services;
    const client = services.client.with({ signal, timeoutMs: REQUEST_TIMEOUT_MS });
    const result = this.#refreshing.then(async () => {
      this.#refreshedAt = clock.monotonic();
      try {
        this.#problem = await this.#readAndClaim({ ...services, client }, mayClaim);
      } catch (error) {
        // No answer ends nothing: the claim that we have stands until its time.
        if (!isRefused(error) || isTransient(error)) return messageOf(error);
        this.#problem = `cannot claim Lease ${rule.UPSTREAM_LEASE_KEY}: ${messageOf(error)}`;
      }
      return undefined;
    });
    return (this.#refreshing = result);
  }

  async #readAndClaim({ client, clock, log }: CheckServices, mayClaim: boolean): Promise<string | undefined> {
    const { controller, namespace } = this.#options;
    const policy = takeoverPolicyName(controller);
    const refusal = await probePolicy(client, policy, namespace).catch((error: unknown) => {
      // The probe shares a connection with the controller's work. The claim must not run out because that is slow.
      if (!this.#view) throw error;
    });
    if (refusal !== undefined) this.#seeView(viewIn(refusal), clock.monotonic());
    const lease = await this.#read(client, clock);
    if (!lease) return `kube-controller-manager holds no Lease ${rule.UPSTREAM_LEASE_KEY}, which a takeover needs`;
    if (!this.#view) return `the admission policy ${policy} is not seen to be in force${refusal ? `: ${refusal}` : ''}`;
    const noRestart = rule.needsRestart(controller) ? rule.whyNoRestart(lease) : undefined;
    if (noRestart) return `${noRestart}. Switch its controllers off by flag instead`;

    const isFrozen = clock.monotonic() - (this.#behindSince ?? Infinity) > FROZEN_AFTER_MS;
    // A copy that froze during a claim shuts the built-in controller out for good. To stop would leave nobody at work.
    const isFrozenShut = isFrozen && this.#view.shutsOut;
    if (isFrozenShut && !this.#isFrozenShut) log.error('the takeover cannot be handed back', { why: FROZEN });
    this.#isFrozenShut = isFrozenShut;
    // A claim that the policy cannot see would shut nobody out, and would still restart kube-controller-manager.
    if (!this.#view.shutsOut && this.#behindSince !== undefined) return isFrozen ? FROZEN : undefined;
    // The claims of several controllers fall due together, so a patch often loses a race.
    for (let tries = 0; mayClaim && tries < PATCH_TRIES && !(await this.#extend(client, clock)); tries++)
      await this.#read(client, clock);
    return undefined;
  }

  #seeView(view: PolicyView | undefined, now: number): void {
    const version = this.#lease?.metadata?.resourceVersion;
    const isCurrent = view !== undefined && version !== undefined && !isNewer(version, view.version);
    const hasMoved = view?.version !== this.#view?.version;
    if (isCurrent || !view) this.#behindSince = undefined;
    else if (hasMoved || this.#behindSince === undefined) this.#behindSince = now;
    this.#view = view;
    if (!view?.shutsOut) this.#hold = undefined;
  }

  async #read(client: Client, clock: Clock): Promise<WireLease | undefined> {
    const askedAt = clock.monotonic();
    const lease = await client.get<WireLease>(LEASES, rule.UPSTREAM_LEASE);
    if (lease) this.#upstreamClock.see(lease, askedAt, clock.monotonic());
    this.#seeLease(lease, clock);
    return lease;
  }

  #seeLease(lease: WireLease | undefined, clock: Clock): void {
    const { controller, durationMs } = this.#options;
    const [before, monotonic] = [this.#lease, clock.monotonic()];
    const [now, until] = [this.#upstreamClock.timeAt(monotonic), lease && rule.claimedUntil(controller, lease)];
    this.#lease = lease;
    if (!lease || now === undefined || until === undefined || !rule.shutsOut(controller, lease)) {
      this.#hold = undefined;
      return;
    }
    // Another replica may have claimed again since a lapse, in which the built-in controller was free to write.
    const hasLasted =
      before?.metadata?.uid === lease.metadata?.uid &&
      rule.shutsOut(controller, lease, before && rule.claimedUntil(controller, before));
    const since = this.#hold && hasLasted && this.#isUnbroken(clock) ? this.#hold.since : monotonic;
    // The last third is for writes under way, and for a next kube-controller-manager whose clock is ahead.
    const leftMs = Math.min(until - now, durationMs) - durationMs / 3;
    const hold = { since, until: { monotonic: monotonic + leftMs, wall: clock.now() + leftMs } };
    this.#hold = this.#view?.shutsOut ? hold : undefined;
  }

  /**
   * False if the Lease had changed. Each patch costs kube-controller-manager a conflict on its next renewal, so a recent
   * one of any replica will do.
   */
  async #extend(client: Client, clock: Clock): Promise<boolean> {
    const { controller, durationMs } = this.#options;
    const [lease, now] = [this.#lease, this.#upstreamClock.timeAt(clock.monotonic())];
    if (!lease || now === undefined) return true;
    const leftMs = (rule.claimedUntil(controller, lease) ?? 0) - now;
    // One that is far ahead, from an upgrade or a clock that was set back, would delay the hand-back.
    if (leftMs > (durationMs * 5) / 6 && leftMs <= durationMs + ESTIMATES_DIFFER_MS) return true;
    const until = Math.max(now + durationMs, timeOf(lease.spec?.acquireTime) ?? 0);
    const patch = rule.claimPatch(controller, until, metaOf(lease).resourceVersion);
    try {
      this.#seeLease(await client.patch<WireLease>(LEASES, rule.UPSTREAM_LEASE, patch), clock);
      return true;
    } catch (error) {
      if (!isConflict(error)) throw error;
      return false;
    }
  }
}
