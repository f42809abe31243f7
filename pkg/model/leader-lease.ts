import type { BrakeThreshold } from './brake.ts';
import type { Kind } from './kinds.ts';
import { metaOf, timeOf, type Meta } from './meta.ts';
import { LEADER_SETTINGS } from './names.ts';
import { LEASES } from './resources.ts';
import { isJsonObject, parseJson, type StringMap, type WireLease } from './wire.ts';

/** The settings that a leader publishes on its Lease, so that `explain` decides as it does. No controller reads them. */
export interface LeaderSettings {
  readonly forceDetachAfterMs?: number | 'disabled';
  readonly failsOver?: boolean;
  readonly brakeThreshold?: BrakeThreshold;
  readonly dynamicProvisioning?: boolean;
}

/** It names its writer, because a leader of an earlier release keeps the annotation and may run with other flags. */
export const settingsAnnotation = (holder: string, settings: LeaderSettings): StringMap => ({
  [LEADER_SETTINGS]: JSON.stringify({ holder, ...settings }),
});

/** A longer timeout would put the deadline beyond the dates that can be printed. */
const MAX_TIMEOUT_MS = 1e13;

function settingsOf({ metadata, spec }: WireLease): LeaderSettings {
  const stored = parseJson(metadata?.annotations?.[LEADER_SETTINGS]);
  if (!isJsonObject(stored) || stored.holder !== spec?.holderIdentity) return {};
  const { forceDetachAfterMs: timeout, failsOver, brakeThreshold, dynamicProvisioning } = stored;
  const isTimeout = typeof timeout === 'number' && timeout >= 0 && timeout <= MAX_TIMEOUT_MS;
  return {
    forceDetachAfterMs: isTimeout || timeout === 'disabled' ? timeout : undefined,
    failsOver: typeof failsOver === 'boolean' ? failsOver : undefined,
    brakeThreshold: typeof brakeThreshold === 'number' || brakeThreshold === 'off' ? brakeThreshold : undefined,
    dynamicProvisioning: typeof dynamicProvisioning === 'boolean' ? dynamicProvisioning : undefined,
  };
}

export interface LeaderLease extends Meta {
  /** Empty once it has been released. */
  readonly holder: string;
  readonly renewedAt: number;
  readonly expiresAt: number;
  readonly settings: LeaderSettings;
}

export const LeaderLeases: Kind<LeaderLease> = {
  resource: LEASES,
  project(wire: WireLease) {
    const renewedAt = timeOf(wire.spec?.renewTime) ?? 0;
    return {
      ...metaOf(wire),
      holder: wire.spec?.holderIdentity ?? '',
      renewedAt,
      expiresAt: renewedAt + (wire.spec?.leaseDurationSeconds ?? 0) * 1000,
      settings: settingsOf(wire),
    };
  },
};
