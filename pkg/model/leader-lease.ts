import type { BrakeThreshold } from './brake.ts';
import { excerpt } from './error-text.ts';
import type { Kind } from './kinds.ts';
import { leaseTimes, type LeaseTimes } from './lease.ts';
import { metaOf, type Meta, type Named } from './meta.ts';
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

export const BLOCK_REASONS = ['OtherInstallation', 'InterlockNotInForce', 'TwoWriters', 'CheckFailed'] as const;

/** Why a controller must not write. */
export interface Obstacle {
  readonly reason: (typeof BLOCK_REASONS)[number];
  readonly why: string;
}

/** JSON: a supervisor's state. The holder writes it with each renewal, and a blocked replica while nobody leads. */
const STATE = 'volume-controllers/state';
/** How often a blocked replica repeats its report. */
export const REPORT_EVERY_MS = 20_000;

export const stateAnnotation = (
  report: { state: string; since: string; at: string } & Partial<Obstacle>,
): StringMap => ({
  [STATE]: JSON.stringify(report),
});

export interface StateReport {
  readonly state: string;
  readonly reason: Obstacle['reason'] | undefined;
  readonly why: string | undefined;
  readonly since: number;
  readonly at: number;
  /** The annotation outlives its writer, so a report that is not repeated stops counting. */
  readonly staleAt: number;
}

function stateOn({ metadata }: WireLease): StateReport | undefined {
  const stored = parseJson(metadata?.annotations?.[STATE]);
  const { state, reason, why, since, at } = isJsonObject(stored) ? stored : {};
  if (typeof state !== 'string' || typeof since !== 'string' || typeof at !== 'string') return undefined;
  const [from, to] = [Date.parse(since), Date.parse(at)];
  if (!/^[a-z-]{1,30}$/.test(state) || Number.isNaN(from + to)) return undefined;
  return {
    state,
    reason: BLOCK_REASONS.find((each) => each === reason),
    why: typeof why === 'string' ? excerpt(why, MAX_WHY_BYTES) : undefined,
    since: from,
    at: to,
    staleAt: to + 3 * REPORT_EVERY_MS,
  };
}

/** JSON: the `since` and `why` of a stand-down. */
const STOOD_DOWN = 'volume-controllers/stood-down';
/** An operator ends a stand-down by setting this to its `since`. Left in place, it does not end a later one. */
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

export interface LeaderLease extends Meta, LeaseTimes {
  readonly settings: LeaderSettings;
  readonly standDown?: StandDown;
  readonly report?: StateReport;
}

export const LeaderLeases: Kind<LeaderLease> = {
  resource: LEASES,
  project: (wire: WireLease) => ({
    ...metaOf(wire),
    ...leaseTimes(wire),
    settings: settingsOf(wire),
    standDown: standDownOn(wire).standDown,
    report: stateOn(wire),
  }),
};
