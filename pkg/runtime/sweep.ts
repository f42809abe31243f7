import type { Clock } from '../time/clock.ts';

/** Visits each item, perhaps in a later tick. Sweeps run in the order in which they were asked for. */
export type Sweep = <T>(items: Iterable<T>, visit: (item: T) => void) => void;

const SLICE_MS = 1;

function* visiting<T>(items: Iterable<T>, visit: (item: T) => void): Iterator<void> {
  for (const item of items) yield visit(item);
}

/**
 * Walks over whole caches a slice at a time. In one piece, queueing a large cluster's objects would keep a new leader
 * from fresh work for seconds. An object that changes meanwhile is queued by its handler, so none is missed.
 */
export function sweeper(clock: Clock, signal: AbortSignal): Sweep {
  const sweeps: Iterator<void>[] = [];
  function runSlice(): void {
    const end = clock.monotonic() + SLICE_MS;
    for (let [sweep] = sweeps; sweep && !signal.aborted; [sweep] = sweeps) {
      if (clock.monotonic() >= end) return void clock.after(0, runSlice);
      if (sweep.next().done) sweeps.shift();
    }
  }
  return (items, visit) => {
    if (sweeps.push(visiting(items, visit)) === 1) runSlice();
  };
}
