import type { Client } from '../kube/client.ts';
import { liveForMs, sight, type Sighting } from '../model/lease.ts';
import { keyOf, metaOf } from '../model/meta.ts';
import type { Precondition } from '../runtime/precondition.ts';
import type { Clock } from '../time/clock.ts';
import { heldLeases } from './evidence.ts';

/** The longest that a Lease which nobody renews is believed, whatever duration it states. */
const MAX_DURATION_MS = 60_000;

/** Finds a Lease of the same name that is live in another namespace. Without the right to list those, it finds none. */
export class OtherInstallation implements Precondition {
  readonly #lease: string;
  readonly #ownNamespace: string;
  /** By UID. */
  #seen = new Map<string, Sighting>();

  constructor(lease: string, ownNamespace: string) {
    this.#lease = lease;
    this.#ownNamespace = ownNamespace;
  }

  async check({ client, clock }: { client: Client; clock: Clock }): ReturnType<Precondition['check']> {
    const leases = await heldLeases(client, this.#lease, clock.now());
    const [before, now] = [this.#seen, clock.monotonic()];
    this.#seen = new Map();
    let live: string | undefined;
    for (const lease of leases) {
      const meta = metaOf(lease);
      if (meta.namespace === this.#ownNamespace) continue;
      const seen = sight(before.get(meta.uid), lease, now);
      this.#seen.set(meta.uid, seen);
      if (liveForMs(seen, now) > 0 && now - seen.at < MAX_DURATION_MS) live = keyOf(meta);
    }
    if (live === undefined) return undefined;
    return { reason: 'OtherInstallation', why: `another installation holds Lease ${live}; remove one of the two` };
  }
}
