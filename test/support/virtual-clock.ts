import { setImmediate as nextTurn } from 'node:timers/promises';

/** A Clock that moves only when told to. `random` is fixed unless one is given. */
export function virtualClock({ start = Date.UTC(2030, 0, 1), random = () => 0.5 } = {}) {
  let elapsed = 0;
  let timers = [];
  return {
    now: () => start + elapsed,
    monotonic: () => elapsed,
    random,
    after(delayMs, callback) {
      const timer = { at: elapsed + Math.max(delayMs, 0), callback };
      timers.splice(timers.findLastIndex(({ at }) => at <= timer.at) + 1, 0, timer);
      return () => (timers = timers.filter((other) => other !== timer));
    },
    /** Runs every timer that falls due, letting promises settle after each. */
    async advance(ms = 0) {
      const end = elapsed + ms;
      for (await nextTurn(); timers[0]?.at <= end; await nextTurn()) {
        const timer = timers.shift();
        elapsed = Math.max(elapsed, timer.at);
        timer.callback();
      }
      elapsed = end;
    },
    /** Moves only the wall clock, as NTP does. */
    stepWall: (ms) => void (start += ms),
    /** Moves time without running timers, as a pause of the process does. */
    skip: (ms) => void (elapsed += ms),
  };
}
