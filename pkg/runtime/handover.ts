import type { Informer } from '../cache/informer.ts';
import { isNewer } from '../cache/versions.ts';
import type { Meta } from '../model/meta.ts';
import type { StringMap } from '../model/wire.ts';

/** What is known of the last writer, where it stopped in good order and nothing has written since. */
export interface Vacancy {
  /** It had stopped by this time, on the monotonic clock. */
  readonly since: number;
  /** By resource, the newest version that it wrote or saw. */
  readonly versions?: StringMap;
}

/** A bookmark takes a second or two, in which this many objects are listed several times over. */
const QUICK_TO_LIST = 1000;

/** What a leader leaves on its Lease. It vouches for no resource in which it may have caused a change that it has not seen. */
export function versionsSeen(informers: readonly Informer<Meta>[]): StringMap {
  return Object.fromEntries(
    informers.flatMap(({ kind, cache: { newestChange } }) =>
      newestChange ? [[kind.resource.plural, newestChange]] : [],
    ),
  );
}

/** The Lease speaks only of its own holders. Another installation may have written until `noRivalSince`. */
export function allowingForRivals(vacancy: Vacancy | undefined, noRivalSince: number): Vacancy | undefined {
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
