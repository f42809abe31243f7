import type { Sample, Usage } from '../model/usage.ts';
import { LOOKBACK_MS } from './prometheus.ts';

/** A kubelet measures each volume every one to two minutes, and serves those figures until the next time. */
const KUBELET_PERIOD_MS = 120_000;
/** Figures that have not been measured again for this long come from a kubelet that is stuck. */
const MAX_AGE_MS = 300_000;
const CLOCK_SLACK_MS = 2000;
const MAX_POINTS = 7;
/** One large write, or two, is not a rate. */
const LEAST_RISES = 3;

export interface Reading {
  readonly usage: Usage;
  /** `usage.measuredAt` is only when someone copied the figures. */
  readonly isScraped: boolean;
  /** When the request left and when its reply came, by our monotonic clock. */
  readonly askedAt: number;
  readonly receivedAt: number;
  /** `receivedAt` by our wall clock. */
  readonly now: number;
}

/** Times and amounts in turn, of the last few changes. A flat list, since there are two for every claim. */
type Points = readonly number[];
const NO_POINTS: Points = [];

function withPoint(points: Points, time: number, used: number | undefined): Points {
  if (used === undefined) return NO_POINTS;
  return points.at(-1) === used ? points : points.slice(2 - 2 * MAX_POINTS).concat(time, used);
}

/** The rise a millisecond up to `time`, without the largest step: a volume that got one big file is not filling fast. */
function steadyRate(points: Points, time: number): number {
  const at = (index: number): number => points[index] ?? 0;
  let largest = { rise: 0, ms: 0 };
  let rises = 0;
  for (let index = 2; index < points.length; index += 2) {
    const step = { rise: at(index + 1) - at(index - 1), ms: at(index) - at(index - 2) };
    if (step.rise > 0) rises++;
    if (step.rise > largest.rise) largest = step;
  }
  const ms = time - at(0) - largest.ms;
  return rises < LEAST_RISES || ms <= 0 ? 0 : Math.max(0, at(points.length - 1) - at(1) - largest.rise) / ms;
}

/** The last few changes show a writer that has just begun, and all of them one that writes in bursts. */
const rateOf = (points: Points, time: number): number =>
  Math.max(steadyRate(points, time), steadyRate(points.slice(-2 * (LEAST_RISES + 1)), time));

const sameFigures = (a: Usage, b: Usage): boolean =>
  a.capacityBytes === b.capacityBytes && a.availableBytes === b.availableBytes && a.inodesFree === b.inodesFree;

/**
 * What one source has said of one volume. A node's clock can be wrong, so the time of a measurement is bounded by our
 * own reads: one that the last read did not show was made after that read.
 */
export class Track {
  readonly source: string;
  #usage: Usage;
  /** By the source's clock. */
  #time = 0;
  // By our monotonic clock.
  #takenAfter = -Infinity;
  #takenBefore = -Infinity;
  #shownAt = 0;
  #readAt = 0;
  #bytes = NO_POINTS;
  #inodes = NO_POINTS;

  constructor(source: string, first: Reading) {
    this.source = source;
    this.#usage = first.usage;
    this.#begin(first);
    this.#keep(first);
  }

  /** The latest figures were measured no earlier than this. */
  get takenAfter(): number {
    return this.#takenAfter;
  }

  get capacityBytes(): number {
    return this.#usage.capacityBytes;
  }

  get readAt(): number {
    return this.#readAt;
  }

  add(reading: Reading): void {
    const { usage, receivedAt, now } = reading;
    const advancedMs = (usage.measuredAt ?? now) - this.#time;
    if (advancedMs < 0) this.#begin(reading);
    else if (advancedMs > 0) {
      if (!isUntimed(reading)) this.#takenAfter = Math.min(this.#shownAt, this.#takenBefore + advancedMs);
      else if (!sameFigures(usage, this.#usage)) this.#takenAfter = this.#shownAt;
      else this.#takenAfter = Math.max(this.#takenAfter, shownAt(reading) - KUBELET_PERIOD_MS);
      this.#takenBefore = receivedAt;
    }
    this.#keep(reading);
  }

  /** Undefined if the source has stopped measuring. */
  sample(monotonic: number, intervalMs: number): Sample | undefined {
    if (this.#takenAfter === -Infinity || monotonic - this.#takenBefore > MAX_AGE_MS + intervalMs) return undefined;
    return {
      usage: this.#usage,
      bytesPerMs: rateOf(this.#bytes, this.#time),
      inodesPerMs: rateOf(this.#inodes, this.#time),
    };
  }

  /** In the middle of a growth the new capacity can come with the old free space, which looks like a burst of writing. */
  forgetRate(): void {
    this.#bytes = this.#inodes = NO_POINTS;
  }

  /** With no earlier read to go by, the source's clock is believed only if it says that the figures are recent. */
  #begin(reading: Reading): void {
    const ageMs = reading.now - (reading.usage.measuredAt ?? reading.now);
    const isRecent = ageMs >= -CLOCK_SLACK_MS && ageMs <= MAX_AGE_MS;
    const measuredAt = reading.receivedAt - Math.max(ageMs, 0);
    this.#takenAfter = isRecent ? measuredAt - (isUntimed(reading) ? KUBELET_PERIOD_MS : 0) : -Infinity;
    this.#takenBefore = reading.receivedAt;
    this.forgetRate();
  }

  #keep(reading: Reading): void {
    const { capacityBytes, availableBytes, inodes, inodesFree = 0, measuredAt = reading.now } = reading.usage;
    this.#usage = reading.usage;
    this.#time = measuredAt;
    this.#shownAt = shownAt(reading);
    this.#readAt = reading.receivedAt;
    this.#bytes = withPoint(this.#bytes, measuredAt, capacityBytes - availableBytes);
    this.#inodes = withPoint(this.#inodes, measuredAt, inodes && inodes - inodesFree);
  }
}

const isUntimed = ({ usage, isScraped }: Reading): boolean => isScraped || usage.measuredAt === undefined;

/** A moment at which the kubelet still served these figures. */
function shownAt({ usage, isScraped, askedAt, receivedAt, now }: Reading): number {
  if (!isScraped) return askedAt;
  const ageMs = Math.min(now - (usage.measuredAt ?? now), LOOKBACK_MS);
  return Math.min(askedAt, receivedAt - ageMs);
}
