import { callOptions } from '../../pkg/flags/csi-calls.ts';
import { GATES } from '../../pkg/flags/feature-gates.ts';
import { boolean, duration, positiveDuration, readFlags, text, UsageError } from '../../pkg/flags/flags.ts';
import { wholeNumber, type FlagTable, type Values } from '../../pkg/flags/flags.ts';
import type { Registration } from '../registration.ts';

function namePrefix(given: string): string {
  if (/^[a-z0-9][a-z0-9.-]{0,200}$/.test(given)) return given;
  throw new Error(`expected the start of a volume's name, in lower case, got ${JSON.stringify(given)}`);
}

function uidLength(given: string): number {
  if (/^(-1|[1-9]|[12]\d|3[0-2])$/.test(given)) return Number(given);
  throw new Error(`expected -1, or a length from 1 to 32, got ${JSON.stringify(given)}`);
}

const NO_NODE_DEPLOYMENT = 'not supported; keep external-provisioner for a driver that provisions on each node';

function refused(): never {
  throw new Error(NO_NODE_DEPLOYMENT);
}

const unsupported = { describe: 'Not supported', parse: refused, hidden: true };
const toggle = (describe: string, initial: 'true' | 'false' = 'false') => ({
  describe,
  parse: boolean,
  default: initial,
});

const FLAGS = {
  'worker-threads': {
    describe: 'Claims that are provisioned at once, and as many deletions',
    parse: wholeNumber(1),
    default: '100',
  },
  'default-fstype': { describe: 'The file system of a volume whose class names none', parse: text, default: '' },
  'volume-name-prefix': { describe: "What comes before the claim's UID in a name", parse: namePrefix, default: 'pvc' },
  'volume-name-uuid-length': { describe: 'How much of that UID is used; -1 for all', parse: uidLength, default: '-1' },
  'extra-create-metadata': toggle('Add the names of the claim and the volume to the parameters of CreateVolume'),
  'strict-topology': toggle("With late binding, allow only the selected node's topology"),
  'immediate-topology': toggle("With immediate binding and no allowedTopologies, pass every node's topology", 'true'),
  'controller-publish-readonly': toggle('Make a volume read-only if its one access mode is ReadOnlyMany'),
  'prevent-volume-mode-conversion': toggle(
    'Restore a snapshot in another volume mode only if its content allows it',
    'true',
  ),
  'snapshot-orphan-sweep-interval': {
    describe: 'How often snapshots are listed for finalizers that nothing needs; 0 for never',
    parse: duration,
    default: '5m',
  },
  'enable-capacity': toggle('Publish CSIStorageCapacity objects in $NAMESPACE'),
  'capacity-ownerref-level': {
    describe: 'Their owner: 0 for the pod $POD_NAME, 1 for its controller, 2 for a Deployment, -1 for none',
    parse: (given: string) => (given === '-1' ? -1 : wholeNumber(0)(given)),
    default: '1',
  },
  'capacity-poll-interval': { describe: 'How often the driver is asked again', parse: positiveDuration, default: '1m' },
  'capacity-threads': { describe: 'Capacities that are updated at once', parse: wholeNumber(1), default: '1' },
  'capacity-for-immediate-binding': toggle('Publish them for classes with immediate binding too'),
  'node-deployment': { ...unsupported, parse: (given: string) => boolean(given) && refused() },
  'node-deployment-immediate-binding': unsupported,
  'node-deployment-base-delay': unsupported,
  'node-deployment-max-delay': unsupported,
} as const satisfies FlagTable;

function capacityOptions(flags: Values<typeof FLAGS>) {
  if (!flags['enable-capacity']) return undefined;
  const { NAMESPACE: namespace, POD_NAME: podName = '' } = process.env;
  const ownerLevel = flags['capacity-ownerref-level'];
  if (!namespace) throw new UsageError('--enable-capacity needs the environment variable NAMESPACE');
  if (!podName && ownerLevel >= 0)
    throw new UsageError('--enable-capacity needs the environment variable POD_NAME, or --capacity-ownerref-level=-1');
  return {
    ...{ namespace, podName, ownerLevel },
    pollMs: flags['capacity-poll-interval'],
    workers: flags['capacity-threads'],
    withImmediateBinding: flags['capacity-for-immediate-binding'],
  };
}

export const csiProvisioner: Registration = {
  name: 'csi-provisioner',
  summary: 'Replaces the [external-provisioner sidecar](guides/provisioning.md)',
  needs: 'driver',
  capabilities: { controller: 'CREATE_DELETE_VOLUME' },
  flags: FLAGS,
  explainer: () => import('./explain.ts'),
  async load(args) {
    const flags = readFlags({ ...FLAGS, ...GATES }, args);
    const gates = flags['feature-gates'].set;
    if (gates.CrossNamespaceVolumeDataSource)
      throw new UsageError('--feature-gates: CrossNamespaceVolumeDataSource is not supported');
    const calls = callOptions(args, { timeoutMs: 10_000, maxPauseMs: 300_000 });
    const options = {
      ...calls,
      workers: flags['worker-threads'],
      sweepSnapshotsEveryMs: flags['snapshot-orphan-sweep-interval'],
      capacity: capacityOptions(flags),
      settings: {
        namePrefix: flags['volume-name-prefix'],
        uidLength: flags['volume-name-uuid-length'],
        defaultFsType: flags['default-fstype'],
        extraMetadata: flags['extra-create-metadata'],
        usesTopology: gates.Topology !== false,
        strictTopology: flags['strict-topology'],
        immediateTopology: flags['immediate-topology'],
        usesAttributesClasses: gates.VolumeAttributesClass !== false,
        publishReadOnly: flags['controller-publish-readonly'],
        preventModeConversion: flags['prevent-volume-mode-conversion'],
        infeasibleRetryMs: calls.backoff.maxMs,
      },
    };
    const { csiProvisioner } = await import('./controller.ts');
    return (driver) => csiProvisioner(driver, options);
  },
};
