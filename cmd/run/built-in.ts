import { attachDetach } from '../../controllers/attach-detach/controller.ts';
import { ephemeralVolume } from '../../controllers/ephemeral-volume/controller.ts';
import { expandHandOff } from '../../controllers/expand/hand-off.ts';
import { pvcProtection, pvProtection, vacProtection } from '../../controllers/protection/controller.ts';
import { pvBinder } from '../../controllers/pv-binder/controller.ts';
import { boolean, duration, readFlags, wholeNumber, type Arguments, type FlagTable } from '../flags.ts';
import { readRecyclerTemplate } from './recycler-template.ts';
import { attachDetachFields, binderFields, withWriterWatch } from './two-writers.ts';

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
} as const satisfies FlagTable;

const BINDER_FLAGS = {
  'enable-dynamic-provisioning': {
    describe: "Hand claims that match no volume to their class's provisioner",
    parse: boolean,
    default: 'true',
  },
  'pv-recycler-pod-template-filepath-nfs': {
    describe: 'A pod manifest for scrubbing NFS volumes',
    parse: readRecyclerTemplate,
  },
  'pv-recycler-pod-template-filepath-hostpath': {
    describe: 'A pod manifest for scrubbing hostPath volumes',
    parse: readRecyclerTemplate,
  },
  'pv-recycler-minimum-timeout-nfs': {
    describe: 'The least seconds that an NFS scrub may take',
    parse: wholeNumber(1),
    default: '300',
  },
  'pv-recycler-increment-timeout-nfs': {
    describe: 'Seconds allowed for each Gi of an NFS volume',
    parse: wholeNumber(0),
    default: '30',
  },
  'pv-recycler-minimum-timeout-hostpath': {
    describe: 'The least seconds that a hostPath scrub may take',
    parse: wholeNumber(1),
    default: '60',
  },
  'pv-recycler-timeout-increment-hostpath': {
    describe: 'Seconds allowed for each Gi of a hostPath volume',
    parse: wholeNumber(0),
    default: '30',
  },
} as const satisfies FlagTable;

export const BUILT_IN_FLAGS = { 'attach-detach': FAILOVER_FLAGS, 'pv-binder': BINDER_FLAGS };

/** The default force-detach timeout in milliseconds, or `disabled`. */
export function forceDetachFrom(args: Arguments): number | 'disabled' {
  const flags = readFlags(FAILOVER_FLAGS, args);
  return flags['disable-force-detach-on-timeout'] ? 'disabled' : flags['force-detach-timeout'];
}

/** The controllers that kube-controller-manager also has. They need nothing but the API server. */
export function builtInControllers(args: Arguments) {
  const flags = readFlags(BINDER_FLAGS, args);
  return {
    'attach-detach': withWriterWatch(attachDetach({ forceDetachAfterMs: forceDetachFrom(args) }), attachDetachFields),
    'pv-binder': withWriterWatch(
      pvBinder({
        dynamicProvisioning: flags['enable-dynamic-provisioning'],
        recyclers: {
          nfs: {
            template: flags['pv-recycler-pod-template-filepath-nfs'],
            minimumSeconds: flags['pv-recycler-minimum-timeout-nfs'],
            secondsPerGi: flags['pv-recycler-increment-timeout-nfs'],
          },
          hostPath: {
            template: flags['pv-recycler-pod-template-filepath-hostpath'],
            minimumSeconds: flags['pv-recycler-minimum-timeout-hostpath'],
            secondsPerGi: flags['pv-recycler-timeout-increment-hostpath'],
          },
        },
      }),
      binderFields,
    ),
    // Its one write is an annotation of a claim, which tenants can forge, and which does no harm if made twice.
    expand: withWriterWatch(expandHandOff, () => undefined),
    'pvc-protection': pvcProtection,
    'pv-protection': pvProtection,
    'vac-protection': vacProtection,
    'ephemeral-volume': ephemeralVolume,
  };
}
