import type { InformerServices } from '../cache/informer.ts';
import { isThrottled, isTransient } from '../kube/errors.ts';
import { messageOf } from '../model/error-text.ts';
import { PRODUCT } from '../model/names.ts';
import { EVENTS } from '../model/resources.ts';
import type { WireEvent } from '../model/wire.ts';
import { sleep } from '../time/waiting.ts';

const TRY_EVERY_MS = 3000;
const TRY_TIMEOUT_MS = 8000;
const STALLED_AFTER_MS = 15_000;

const isUnserved = (error: unknown): boolean => isTransient(error) && !isThrottled(error);

/**
 * Finds out whether this process can write at all. Leases travel on their own connection, so a leader can renew for
 * ever while all of its work times out. A failed action may be the fault of that one object or its webhook,
 * so it only starts the real test: a series of dry-run writes of an event.
 */
export class WriteCheck {
  readonly #services: InformerServices;
  readonly #namespace: string;
  readonly #signal: AbortSignal;
  #checking = false;
  #problem: string | undefined;

  constructor(services: InformerServices, namespace: string, signal: AbortSignal) {
    this.#services = services;
    this.#namespace = namespace;
    this.#signal = signal;
  }

  /** Set while no write gets through. */
  get problem(): string | undefined {
    return this.#problem;
  }

  actionFailed(error: unknown): void {
    if (isUnserved(error) && !this.#checking) void this.#check();
  }

  async #check(): Promise<void> {
    const { clock } = this.#services;
    const began = clock.monotonic();
    this.#checking = true;
    for (;;) {
      await sleep(clock, TRY_EVERY_MS, this.#signal);
      const failure = this.#signal.aborted ? undefined : await this.#tryWrite();
      if (failure === undefined) break;
      if (clock.monotonic() - began >= STALLED_AFTER_MS) this.#problem = `no write gets through: ${failure}`;
    }
    this.#checking = false;
    this.#problem = undefined;
  }

  /** Undefined if the server answers, even with a refusal. */
  async #tryWrite(): Promise<string | undefined> {
    const namespace = this.#namespace;
    const event: WireEvent = { metadata: { namespace, name: `${PRODUCT}-write-check` }, involvedObject: { namespace } };
    const client = this.#services.client.with({ signal: this.#signal, timeoutMs: TRY_TIMEOUT_MS });
    try {
      await client.create(EVENTS, event, { dryRun: true });
      return undefined;
    } catch (error) {
      return isUnserved(error) ? messageOf(error) : undefined;
    }
  }
}
