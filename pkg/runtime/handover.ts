import type { Informer } from '../cache/informer.ts';
import { isNewer } from '../cache/versions.ts';
import type { Meta } from '../model/meta.ts';
import type { StringMap } from '../model/wire.ts';

/** What is known of the last leader, if it released the Lease and nobody has led since. */
export interface Vacancy {
  /** It had stopped by this time, on the monotonic clock. */
  readonly since: number;
  /** By resource, the newest version that it wrote or saw. */
  readonly versions?: StringMap;
}

/** Listing fewer objects than this is quicker than waiting the second or two that a bookmark takes. */
const QUICK_TO_LIST = 1000;

/**
 * The versions that a leader leaves on its Lease. A resource is left out if a write to it has no known version, as
 * after a timeout: the successor would reach the older version, and act without having seen that write.
 */
export function versionsSeen(informers: readonly Informer<Meta>[]): StringMap {
  return Object.fromEntries(
    informers.flatMap(({ kind, cache: { newestChange } }) =>
      newestChange ? [[kind.resource.plural, newestChange]] : [],
    ),
  );
}

/**
 * Another installation, or the built-in controller, writes without holding our Lease. If one may have been at work
 * after the Lease fell free, the caches must be newer than the first check that found none, at `noRivalSince`.
 */
export function allowingForRivals(vacancy: Vacancy | undefined, noRivalSince = Infinity): Vacancy | undefined {
  return vacancy && noRivalSince > vacancy.since ? { since: noRivalSince } : vacancy;
}

/**
 * Resolves once a cache holds all that the last writer did and saw. A watch alone cannot tell a quiet resource from a
 * late one, and on a late one a new leader would attach a disk that its predecessor has just attached elsewhere.
 */
export async function catchUp(
  informer: Informer<Meta>,
  vacancy: Vacancy | undefined,
  signal: AbortSignal,
  quickToList = QUICK_TO_LIST,
): Promise<void> {
  if (vacancy && informer.hasListedSince(vacancy.since)) return;
  const version = vacancy?.versions?.[informer.kind.resource.plural];
  const mayNeedBookmark = version === undefined || isNewer(version, informer.cache.lastSyncVersion);
  const isQuickerToList = mayNeedBookmark && informer.objectsOnServer < quickToList;
  if (!isQuickerToList && (await informer.reach(version, signal))) return;
  await informer.listAgain(signal);
}
