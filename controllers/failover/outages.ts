import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import { changedAt, mayHaveBeenReady, type Node } from '../../pkg/model/node.ts';
import { pinTime, type Clock, type PinnedTime } from '../../pkg/time/clock.ts';

/** A Node's times are rounded down to whole seconds. */
const ROUNDING_MS = 1000;

/**
 * Times each node's outage on the monotonic clock, from when this process saw it begin. Only for an outage that began
 * before the term is the Node's own transition time believed, since a kubelet's clock may be wrong.
 */
export function watchOutages(clock: Clock, nodes: CachedClient<Node>): (nodeName: string) => number {
  const termBegan = pinTime(clock);
  const began = new Map<string, PinnedTime>();
  for (const node of nodes.values()) {
    const stated = node.readyChangedAt === undefined ? Infinity : changedAt(node) + ROUNDING_MS;
    if (!node.ready) began.set(node.name, pinTime(clock, Math.min(clock.now(), stated)));
  }
  nodes.onChange(({ name }, before, after, skipped) => {
    // A Node whose deletion was only inferred may have been Ready until then.
    const restarts = mayHaveBeenReady(before, after, skipped) || (!after && !nodes.recentlyDeleted.get(name)?.final);
    if (after?.ready) began.delete(name);
    else if (restarts) began.set(name, pinTime(clock));
    if (after) return;
    for (const each of began.keys()) if (!nodes.get(each) && !nodes.recentlyDeleted.has(each)) began.delete(each);
  });
  return (name) => began.get(name)?.() ?? Math.max(termBegan(), nodes.recentlyDeleted.get(name)?.at ?? 0);
}
