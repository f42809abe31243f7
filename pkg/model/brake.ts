import type { Node } from './node.ts';

/**
 * The brake suspends every timeout. When most nodes look dead at once, the network is the likelier fault, and they are
 * probably all still writing.
 */
export interface Brake {
  /** Present while no timeout may force a detach or start a failover. */
  readonly engaged?: NodeCounts;
  readonly releasedAt?: number;
}

/** A share of all nodes. */
export type BrakeThreshold = number | 'off';

export const DEFAULT_BRAKE_THRESHOLD = 0.55;
const MIN_NODES_DOWN = 3;
/** After a partition the nodes come back one by one. The last of them get this long, or their timeout if it is shorter. */
const RECOVERY_MS = 60_000;

/** The topic that wakes decisions when the brake is engaged or released. */
export const BRAKE_TOPIC = 'brake';

/** Fenced nodes are left out. They are known to be off, and would otherwise hold the brake until they were deleted. */
export interface NodeCounts {
  readonly down: number;
  readonly total: number;
}

export type BrakeRule = (counts: NodeCounts) => boolean;

export const forceDetachRule =
  (threshold: BrakeThreshold): BrakeRule =>
  ({ down, total }) =>
    threshold !== 'off' && down >= MIN_NODES_DOWN && down / total >= threshold;

/** With no Ready node, however small the cluster, a deleted pod would have nowhere to go. */
export const failoverRule =
  (threshold: BrakeThreshold): BrakeRule =>
  (counts) =>
    forceDetachRule(threshold)(counts) || (threshold !== 'off' && counts.down === counts.total);

export function brakeOf(nodes: Iterable<Node>, rule: BrakeRule): Brake {
  const counted = [...nodes].filter(({ fenced }) => !fenced);
  const counts = { down: counted.filter(({ ready }) => !ready).length, total: counted.length };
  return rule(counts) ? { engaged: counts } : {};
}

/** When a timeout that began at `since` may be acted on. Infinity while the brake is engaged. */
export function timeoutEndsAt(brake: Brake | undefined, since: number, timeoutMs: number): number {
  if (brake?.engaged) return Infinity;
  return Math.max(since + timeoutMs, (brake?.releasedAt ?? 0) + Math.min(timeoutMs, RECOVERY_MS));
}

export const WHY_BRAKED = 'So many nodes are NotReady that the network may be at fault';
