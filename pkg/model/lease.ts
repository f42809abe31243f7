import { timeOf } from './meta.ts';
import type { WireLease } from './wire.ts';

// Whether a Lease's holder is alive. There are two ways to tell, and only the second is safe from clock skew.

export interface LeaseTimes {
  /** Empty once it has been released. */
  readonly holder: string;
  /** By the holder's clock. 0 if it was never held. */
  readonly renewedAt: number;
  readonly durationMs: number;
}

export const leaseTimes = ({ spec }: WireLease, defaultSeconds = 0): LeaseTimes => ({
  holder: spec?.holderIdentity ?? '',
  renewedAt: timeOf(spec?.renewTime ?? spec?.acquireTime) ?? 0,
  durationMs: (spec?.leaseDurationSeconds ?? defaultSeconds) * 1000,
});

export const expiryOf = ({ renewedAt, durationMs }: LeaseTimes): number => renewedAt + durationMs;

/** For a reader that looks once. It trusts the holder's clock, to within `skewMs`. */
export const isLive = (lease: LeaseTimes, now: number, skewMs: number): boolean =>
  lease.holder !== '' && now < expiryOf(lease) + skewMs;

/** A Lease, and the monotonic time at which this process saw its spec change. */
export interface Sighting extends LeaseTimes {
  readonly spec: string;
  readonly at: number;
}

export function sight(before: Sighting | undefined, wire: WireLease, now: number): Sighting {
  const spec = JSON.stringify(wire.spec ?? {});
  return before?.spec === spec ? before : { ...leaseTimes(wire), spec, at: now };
}

/** For a reader that watches. As in client-go, the duration counts from the last change that it saw. */
export const liveForMs = ({ holder, at, durationMs }: Sighting, now: number): number =>
  holder ? Math.max(0, at + durationMs - now) : 0;
