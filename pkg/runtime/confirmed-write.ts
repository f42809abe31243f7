import type { CachedClient } from '../cache/cached-client.ts';
import type { Kind } from '../model/kinds.ts';
import type { Meta } from '../model/meta.ts';
import type { Context } from './controller.ts';

export interface Confirmation {
  readonly isStillDue: () => boolean;
  /** Only for a write that rests on no live read. Such reads would be seconds old when it was sent again. */
  readonly mayResend?: boolean;
}

/**
 * Sends a write that can cost data. It may wait long in the client, for the rate limit or after a 429, so it is
 * decided once more as it leaves, and dropped without an error if it is no longer due.
 */
export async function sendConfirmed<T extends Meta>(
  context: Pick<Context, 'withLeaseDeadline'>,
  kind: Kind<T>,
  { isStillDue, mayResend = false }: Confirmation,
  write: (client: CachedClient<T>) => Promise<unknown>,
): Promise<void> {
  const state = { wasSent: false, wasDropped: false };
  const client = context.withLeaseDeadline(kind, () => {
    state.wasDropped = !isStillDue();
    if (state.wasDropped) throw new Error('it is no longer due');
    if (state.wasSent && !mayResend) throw new Error('the write had to wait, so the live reads must be repeated');
    state.wasSent = true;
  });
  await write(client).catch((error: unknown) => {
    if (!state.wasDropped) throw error;
  });
}
