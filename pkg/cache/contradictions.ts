import { isNewer } from './versions.ts';

/**
 * How far an API server's replies may lag. Where several servers share an SQL database through kine, each learns of
 * the others' writes by polling once a second, so even a consistent list can be older than an earlier reply.
 */
export const MAX_LAG_MS = 5000;

/** A reply that cannot follow from what the server said before it. The reply is dropped. */
export class Contradiction extends Error {
  readonly evidence: string;
  /** The version of the cached fact that the reply denies. */
  readonly denies: string;
  /** The object and version that the reply shows, unless it is a list's own version that is at fault. */
  readonly shows: string | undefined;

  constructor(evidence: string, denies: string, shows?: string) {
    super(`etcd seems to have been restored, unless this API server lags: ${evidence}`);
    this.evidence = evidence;
    this.denies = denies;
    this.shows = shows;
  }
}

/** Tells a restore from a lagging server: one that lags catches up, and a restored one never does. */
export class Contradictions {
  /** `highest` is the newest version that was known at that time. It is dropped when a list agrees with the cache. */
  #first: { at: number; highest?: string; shows: string | undefined } | undefined;

  /** Notes a contradiction in the reply to a request that was sent at `askedAt`. True if lag cannot explain it. */
  provesRestore({ denies, shows }: Contradiction, times: { askedAt: number; now: number }, highest: string): boolean {
    const first = this.#first;
    const deniesOldFact = first?.highest !== undefined && !isNewer(denies, first.highest);
    const repeats = shows !== undefined && shows === first?.shows;
    if (first && (deniesOldFact || repeats)) return times.askedAt - first.at >= MAX_LAG_MS;
    this.#first = { at: times.now, highest, shows };
    return false;
  }

  listAgreed(): void {
    if (this.#first) this.#first = { ...this.#first, highest: undefined };
  }
}
