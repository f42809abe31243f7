import { CONNECTION_FLAGS } from '../connect.ts';
import { namespaceName, oneOf, type Command, type FlagTable } from '../flags.ts';
import { FAILOVER_FLAGS } from '../run/built-in.ts';

export const OUTPUT_FLAGS = {
  output: { describe: 'text or json', parse: oneOf(['text', 'json']), default: 'text', alias: 'o' },
} as const satisfies FlagTable;

export const EXPLAIN_FLAGS = {
  namespace: { describe: "The namespace of the pod or claim; else the context's", parse: namespaceName, alias: 'n' },
  ...OUTPUT_FLAGS,
} as const satisfies FlagTable;

/** What the commands that read the controllers' decisions need to know besides. */
export const INSPECTION_FLAGS = { Connection: CONNECTION_FLAGS, 'As set on the controller': FAILOVER_FLAGS };

export const explain: Command = {
  usage: 'explain [kind] [name]',
  describe: 'Say why a pod, claim, volume or node waits: pod/NAME, pvc/NAME, pv/NAME or node/NAME',
  flags: { Explain: EXPLAIN_FLAGS, ...INSPECTION_FLAGS },
  failureCode: 2,
  run: async (args) => (await import('./explain.ts')).explainTarget(args),
};
