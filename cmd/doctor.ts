import { isSafeToInstall } from '../pkg/kcm/preflight.ts';
import { printable } from '../pkg/model/error-text.ts';
import { CONNECTION_FLAGS } from './connect.ts';
import { boolean, namespaceName, positiveDuration, readFlags, type FlagTable } from '../pkg/flags/flags.ts';
import type { Command } from './command.ts';
import { INSPECTION_FLAGS, OUTPUT_FLAGS, printReport, withConnection } from './inspection.ts';
import { DEFAULT_CONTROLLERS, selectControllers } from './run/selection.ts';
import { stopSignal } from './signals.ts';

const DOCTOR_FLAGS = {
  namespace: { describe: 'Audit only this namespace', parse: namespaceName, alias: 'n' },
  ...OUTPUT_FLAGS,
} as const satisfies FlagTable;

export const doctor: Command = {
  usage: 'doctor',
  describe: 'Audit the volumes of the cluster or of one namespace; change nothing',
  flags: { Doctor: DOCTOR_FLAGS, ...INSPECTION_FLAGS },
  failureCode: 2,
  async run(args) {
    const { namespace } = readFlags(DOCTOR_FLAGS, args);
    const { auditCluster, auditNamespace } = await import('../controllers/diagnosis/doctor.ts');
    return printReport(args, ({ client }, given) =>
      namespace ? auditNamespace(client, namespace, given) : auditCluster(client, given),
    );
  },
};

const PREFLIGHT_FLAGS = {
  controllers: {
    describe: 'The controllers that are about to run',
    parse: selectControllers,
    default: DEFAULT_CONTROLLERS.join(),
  },
  'probe-namespace': {
    describe: 'Where to make, for a moment, a claim that only a binder would answer; without it nothing is written',
    parse: namespaceName,
  },
  'probe-timeout': { describe: 'How long to wait for an answer to that claim', parse: positiveDuration, default: '5s' },
  takeover: {
    describe: 'Allow the built-in controllers to be on, and exit 1 where a takeover could not be left safely',
    parse: boolean,
    default: 'false',
  },
  'leader-elect-resource-namespace': {
    describe: "Where the controllers' Leases will be; a live one elsewhere is another installation's",
    parse: namespaceName,
  },
} as const satisfies FlagTable;

export const preflight: Command = {
  usage: 'preflight',
  describe: "Exit 1 if kube-controller-manager's own volume controllers are seen to be on",
  flags: { Preflight: PREFLIGHT_FLAGS, Connection: CONNECTION_FLAGS },
  failureCode: 2,
  async run(args) {
    const flags = readFlags(PREFLIGHT_FLAGS, args);
    const options = {
      names: flags.controllers,
      takeover: flags.takeover,
      leaseNamespace: flags['leader-elect-resource-namespace'],
      probeNamespace: flags['probe-namespace'],
      probeTimeoutMs: flags['probe-timeout'],
      stopSignal,
      say: (line: string) => void process.stdout.write(`${printable(line)}\n`),
    };
    return (await withConnection(args, ({ client }) => isSafeToInstall(client, options))) ? 0 : 1;
  },
};
