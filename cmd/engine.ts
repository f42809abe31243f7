import { PerformanceObserver } from 'node:perf_hooks';
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8';

/** Both halves. In a smaller one, each request outlives two collections and is copied to the old heap. */
const YOUNG_GENERATION_BYTES = 8 * 2 ** 20;

/** V8 reads its own limit only at start. It reads the factor by which to grow at each collection, and 1 stops it. */
function limitYoungGeneration(): void {
  let mayGrow = true;
  const check = (): void => {
    const young = getHeapSpaceStatistics().find(({ space_name }) => space_name === 'new_space');
    const hasRoom = (young?.space_size ?? 0) < YOUNG_GENERATION_BYTES;
    if (hasRoom !== mayGrow) setFlagsFromString(`--semi-space-growth-factor=${hasRoom ? 2 : 1}`);
    mayGrow = hasRoom;
  };
  new PerformanceObserver(check).observe({ type: 'gc' });
  check();
}

/**
 * Suits V8 to a process that keeps a stable cache, drops everything else at once, and works in short bursts. These
 * settings work without a command-line flag. Call it after loading the program: a changed setting makes V8 discard
 * the compiled code that ships with Node.
 */
export function tuneEngine(): void {
  limitYoungGeneration();
  // By default the old generation grows to four times its live size.
  setFlagsFromString('--heap-growing-percent=25');
  // No path here is hot enough to repay inlining, which is most of the compiler's time and memory in a burst.
  setFlagsFromString('--no-turbo-inlining');
}
