import { boolean, duration, readFlags, text, wholeNumber, type Arguments, type FlagTable } from '../flags.ts';

const noEffect = <T>(why: string, parse: (given: string) => T) => ({
  describe: `No effect: ${why}`,
  parse,
  hidden: true,
});

/** For a switch of which only one position can be honoured. */
function only(allowed: string | boolean, why: string): (given: string) => void {
  return (given) => {
    if ((typeof allowed === 'boolean' ? boolean(given) : given) !== allowed) throw new Error(why);
  };
}

/** kube-controller-manager's volume flags that mean nothing here. They are accepted so that its command line can be reused. */
export const UPSTREAM_FLAGS = {
  'attach-detach-reconcile-sync-period': noEffect('attachments are checked whenever they change', duration),
  'disable-attach-detach-reconcile-sync': noEffect('attachments are checked whenever they change', boolean),
  'pvclaimbinder-sync-period': noEffect('claims and volumes are checked whenever they change', duration),
  'concurrent-ephemeralvolume-syncs': noEffect('every controller works on many objects at once', wholeNumber(1)),
  'flex-volume-plugin-dir': noEffect('flexVolume is not supported', text),
  'external-cloud-volume-plugin': noEffect('in-tree cloud volumes go through their CSI drivers', text),
  'volume-host-cidr-denylist': noEffect('no controller contacts a storage host', text),
  'volume-host-allow-local-loopback': noEffect('no controller contacts a storage host', boolean),
  'enable-hostpath-provisioner': noEffect(
    'the hostPath provisioner is always off',
    only(false, 'not supported, because the binder never creates or deletes files on its own host; use a CSI driver'),
  ),
  'leader-elect-resource-lock': noEffect('the lock is always a Lease', only('leases', 'only leases is supported')),
  'leader-elect-resource-name': noEffect('each controller has its own Lease', () => {
    throw new Error('not supported, because each controller has its own Lease, volume-controllers-<controller>');
  }),
} as const satisfies FlagTable;

/** Refuses the values that cannot be honoured, and returns the flags that were given and change nothing. */
export function checkUpstreamFlags(args: Arguments): { flag: string; why: string }[] {
  readFlags(UPSTREAM_FLAGS, args);
  return Object.entries(UPSTREAM_FLAGS)
    .filter(([name]) => args[name] !== undefined)
    .map(([name, { describe }]) => ({ flag: `--${name}`, why: describe.replace('No effect: ', '') }));
}
