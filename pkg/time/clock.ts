export type Cancel = () => void;

/** Time and chance. Everything that waits or jitters takes them from here, so that a simulation can supply both. */
export interface Clock {
  /** Milliseconds since the epoch, for times that are stored on API objects. */
  now(): number;
  /** Milliseconds that never jump, for measuring intervals. */
  monotonic(): number;
  /** With a delay of 0, runs after pending I/O has had its turn. */
  after(delayMs: number, callback: () => void): Cancel;
  /** Uniform in [0, 1). */
  random(): number;
}

/** A moment, as the wall clock would now name it. */
export type PinnedTime = () => number;

/**
 * Remembers a wall-clock time so that its distance from `clock.now()` survives a step of that clock. Otherwise an NTP
 * correction or a resumed virtual machine would cut a timeout short.
 */
export function pinTime(clock: Clock, time = clock.now()): PinnedTime {
  const offset = clock.now() - clock.monotonic();
  // Whole seconds, so that the two clocks' jitter never shows.
  return () => time + 1000 * Math.round((clock.now() - clock.monotonic() - offset) / 1000);
}

/** Node fires a timer at once if its delay does not fit in 32 bits. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => performance.now(),
  random: () => Math.random(),
  after(delayMs, callback) {
    if (delayMs <= 0) {
      const immediate = setImmediate(callback);
      return () => clearImmediate(immediate);
    }
    if (delayMs > MAX_TIMER_MS) {
      let cancel = systemClock.after(
        MAX_TIMER_MS,
        () => (cancel = systemClock.after(delayMs - MAX_TIMER_MS, callback)),
      );
      return () => cancel();
    }
    const timer = setTimeout(callback, Math.ceil(delayMs));
    return () => clearTimeout(timer);
  },
};
