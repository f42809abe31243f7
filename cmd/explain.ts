import { TARGET_KINDS, type Target, type TargetKind } from '../controllers/diagnosis/target.ts';
import { namespaceName, readFlags, UsageError, type FlagTable } from '../pkg/flags/flags.ts';
import type { Command } from './command.ts';
import { INSPECTION_FLAGS, OUTPUT_FLAGS, printReport } from './inspection.ts';

const FORMS = `KIND/NAME, where KIND is one of ${Object.keys(TARGET_KINDS).join(', ')}`;

const FLAGS = {
  namespace: { describe: "The namespace of the target; else the context's", parse: namespaceName, alias: 'n' },
  ...OUTPUT_FLAGS,
} as const satisfies FlagTable;

function kindOf(spelling: string): TargetKind {
  // kubectl also takes a version and a group, as in `pods.v1.` and `deployments.apps`.
  const word = spelling.toLowerCase().replace(/(\.v1)?(\.(apps|batch)?)?$/, '');
  const found = (Object.keys(TARGET_KINDS) as TargetKind[]).find((kind) => {
    const { resource, short } = TARGET_KINDS[kind];
    return [resource.kind.toLowerCase(), resource.plural, ...short].includes(word);
  });
  if (!found) throw new UsageError(`cannot explain a ${JSON.stringify(spelling)}; give ${FORMS}`);
  return found;
}

/** Reads `KIND/NAME` or `KIND NAME`. */
export function parseTarget(first: string | undefined, second: string | undefined): Omit<Target, 'namespace'> {
  if (!first) throw new UsageError(`name what to explain: ${FORMS}`);
  const [spelling = '', ...names] = [...first.split('/'), ...(second === undefined ? [] : [second])];
  const kind = kindOf(spelling);
  const [name] = names;
  if (!name || names.length > 1 || name.includes('/'))
    throw new UsageError(`name exactly one object, as ${kind}/NAME or ${kind} NAME`);
  return { kind, name };
}

export const explain: Command = {
  usage: 'explain [kind] [name]',
  describe: `Say why a workload or its storage waits: ${FORMS}`,
  flags: { Explain: FLAGS, ...INSPECTION_FLAGS },
  failureCode: 2,
  async run(args) {
    const flags = readFlags(FLAGS, args);
    const named = parseTarget(args.kind as string | undefined, args.name as string | undefined);
    const { explainTarget } = await import('../controllers/diagnosis/explain.ts');
    return printReport(args, ({ client, namespace: ofContext = 'default' }, given) => {
      const namespace = TARGET_KINDS[named.kind].namespaced ? (flags.namespace ?? ofContext) : '';
      return explainTarget(client, { ...named, namespace }, given);
    });
  },
};
