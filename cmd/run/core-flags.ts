import type { Settings } from '../../controllers/registry.ts';
import { DEFAULT_BRAKE_THRESHOLD, type BrakeThreshold } from '../../pkg/model/brake.ts';
import { FAILOVER_AFTER } from '../../pkg/model/names.ts';
import { boolean, duration, readFlags, wholeNumber, type Arguments, type FlagTable } from '../flags.ts';
import { readRecyclerTemplate } from './recycler-template.ts';

function share(given: string): BrakeThreshold {
  if (/^(off|0)$/i.test(given)) return 'off';
  if (/^\d*\.?\d+$/.test(given) && Number(given) > 0 && Number(given) <= 1) return Number(given);
  throw new Error(`expected a share above 0 and at most 1, or off, got ${JSON.stringify(given)}`);
}

export const FAILOVER_FLAGS = {
  'force-detach-timeout': {
    describe: 'How long an unwanted volume stays on a NotReady node that still lists it as in use',
    parse: duration,
    default: '6m',
  },
  'disable-force-detach-on-timeout': {
    describe: 'Force a detach only under the out-of-service taint',
    parse: boolean,
    default: 'false',
  },
  'enable-failover': {
    describe: `Move pods off dead nodes, where their storage classes set ${FAILOVER_AFTER}`,
    parse: boolean,
    default: 'false',
  },
  'unhealthy-node-threshold': {
    describe: 'No timeout applies while this share of the nodes, and at least 3, are NotReady; or off',
    parse: share,
    default: String(DEFAULT_BRAKE_THRESHOLD),
  },
} as const satisfies FlagTable;

const BINDER_FLAGS = {
  'enable-dynamic-provisioning': {
    describe: "Hand claims that match no volume to their class's provisioner",
    parse: boolean,
    default: 'true',
  },
  'pv-recycler-pod-template-filepath-nfs': {
    describe: 'A pod manifest for recycling NFS volumes',
    parse: readRecyclerTemplate,
  },
  'pv-recycler-pod-template-filepath-hostpath': {
    describe: 'A pod manifest for recycling hostPath volumes',
    parse: readRecyclerTemplate,
  },
  'pv-recycler-minimum-timeout-nfs': {
    describe: 'The least seconds that an NFS recycler may take',
    parse: wholeNumber(1),
    default: '300',
  },
  'pv-recycler-increment-timeout-nfs': {
    describe: 'Seconds allowed for each Gi of an NFS volume',
    parse: wholeNumber(0),
    default: '30',
  },
  'pv-recycler-minimum-timeout-hostpath': {
    describe: 'The least seconds that a hostPath recycler may take',
    parse: wholeNumber(1),
    default: '60',
  },
  'pv-recycler-timeout-increment-hostpath': {
    describe: 'Seconds allowed for each Gi of a hostPath volume',
    parse: wholeNumber(0),
    default: '30',
  },
} as const satisfies FlagTable;

export const CORE_FLAGS = { 'attach-detach': FAILOVER_FLAGS, 'pv-binder': BINDER_FLAGS };

export function detachSettings(args: Arguments): Required<Settings['attachDetach']> {
  const flags = readFlags(FAILOVER_FLAGS, args);
  return {
    forceDetachAfterMs: flags['disable-force-detach-on-timeout'] ? 'disabled' : flags['force-detach-timeout'],
    failsOver: flags['enable-failover'],
    brakeThreshold: flags['unhealthy-node-threshold'],
  };
}

export function coreSettings(args: Arguments): Pick<Settings, 'attachDetach' | 'binder'> {
  const flags = readFlags(BINDER_FLAGS, args);
  const nfs = {
    template: flags['pv-recycler-pod-template-filepath-nfs'],
    minimumSeconds: flags['pv-recycler-minimum-timeout-nfs'],
    secondsPerGi: flags['pv-recycler-increment-timeout-nfs'],
  };
  const hostPath = {
    template: flags['pv-recycler-pod-template-filepath-hostpath'],
    minimumSeconds: flags['pv-recycler-minimum-timeout-hostpath'],
    secondsPerGi: flags['pv-recycler-timeout-increment-hostpath'],
  };
  return {
    attachDetach: detachSettings(args),
    binder: { dynamicProvisioning: flags['enable-dynamic-provisioning'], recyclers: { nfs, hostPath } },
  };
}
