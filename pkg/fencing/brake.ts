import type { CachedClient } from '../cache/cached-client.ts';
import type { Brake, BrakeRule } from '../model/brake.ts';
import type { Node } from '../model/node.ts';
import type { Context } from '../runtime/controller.ts';
import { pinTime, type PinnedTime } from '../time/clock.ts';

/** Keeps the brake in step with the Nodes. `changed` is called when it is engaged or released. */
export function watchBrake(
  { clock, log }: Context,
  nodes: CachedClient<Node>,
  rule: BrakeRule,
  changed: () => void,
): Brake {
  const counts = { down: 0, total: 0 };
  let releasedAt: PinnedTime | undefined;
  const readiness = new Map<string, boolean>();

  /** Counts by name, since a deletion can be announced twice and must be subtracted only once. */
  function recount(name: string): void {
    const node = nodes.get(name);
    const ready = node?.fenced ? undefined : node?.ready;
    counts.down += Number(ready === false) - Number(readiness.get(name) === false);
    if (ready === undefined) readiness.delete(name);
    else readiness.set(name, ready);
    counts.total = readiness.size;
  }

  for (const name of nodes.keys()) recount(name);
  nodes.onChange(({ name }) => {
    const wasEngaged = rule(counts);
    recount(name);
    if (rule(counts) === wasEngaged) return;
    if (wasEngaged) releasedAt = pinTime(clock);
    log.warn(
      wasEngaged ? 'enough nodes are Ready: timeouts apply again' : 'too many nodes are down: no timeout applies',
      counts,
    );
    changed();
  });
  return {
    get engaged() {
      return rule(counts) ? counts : undefined;
    },
    get releasedAt() {
      return releasedAt?.();
    },
  };
}
