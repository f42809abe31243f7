import { timeOf } from '../model/meta.ts';
import type { WireLease } from '../model/wire.ts';

/** Two readings further apart than this say too little of when a renewal between them was made. */
const MAX_GAP_MS = 10_000;

/**
 * Tells kube-controller-manager's time from the renewals of its Lease, so that our own clock may be wrong by any amount.
 * It errs ahead, by up to the time between two readings. All other times here are monotonic.
 */
export class UpstreamClock {
  #last: { renewedAt: number; askedAt: number } | undefined;
  #offset: number | undefined;

  see({ spec }: WireLease, askedAt: number, answeredAt: number): void {
    const [last, renewedAt] = [this.#last, timeOf(spec?.renewTime)];
    if (renewedAt === undefined) return;
    if (last && last.renewedAt !== renewedAt && answeredAt - last.askedAt <= MAX_GAP_MS)
      this.#offset = renewedAt - last.askedAt;
    this.#last = { renewedAt, askedAt };
  }

  /** Undefined until a renewal has been seen: a Lease may be left from a process that has since given up electing. */
  timeAt(monotonic: number): number | undefined {
    return this.#offset === undefined ? undefined : Math.max(monotonic + this.#offset, this.#last?.renewedAt ?? 0);
  }
}
