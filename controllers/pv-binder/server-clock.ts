import { isRefused } from '../../pkg/kube/errors.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { timeOf } from '../../pkg/model/meta.ts';
import { PRODUCT } from '../../pkg/model/names.ts';
import { EVENTS } from '../../pkg/model/resources.ts';
import type { WireEvent } from '../../pkg/model/wire.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import { SharedReads } from '../../pkg/runtime/shared-reads.ts';

/** Where the events of PersistentVolumes go, so the binder may create events there. */
const NAMESPACE = 'default';

/**
 * The API server's clock. A deadline that outlives this process must not rest on the clock of whichever machine leads,
 * and the chart's policy compares it with a time that the server stamps.
 */
export class ServerClock {
  readonly #context: Context;
  readonly #reads = new SharedReads();
  /** The server's time less our monotonic time. Its stamps are in whole seconds, so this errs low, by up to one. */
  #offset: number;

  constructor(context: Context) {
    this.#context = context;
    this.#offset = context.clock.now() - context.clock.monotonic();
  }

  /** The server's time at a moment of the monotonic clock. Before the first `sync` it is this machine's. */
  at(monotonic: number): number {
    return monotonic + this.#offset;
  }

  /** Reads the time from the dry run of a create, which stores nothing. */
  sync(): Promise<void> {
    const { client, clock, log } = this.#context;
    const event: WireEvent = {
      metadata: { namespace: NAMESPACE, name: `${PRODUCT}-clock` },
      involvedObject: { namespace: NAMESPACE },
    };
    return this.#reads.read('time', async () => {
      try {
        const { metadata } = await client.create(EVENTS, event, { dryRun: true });
        const time = timeOf(metadata.creationTimestamp);
        if (time !== undefined) this.#offset = time - clock.monotonic();
      } catch (error) {
        if (!isRefused(error)) throw error;
        log.warn("cannot read the API server's clock, so kept volumes go by this one", { error: messageOf(error) });
      }
    });
  }
}
