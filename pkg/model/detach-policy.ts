import type { BrakeThreshold } from './brake.ts';
import { parseDuration } from './duration.ts';
import type { StorageClass } from './storage-class.ts';

export const DEFAULT_FORCE_DETACH_MS = 360_000;

/** How the operator has set up detaching from unreachable nodes, for the whole cluster. */
export interface DetachSettings {
  /**
   * The timeout of classes that set none. `by-driver` is 6 minutes where a detach is known to cut the node off, and
   * none elsewhere. `disabled` overrides every class.
   */
  readonly forceDetachAfterMs: number | 'by-driver' | 'disabled';
  readonly failsOver?: boolean;
}

/** What attach-detach and failover are started with. Each setting has a default. */
export interface DetachOptions extends Partial<DetachSettings> {
  readonly brakeThreshold?: BrakeThreshold;
}

/** One of our class annotations in milliseconds, with Infinity for `never`. Undefined if it cannot be read. */
export function parsePolicy(value: string): number | undefined {
  const text = value.trim().toLowerCase();
  if (text === 'never') return Infinity;
  // Elsewhere `1M` is a month, and reading it as a minute would pull a disk early.
  if (/\dM(?![sS])/.test(value)) return undefined;
  try {
    const ms = parseDuration(text);
    return ms >= 0 ? ms : undefined;
  } catch {
    return undefined;
  }
}

/** The force-detach timeout that a class's annotation gives. Infinity if no timeout may force a detach. */
export function timeoutOf({ forceDetachAfterMs }: DetachSettings, policy: string | undefined, cutsOff = true): number {
  if (forceDetachAfterMs === 'disabled') return Infinity;
  if (policy !== undefined) return parsePolicy(policy) ?? Infinity;
  if (forceDetachAfterMs !== 'by-driver') return forceDetachAfterMs;
  return cutsOff ? DEFAULT_FORCE_DETACH_MS : Infinity;
}

/**
 * How much of a wait a new leader watches itself, whatever its predecessors have stored. Its objects may come from an
 * etcd snapshot, and a healthy kubelet needs a few heartbeats to correct them.
 */
export const leastOwnWatch = (waitMs: number): number => Math.min(waitMs / 2, 60_000);

/** How long a node must be NotReady before volumes of this class fail over. Infinity if they never do. */
export function failoverDelayOf(settings: DetachSettings, storageClass: StorageClass | undefined): number {
  if (!settings.failsOver || storageClass?.failoverAfter === undefined) return Infinity;
  if (timeoutOf(settings, storageClass.forceDetachAfter) === Infinity) return Infinity;
  return parsePolicy(storageClass.failoverAfter) ?? Infinity;
}
