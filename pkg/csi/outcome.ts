import type { CachedClient } from '../cache/cached-client.ts';
import { isConflict, isNotFound } from '../kube/errors.ts';
import { keyOf, type Meta, type WireOf } from '../model/meta.ts';
import type { Checked, Patch } from '../model/patch.ts';

const ATTEMPTS = 8;

/**
 * Writes the outcome of a CSI call to the newest version of an object, which may have changed during the call, so
 * that a conflict does not cost a second call. False if the object is gone or `patchFor` has nothing to write.
 */
export async function writeOutcome<T extends Meta, P extends Patch<WireOf<T>>>(
  cachedClient: CachedClient<T>,
  item: Meta,
  patchFor: (current: T) => (P & Checked<P, WireOf<T>>) | undefined,
  subresource?: 'status',
): Promise<boolean> {
  for (let attempt = 1; ; attempt++) {
    const current = cachedClient.get(keyOf(item));
    const patch = current?.uid === item.uid ? patchFor(current) : undefined;
    if (!current || !patch) return false;
    try {
      await cachedClient.patch<P>(current, patch, subresource);
      return true;
    } catch (error) {
      if (attempt === ATTEMPTS || !(isConflict(error) || isNotFound(error))) throw error;
    }
  }
}
