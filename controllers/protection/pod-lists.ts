import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import type { Meta } from '../../pkg/model/meta.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import { SharedReads } from '../../pkg/runtime/shared-reads.ts';
import { sleep } from '../../pkg/time/waiting.ts';

/** A pod that names its node needs no scheduler, and may still come after its claim's deletion. An older list could miss it. */
const MAX_AGE_MS = 5000;
/** A namespace that is being deleted would otherwise be listed back to back. */
const MIN_PAUSE_MS = 500;

/**
 * Returns a function that brings a claim's namespace's pods into the cache by a live list. Any recent list will do that
 * began after the claim last changed: the scheduler places no pod on a claim that is being deleted.
 */
export function podLists(
  { clock, signal }: Context,
  { claims, pods }: { claims: CachedClient<Claim>; pods: CachedClient<Pod> },
): (claim: Meta) => Promise<void> {
  const reads = new SharedReads();
  const changedAt = new WeakMap<Meta, number>();
  /** When the last list of each namespace began, oldest first. */
  const listedAt = new Map<string, number>();
  claims.onChange((claim) => changedAt.set(claim, clock.monotonic()));

  async function list(namespace: string): Promise<void> {
    const began = clock.monotonic();
    await pods.refreshAll({ namespace });
    listedAt.delete(namespace);
    listedAt.set(namespace, began);
    for (const [name, at] of listedAt) {
      if (at > began - MAX_AGE_MS) break;
      listedAt.delete(name);
    }
  }

  return async (claim) => {
    const { namespace } = claim;
    const last = (): number => listedAt.get(namespace) ?? -Infinity;
    const isCovered = (): boolean =>
      last() > Math.max(changedAt.get(claim) ?? -Infinity, clock.monotonic() - MAX_AGE_MS);
    if (isCovered()) return;
    const pauseMs = last() + MIN_PAUSE_MS - clock.monotonic();
    if (pauseMs > 0) await sleep(clock, pauseMs, signal);
    if (!isCovered()) await reads.read(namespace, () => list(namespace));
  };
}
