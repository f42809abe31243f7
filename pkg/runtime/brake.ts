import type { CachedClient } from '../cache/cached-client.ts';
import { isTooMany, type Brake, type BrakeThreshold } from '../model/brake.ts';
import type { Node } from '../model/node.ts';
import { pinTime, type PinnedTime } from '../time/clock.ts';
import type { Context } from './controller.ts';

/** Keeps the brake in step with the Nodes. `changed` is called when it is engaged or released. */
export function watchBrake(
  { clock, log }: Context,
  nodes: CachedClient<Node>,
  threshold: BrakeThreshold,
  changed: () => void,
): Brake {
  const counts = { down: 0, total: 0 };
  let releasedAt: PinnedTime | undefined;
  const isEngaged = (): boolean => isTooMany(counts.down, counts.total, threshold);
  const counted = new Map<string, boolean>();

  /** By name, since a deletion can be announced twice. */
  function recount(name: string): void {
    const ready = nodes.get(name)?.ready;
    counts.down += Number(ready === false) - Number(counted.get(name) === false);
    if (ready === undefined) counted.delete(name);
    else counted.set(name, ready);
    counts.total = counted.size;
  }

  for (const name of nodes.keys()) recount(name);
  nodes.onChange(({ name }) => {
    const wasEngaged = isEngaged();
    recount(name);
    if (isEngaged() === wasEngaged) return;
    if (wasEngaged) releasedAt = pinTime(clock);
    log.warn(
      wasEngaged ? 'enough nodes are Ready: timeouts apply again' : 'too many nodes are down: no timeout applies',
      counts,
    );
    changed();
  });
  return {
    get engaged() {
      return isEngaged() ? counts : undefined;
    },
    get releasedAt() {
      return releasedAt?.();
    },
  };
}
