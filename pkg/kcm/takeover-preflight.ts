import type { Client } from '../kube/client.ts';
import { isRefused, isTransient } from '../kube/errors.ts';
import { formatAge } from '../model/duration.ts';
import { messageOf } from '../model/error-text.ts';
import { leaseTimes } from '../model/lease.ts';
import { LEASES } from '../model/resources.ts';
import type { WireLease } from '../model/wire.ts';
import type { Clock } from '../time/clock.ts';
import { sleep } from '../time/waiting.ts';
import * as rule from './lease.ts';
import { interlockName, type Replaced } from './names.ts';
import { isInForce } from './policy-probe.ts';

type Outcome = { readonly refusal: string } | { readonly notes: readonly string[] };

interface Services {
  readonly client: Client;
  readonly clock: Clock;
}

const POLL_MS = 500;
const RENEWAL_LIMIT_MS = 30_000;
/** For the new pods to be scheduled and to fill their caches. They cut it down to their own claim's length. */
const UPGRADE_CLAIM_MS = 300_000;
const USUAL_LEASE_MS = 30_000;

/** Its own times prove nothing, since its holder's clock may differ from ours. */
async function nextRenewal({ client, clock }: Services, first: WireLease): Promise<WireLease | undefined> {
  // In a hand-back, one process tries in vain to renew and exits, and the next then waits for the Lease to expire.
  const handBackMs = rule.shutsOut('attach-detach', first) ? 2 * leaseTimes(first).durationMs : 0;
  for (const end = clock.monotonic() + RENEWAL_LIMIT_MS + handBackMs; clock.monotonic() < end;) {
    await sleep(clock, POLL_MS);
    const lease = await client.get<WireLease>(LEASES, rule.UPSTREAM_LEASE);
    if (lease?.spec?.holderIdentity && leaseTimes(lease).renewedAt !== leaseTimes(first).renewedAt) return lease;
  }
  return undefined;
}

async function examine(
  services: Services,
  names: readonly Replaced[],
  namespace: string | undefined,
): Promise<Outcome> {
  const { client } = services;
  const restarts = names.some(rule.needsRestart);
  if (restarts && (await client.serverVersion()).includes('+k3s')) return { refusal: rule.endsApiServer('k3s') };
  const first = await client.get<WireLease>(LEASES, rule.UPSTREAM_LEASE);
  if (!first) return { refusal: `kube-controller-manager holds no Lease ${rule.UPSTREAM_LEASE_KEY}` };
  const noRestart = restarts ? rule.whyNoRestart(first) : undefined;
  if (noRestart) return { refusal: noRestart };
  const lease = await nextRenewal(services, first);
  if (!lease) return { refusal: `kube-controller-manager does not renew Lease ${rule.UPSTREAM_LEASE_KEY}` };

  const { renewedAt, durationMs } = leaseTimes(lease);
  const notes: string[] = [];
  for (const name of names) {
    // The upgrade removes a policy that needs no claim, and the stale built-in controller must not get in meanwhile.
    const isShutOut = namespace !== undefined && (await isInForce(client, interlockName(name), namespace));
    const patch = rule.claimPatch(name, renewedAt + UPGRADE_CLAIM_MS);
    await client.with({ dryRunsPatches: !isShutOut }).patch(LEASES, rule.UPSTREAM_LEASE, patch);
    if (isShutOut) notes.push(`Built-in ${name}: shut out already, and claimed until the new pods are ready`);
  }
  if (restarts && durationMs > USUAL_LEASE_MS)
    notes.push(`kube-controller-manager's Lease lasts ${formatAge(durationMs)}; a hand-back takes up to twice that.`);
  return { notes };
}

/** Finds out whether a takeover could be left safely. Without `namespace`, nothing is written. */
export async function prepareTakeover(
  services: Services,
  names: readonly Replaced[],
  namespace: string | undefined,
): Promise<Outcome> {
  try {
    return await examine(services, names, namespace);
  } catch (error) {
    if (!isRefused(error) || isTransient(error)) throw error;
    return { refusal: `Lease ${rule.UPSTREAM_LEASE_KEY} may not be claimed: ${messageOf(error)}` };
  }
}
