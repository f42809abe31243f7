import type { BrakeThreshold } from './brake.ts';
import { excerpt } from './error-text.ts';
import type { Kind } from './kinds.ts';
import { metaOf, timeOf, type Meta, type Named } from './meta.ts';
import { LEADER_SETTINGS } from './names.ts';
import { LEASES } from './resources.ts';
import { isJsonObject, parseJson, type StringMap, type WireLease } from './wire.ts';

/** The settings that a leader publishes on its Lease, so that `explain` decides as it does. No controller reads them. */
export interface LeaderSettings {
  readonly forceDetachAfterMs?: number | 'by-driver' | 'disabled';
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
    forceDetachAfterMs: isTimeout || timeout === 'by-driver' || timeout === 'disabled' ? timeout : undefined,
    failsOver: typeof failsOver === 'boolean' ? failsOver : undefined,
    brakeThreshold: typeof brakeThreshold === 'number' || brakeThreshold === 'off' ? brakeThreshold : undefined,
    dynamicProvisioning: typeof dynamicProvisioning === 'boolean' ? dynamicProvisioning : undefined,
  };
}

/** JSON: the `since` and `why` of a stand-down. */
const STOOD_DOWN = 'volume-controllers/stood-down';
/** An operator ends a stand-down by setting this to its `since`. The value ends no later one. */
const RESUME = 'volume-controllers/resume';
const MAX_WHY_BYTES = 512;

/** A controller has seen another program write its fields. No replica of it writes until an operator resumes it. */
export interface StandDown {
  /** A time as the API writes it. It also tells one stand-down from another. */
  readonly since: string;
  readonly why: string;
}

export interface StoredStandDown {
  /** Absent once it is resumed. */
  readonly standDown: StandDown | undefined;
  readonly resumed: string | undefined;
}

export function standDownOn({ metadata }: WireLease): StoredStandDown {
  const resumed = metadata?.annotations?.[RESUME];
  const stored = parseJson(metadata?.annotations?.[STOOD_DOWN]);
  const { since, why } = isJsonObject(stored) ? stored : {};
  // `since` goes into a command that an operator pastes.
  const stands = typeof since === 'string' && /^[\dTZ:.-]{1,30}$/.test(since) && since !== resumed;
  return { standDown: stands ? { since, why: excerpt(String(why), MAX_WHY_BYTES) } : undefined, resumed };
}

export const standDownAnnotation = (standDown: StandDown): StringMap => ({ [STOOD_DOWN]: JSON.stringify(standDown) });

/** The arguments of the kubectl command that ends a stand-down. */
export const resumeCommand = ({ namespace = '', name }: Named, { since }: StandDown): string[] => [
  ...['annotate', 'lease', name, '-n', namespace],
  ...['--overwrite', `${RESUME}=${since}`],
];

export interface LeaderLease extends Meta {
  /** Empty once it has been released. */
  readonly holder: string;
  readonly renewedAt: number;
  readonly expiresAt: number;
  readonly settings: LeaderSettings;
  readonly standDown?: StandDown;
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
      standDown: standDownOn(wire).standDown,
    };
  },
};
