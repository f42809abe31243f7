import type { Clock } from '../time/clock.ts';

const MAX_AGE_MS = 200;

/** Lets steps that are due together rest on one live read, so that a node's hundred disks do not cost a hundred. */
export class SharedReads {
  readonly #clock: Clock;
  readonly #recent = new Map<string, { readonly began: number; readonly done: Promise<unknown> }>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Reads, or joins the read of this name that began a moment ago. */
  read(name: string, send: () => Promise<unknown>): Promise<unknown> {
    const now = this.#clock.monotonic();
    // Oldest first, as they were added.
    for (const [each, { began }] of this.#recent) {
      if (now - began <= MAX_AGE_MS) break;
      this.#recent.delete(each);
    }
    const recent = this.#recent.get(name);
    if (recent) return recent.done;
    const done = send().catch((error: unknown) => {
      this.#recent.delete(name);
      throw error;
    });
    this.#recent.set(name, { began: now, done });
    return done;
  }
}
