import type { Context } from '../../pkg/runtime/controller.ts';
import { sleep } from '../../pkg/time/waiting.ts';

/** The renewal of every Lease in this process waits for the event loop. */
const SLICE_MS = 20;

export type Services = Pick<Context, 'clock' | 'signal'>;

/** Works through the items, and gives the event loop a turn every few milliseconds. */
export async function inSlices<T>(
  { clock, signal }: Services,
  items: Iterable<T>,
  work: (item: T) => void,
): Promise<void> {
  let sliceBegan = -Infinity;
  for (const item of items) {
    work(item);
    if (clock.monotonic() - sliceBegan < SLICE_MS) continue;
    await sleep(clock, 0);
    signal.throwIfAborted();
    sliceBegan = clock.monotonic();
  }
}
