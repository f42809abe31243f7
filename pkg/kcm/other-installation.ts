import { createHash } from 'node:crypto';
import type { Client } from '../kube/client.ts';
import { isConflict } from '../kube/errors.ts';
import { isLive, leaseTimes, liveForMs, sight, type Sighting } from '../model/lease.ts';
import { keyOf, metaOf } from '../model/meta.ts';
import { LEASES } from '../model/resources.ts';
import type { StringMap, WireLease } from '../model/wire.ts';
import type { Precondition, UpkeepServices } from '../runtime/precondition.ts';
import type { Clock } from '../time/clock.ts';
import { every } from '../time/waiting.ts';
import { SKEW_MS, unlessForbidden } from './evidence.ts';
import { isInForce } from './policy-probe.ts';

/** The longest that a Lease which nobody renews is believed, whatever duration it states. */
const MAX_DURATION_MS = 60_000;

/** On a leader's Lease: a proof for each Lease of the same name that it sees in another namespace. */
const SEES = 'volume-controllers/sees';
const LOOK_EVERY_MS = 4000;
/** Time for a leader to look, and then to renew its Lease. */
const PROOF_DUE_MS = 10_000;
const MAX_PROOFS = 100;

/** It takes the UID of the Lease that was seen, and is good only in the namespace of the one who saw it. */
const proofOf = (uid: string, seenFrom: string): string =>
  createHash('sha256').update(`${uid} ${seenFrom}`).digest('base64url').slice(0, 16);

/**
 * Finds another installation: a Lease of the same name that is live in another namespace. Any tenant can hold such a
 * Lease, so its holder must prove that it can see ours, which takes the right to list Leases in every namespace.
 * Without that right ourselves, we find none.
 */
export class OtherInstallation implements Precondition {
  readonly #name: string;
  readonly #namespace: string;
  readonly #mayWrite: boolean;
  /** The others, by UID. */
  #seen = new Map<string, Sighting & { readonly wasRenewed: boolean }>();
  #own: { readonly uid: string; readonly since: number } | undefined;

  /** Unless it `mayWrite`, it has no Lease to be seen, and believes every other. */
  constructor(name: string, namespace: string, { mayWrite = true } = {}) {
    this.#name = name;
    this.#namespace = namespace;
    this.#mayWrite = mayWrite;
  }

  annotations(): StringMap {
    const proofs = [...this.#seen.keys()].slice(0, MAX_PROOFS).map((uid) => proofOf(uid, this.#namespace));
    return proofs.length ? { [SEES]: proofs.join() } : {};
  }

  async keepUp({ client, clock, signal }: UpkeepServices): Promise<void> {
    // A look that fails is made up for by the next, and `check` reports what keeps failing.
    await every(clock, LOOK_EVERY_MS, signal, () => this.#look(client.with({ signal }), clock, true).catch(() => []));
  }

  async check({ client, clock }: { client: Client; clock: Clock }): ReturnType<Precondition['check']> {
    const live = await this.#look(client, clock, false);
    const [first] = live;
    if (!first) return undefined;
    const rival = live.find((lease) => this.#isProven(lease)) ?? (await this.#renewedUnderPolicy(client, live));
    if (rival) {
      const why = `another installation holds Lease ${keyOf(metaOf(rival))}; remove one of the two`;
      return { reason: 'OtherInstallation', why };
    }
    if (!this.#own) await this.#createOwn(client);
    else if (clock.monotonic() - this.#own.since > PROOF_DUE_MS) return undefined;
    return { reason: 'OtherInstallation', why: `another installation may hold Lease ${keyOf(metaOf(first))}` };
  }

  /** Resolves with the others that are live. */
  async #look(client: Client, clock: Clock, cached: boolean): Promise<WireLease[]> {
    const scope = { fieldSelector: `metadata.name=${this.#name}`, cached };
    const leases = (await client.list<WireLease>(LEASES, scope).catch(unlessForbidden)) ?? [];
    const [before, now] = [this.#seen, clock.monotonic()];
    const own = leases.map(metaOf).find(({ namespace }) => namespace === this.#namespace);
    if (own?.uid !== this.#own?.uid) this.#own = own && { uid: own.uid, since: now };
    this.#seen = new Map();
    return leases.filter((lease) => {
      const { uid, namespace } = metaOf(lease);
      if (namespace === this.#namespace) return false;
      const last = before.get(uid);
      const seen = sight(last, lease, now);
      const wasRenewed = last !== undefined && (last.wasRenewed || seen !== last);
      this.#seen.set(uid, seen === last ? last : { ...seen, wasRenewed });
      const isHeld = isLive(leaseTimes(lease), clock.now(), SKEW_MS);
      return isHeld && liveForMs(seen, now) > 0 && now - seen.at < MAX_DURATION_MS;
    });
  }

  #isProven(lease: WireLease): boolean {
    const { namespace } = metaOf(lease);
    if (!this.#mayWrite || namespace === 'kube-system') return true;
    const proofs = lease.metadata?.annotations?.[SEES]?.split(',') ?? [];
    return this.#own !== undefined && proofs.includes(proofOf(this.#own.uid, namespace));
  }

  /** Release 0.1.0 gives no proof. But while a policy of either release's chart reserves the name, no tenant can renew. */
  async #renewedUnderPolicy(client: Client, live: readonly WireLease[]): Promise<WireLease | undefined> {
    const renewed = live.find((lease) => this.#seen.get(metaOf(lease).uid)?.wasRenewed);
    for (const policy of renewed ? [`${this.#name}-lease`, this.#name] : [])
      if (await isInForce(client, policy, this.#namespace)) return renewed;
    return undefined;
  }

  /** A PUT creates it, since RBAC can limit that to one name. Where it exists after all, version 1 conflicts. */
  async #createOwn(client: Client): Promise<void> {
    const target = { namespace: this.#namespace, name: this.#name };
    await client.update(LEASES, target, { metadata: { ...target, resourceVersion: '1' } }).catch((error: unknown) => {
      if (!isConflict(error)) throw error;
    });
  }
}
