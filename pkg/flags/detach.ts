import { DEFAULT_BRAKE_THRESHOLD, type BrakeThreshold } from '../model/brake.ts';
import type { DetachOptions } from '../model/detach-policy.ts';
import { FAILOVER_AFTER } from '../model/names.ts';
import { boolean, duration, readFlags, type Arguments, type FlagTable } from './flags.ts';

function share(given: string): BrakeThreshold {
  if (/^(off|0)$/i.test(given)) return 'off';
  if (/^\d*\.?\d+$/.test(given) && Number(given) > 0 && Number(given) <= 1) return Number(given);
  throw new Error(`expected a share above 0 and at most 1, or off, got ${JSON.stringify(given)}`);
}

export const DETACH_FLAGS = {
  'force-detach-timeout': {
    describe:
      'How long an unwanted volume of any driver stays on a NotReady node that may have it mounted. Unset, it is 6m where a detach cuts the node off, and other volumes wait for a fence',
    more: 'See [force detach](safety.md#force-detach)',
    parse: duration,
  },
  'disable-force-detach-on-timeout': {
    describe: 'Force a detach only under the out-of-service taint',
    more: 'This overrides every StorageClass',
    parse: boolean,
    default: 'false',
  },
  'unhealthy-node-threshold': {
    describe: 'No timeout applies while this share of the nodes, and at least 3, are NotReady; or off',
    more: 'This is [the brake](safety.md#the-brake)',
    parse: share,
    default: String(DEFAULT_BRAKE_THRESHOLD),
  },
} as const satisfies FlagTable;

export const FAILOVER_FLAGS = {
  'enable-failover': {
    describe: `Move pods off dead nodes, where their storage classes set ${FAILOVER_AFTER}`,
    more: 'See [unattended failover](safety.md#unattended-failover)',
    parse: boolean,
    default: 'false',
  },
} as const satisfies FlagTable;

/** attach-detach, failover and `explain` must all decide by the same settings. */
export function detachSettings(args: Arguments): Required<DetachOptions> {
  const flags = readFlags({ ...DETACH_FLAGS, ...FAILOVER_FLAGS }, args);
  return {
    forceDetachAfterMs: flags['disable-force-detach-on-timeout']
      ? 'disabled'
      : (flags['force-detach-timeout'] ?? 'by-driver'),
    failsOver: flags['enable-failover'],
    brakeThreshold: flags['unhealthy-node-threshold'],
  };
}
