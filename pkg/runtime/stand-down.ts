import type { StandDown, StoredStandDown } from '../model/leader-lease.ts';
import type { Clock } from '../time/clock.ts';
import { Monitor } from '../time/waiting.ts';

/**
 * What one process knows of a controller's stand-down. It is kept through etcd restores, and it does not end when the
 * Lease lacks it, since a restore or a deletion of the Lease would then let two writers loose. Only `resume` ends it.
 */
export class StandDownMemory {
  readonly #clock: Clock;
  readonly #changes = new Monitor();
  #current: StandDown | undefined;
  #endedAt = -Infinity;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get current(): StandDown | undefined {
    return this.#current;
  }

  /** When the last one ended, on the monotonic clock. */
  get endedAt(): number {
    return this.#endedAt;
  }

  until(condition: (current: StandDown | undefined) => boolean, signal: AbortSignal): Promise<void> {
    return this.#changes.until(() => condition(this.#current), signal);
  }

  begin(standDown: StandDown): void {
    this.#current ??= standDown;
    this.#changes.changed();
  }

  /** Takes in what the Lease says. */
  read({ standDown, resumed }: StoredStandDown): void {
    const before = this.#current;
    this.#current = standDown ?? (before?.since === resumed ? undefined : before);
    if (before && !this.#current) this.#endedAt = this.#clock.monotonic();
    this.#changes.changed();
  }
}
