export const EPOCH = Date.UTC(2030, 0, 1);

/** Seeded chance, from the splitmix32 generator. */
export function rngOf(seed) {
  let state = Math.imul(seed, 0x2c1b3c6d);
  const random = () => {
    let mixed = (state = (state + 0x9e3779b9) | 0);
    mixed = Math.imul(mixed ^ (mixed >>> 16), 0x21f0aaad);
    mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return ((mixed ^ (mixed >>> 15)) >>> 0) / 2 ** 32;
  };
  return rngFrom(random);
}

export function rngFrom(random) {
  const between = (low, high) => low + Math.floor(random() * (high - low + 1));
  return {
    random,
    between,
    chance: (probability) => random() < probability,
    pick: (list) => list[between(0, list.length - 1)],
    /** Mostly short and now and then long: each order of magnitude is as likely as the next. */
    delay: (maxMs) => Math.floor(maxMs ** random()),
  };
}

/** A tick that is queued from a promise job runs once every promise job has. Real timers and I/O get no turn. */
const promisesSettled = () => new Promise((resolve) => process.nextTick(resolve));

/** Virtual time. One timer, with all the promise jobs that follow from it, is one step. */
export class Scheduler {
  elapsed = 0;
  steps = 0;
  /** Latest first, so that the next one is popped. */
  #timers = [];

  now() {
    return EPOCH + this.elapsed;
  }

  after(delayMs, callback) {
    const timer = { at: this.elapsed + Math.max(Math.ceil(delayMs), 0), callback };
    const timers = this.#timers;
    let index = timers.length;
    for (; index > 0 && timers[index - 1].at <= timer.at; index--) timers[index] = timers[index - 1];
    timers[index] = timer;
    return () => void (timer.callback = undefined);
  }

  /** Runs for that long, or until `stop` says so. */
  async run(durationMs, stop) {
    const end = this.elapsed + durationMs;
    await promisesSettled();
    while (this.#timers.at(-1)?.at <= end) {
      if (stop()) return;
      const { at, callback } = this.#timers.pop();
      if (!callback) continue;
      this.elapsed = at;
      this.steps++;
      callback();
      await promisesSettled();
    }
    this.elapsed = end;
  }
}
