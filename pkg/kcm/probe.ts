import type { Client } from '../kube/client.ts';
import { isNotFound } from '../kube/errors.ts';
import { authorOf, CLAIM_FIELDS } from '../model/authorship.ts';
import { metaOf } from '../model/meta.ts';
import { BIND_COMPLETED, PRODUCT } from '../model/names.ts';
import { PERSISTENT_VOLUME_CLAIMS as CLAIMS } from '../model/resources.ts';
import type { WireClaim } from '../model/wire.ts';
import type { Clock } from '../time/clock.ts';
import { sleep } from '../time/waiting.ts';

const POLL_MS = 100;

/**
 * Returns the field manager of the binder that answers a claim, if one does. The claim says that it was bound once
 * and names no volume, so a binder marks it Lost, and nothing can ever bind it or provision for it.
 */
export async function probeBinder(
  client: Client,
  { namespace, timeoutMs, clock, signal }: { namespace: string; timeoutMs: number; clock: Clock; signal: AbortSignal },
): Promise<string | undefined> {
  const made = await client.create<WireClaim>(CLAIMS, {
    metadata: { namespace, generateName: `${PRODUCT}-preflight-`, annotations: { [BIND_COMPLETED]: 'yes' } },
    spec: { storageClassName: '', accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1' } } },
  });
  const claim = metaOf(made);
  try {
    for (const end = clock.monotonic() + timeoutMs; clock.monotonic() < end && !signal.aborted;) {
      await sleep(clock, POLL_MS, signal);
      const now = await client.get<WireClaim>(CLAIMS, claim);
      if (now?.status?.phase === 'Lost') return authorOf(now, CLAIM_FIELDS.phase)?.manager ?? 'a binder';
    }
    return undefined;
  } finally {
    await client.delete(CLAIMS, claim);
    // There may be no controller to remove the protection finalizer.
    await client.patch(CLAIMS, claim, { metadata: { finalizers: null } }).catch((error: unknown) => {
      if (!isNotFound(error)) throw error;
    });
  }
}
