import { CONNECTION_FLAGS } from '../connect.ts';
import { INSPECTION_FLAGS, OUTPUT_FLAGS } from '../explain/command.ts';
import { namespaceName, positiveDuration, type Command, type FlagTable } from '../flags.ts';
import { DEFAULT_CONTROLLERS, selectControllers } from '../run/selection.ts';

export const doctor: Command = {
  usage: 'doctor',
  describe: "Audit the whole cluster's volumes; change nothing",
  flags: { Doctor: OUTPUT_FLAGS, ...INSPECTION_FLAGS },
  failureCode: 2,
  run: async (args) => (await import('./doctor.ts')).auditCluster(args),
};

export const PREFLIGHT_FLAGS = {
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
} as const satisfies FlagTable;

export const preflight: Command = {
  usage: 'preflight',
  describe: "Exit 1 if kube-controller-manager's own volume controllers are seen to be on",
  flags: { Preflight: PREFLIGHT_FLAGS, Connection: CONNECTION_FLAGS },
  failureCode: 2,
  run: async (args) => (await import('./preflight.ts')).checkBeforeInstall(args),
};
