import {
  boolean,
  duration,
  readFlags,
  text,
  wholeNumber,
  type Arguments,
  type FlagTable,
} from '../../pkg/flags/flags.ts';

const noEffect = <T>(why: string, parse: (given: string) => T) => ({
  describe: `No effect: ${why}`,
  parse,
  hidden: true,
});

/** For a flag of which only one value is supported. */
function only(allowed: string | boolean, why: string): (given: string) => void {
  return (given) => {
    if ((typeof allowed === 'boolean' ? boolean(given) : given) !== allowed) throw new Error(why);
  };
}

const refused = (why: string) =>
  noEffect(why, () => {
    throw new Error(`not supported, because ${why}`);
  });

const LISTENER = 'the only listener is --metrics-bind-address; --metrics-tls-cert-file secures it';
const CLOUD = 'in-tree cloud volumes go through their CSI drivers';

/**
 * kube-controller-manager's flags that mean nothing here, accepted so that its command line can be reused.
 * Those that the CSI sidecars have too, such as `-v`, are in sidecar-flags.ts.
 */
export const UPSTREAM_FLAGS = {
  'attach-detach-reconcile-sync-period': noEffect('attachments are checked whenever they change', duration),
  'disable-attach-detach-reconcile-sync': noEffect('attachments are checked whenever they change', boolean),
  'pvclaimbinder-sync-period': noEffect('claims and volumes are checked whenever they change', duration),
  'concurrent-ephemeralvolume-syncs': noEffect('every controller works on many objects at once', wholeNumber(1)),
  'flex-volume-plugin-dir': noEffect('flexVolume is not supported', text),
  'external-cloud-volume-plugin': noEffect(CLOUD, text),
  'volume-host-cidr-denylist': noEffect('no controller contacts a storage host', text),
  'volume-host-allow-local-loopback': noEffect('no controller contacts a storage host', boolean),
  'enable-hostpath-provisioner': noEffect(
    'the hostPath provisioner is always off',
    only(false, 'not supported, because the binder never creates or deletes files on its own host; use a CSI driver'),
  ),
  'leader-elect-resource-lock': noEffect('the lock is always a Lease', only('leases', 'only leases is supported')),
  'leader-elect-resource-name': refused('each controller has its own Lease, volume-controllers-<controller>'),
  'use-service-account-credentials': noEffect('all controllers use the one identity of the process', boolean),
  'kube-api-content-type': noEffect('requests are JSON', text),
  'min-resync-period': noEffect('objects are checked whenever they change', duration),
  'controller-start-interval': noEffect('controllers start together', duration),
  'cloud-provider': noEffect(CLOUD, text),
  'cloud-config': noEffect(CLOUD, text),
  'cluster-name': noEffect(CLOUD, text),
  'bind-address': noEffect(LISTENER, text),
  'secure-port': noEffect(LISTENER, wholeNumber(0)),
  'authentication-kubeconfig': noEffect(LISTENER, text),
  'authorization-kubeconfig': noEffect(LISTENER, text),
  profiling: noEffect('there is no profiling endpoint', boolean),
  'contention-profiling': noEffect('there is no profiling endpoint', boolean),
} as const satisfies FlagTable;

/** Refuses the values that cannot be honoured, and returns the flags that were given and change nothing. */
export function checkUpstreamFlags(args: Arguments): { flag: string; why: string }[] {
  readFlags(UPSTREAM_FLAGS, args);
  return Object.entries(UPSTREAM_FLAGS)
    .filter(([name]) => args[name] !== undefined)
    .map(([name, { describe }]) => ({ flag: `--${name}`, why: describe.replace('No effect: ', '') }));
}
