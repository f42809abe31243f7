import type { Claim } from '../../pkg/model/claim.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { firstIndex, fits, bucketOf } from './match.ts';

/** The order uses nothing that a claim's owner can edit, so nobody can jump the queue. */
const comparePlaces = (a: Claim, b: Claim, arrivals: ReadonlyMap<string, number>): number =>
  a.createdAt - b.createdAt || (arrivals.get(a.uid) ?? 0) - (arrivals.get(b.uid) ?? 0);

/** The claims that wait for a free volume, oldest first. */
export class PendingClaims {
  readonly #byBucket = new Map<string, Claim[]>();
  readonly #byKey = new Map<string, Claim>();
  /** By UID. Creation times are whole seconds, and the order in which claims first waited breaks their ties. */
  readonly #arrivals = new Map<string, number>();
  #arrived = 0;

  add(claim: Claim): void {
    this.remove(keyOf(claim));
    if (!this.#arrivals.has(claim.uid)) this.#arrivals.set(claim.uid, ++this.#arrived);
    const line = this.#byBucket.get(bucketOf(claim)) ?? [];
    line.splice(this.#placeOf(claim, line), 0, claim);
    this.#byBucket.set(bucketOf(claim), line);
    this.#byKey.set(keyOf(claim), claim);
  }

  /** The claim gets its place back if it is added again. */
  remove(key: string): void {
    const claim = this.#byKey.get(key);
    if (!claim) return;
    this.#byKey.delete(key);
    const line = this.#byBucket.get(bucketOf(claim)) ?? [];
    line.splice(this.#placeOf(claim, line), 1);
    if (line.length === 0) this.#byBucket.delete(bucketOf(claim));
  }

  /** For a claim that has a volume, or is gone. */
  forget(claim: Claim): void {
    this.remove(keyOf(claim));
    this.#arrivals.delete(claim.uid);
  }

  oldestThatFits(volume: Volume): Claim | undefined {
    return this.#byBucket
      .get(bucketOf(volume))
      ?.find((claim) => claim.request.nanos <= volume.capacity.nanos && fits(volume, claim, 'free'));
  }

  #placeOf(claim: Claim, line: readonly Claim[]): number {
    return firstIndex(line, (other) => comparePlaces(other, claim, this.#arrivals) >= 0);
  }
}
