import type { CachedClient } from '../cache/cached-client.ts';
import type { Kind } from '../model/kinds.ts';
import type { Meta } from '../model/meta.ts';
import type { Context } from './controller.ts';

/**
 * A client for the one write that live reads have just confirmed. The write is decided again as it leaves, and is not
 * resent after a 429: by then the reads would be seconds old.
 */
export function forConfirmedWrite<T extends Meta>(
  context: Pick<Context, 'withLeaseDeadline'>,
  kind: Kind<T>,
  isStillDue: () => boolean,
): CachedClient<T> {
  let wasSent = false;
  return context.withLeaseDeadline(kind, () => {
    if (wasSent || !isStillDue()) throw new Error('the write had to wait, so the live reads must be repeated');
    wasSent = true;
  });
}
