import { defaultOrder, parseOrder, SORT_COLUMNS } from '../controllers/diagnosis/list-order.ts';
import { boolean, namespaceName, oneOf, readFlags, text, type FlagTable } from '../pkg/flags/flags.ts';
import type { Command } from './command.ts';
import { givenSettings, INSPECTION_FLAGS, isColoured, kubectlFlagsOf, withConnection } from './inspection.ts';

const FLAGS = {
  namespace: { describe: "List this namespace; else the context's", parse: namespaceName, alias: 'n' },
  'all-namespaces': {
    describe: 'List every namespace, and the volumes that belong to none',
    parse: boolean,
    default: 'false',
    alias: 'A',
  },
  selector: { describe: 'Only claims and volumes with these labels, as in kubectl', parse: text, alias: 'l' },
  'sort-by': { describe: `${SORT_COLUMNS.join(', ')}; --sort-by=-size reverses`, parse: parseOrder },
  output: { describe: 'text, wide or json', parse: oneOf(['text', 'wide', 'json']), default: 'text', alias: 'o' },
  headers: { describe: '--no-headers leaves out the headings, bars and totals', parse: boolean, default: 'true' },
  usage: { describe: '--no-usage does not ask the kubelets how full volumes are', parse: boolean, default: 'true' },
} as const satisfies FlagTable;

/** A pipe gets whole names, unless COLUMNS asks for a width, as `watch` does. */
function screenWidth(): number {
  const asked = Number(process.env.COLUMNS);
  return process.stdout.columns || (Number.isInteger(asked) && asked > 0 ? asked : Infinity);
}

export const list: Command = {
  usage: 'list',
  describe: 'Show every claim and unclaimed volume: its workload, size, usage and worst finding',
  flags: { List: FLAGS, ...INSPECTION_FLAGS },
  failureCode: 2,
  async run(args) {
    const flags = readFlags(FLAGS, args);
    const given = givenSettings(args);
    const { listVolumes } = await import('../controllers/diagnosis/list.ts');
    const found = await withConnection(args, ({ client, namespace: ofContext = 'default' }) => {
      const namespace = flags['all-namespaces'] ? undefined : (flags.namespace ?? ofContext);
      return listVolumes(client, given, { namespace, selector: flags.selector, readsUsage: flags.usage });
    });
    const rows = found.rows.toSorted(defaultOrder());
    const listing = { ...found, rows: flags['sort-by'] ? rows.sort(flags['sort-by']) : rows };
    if (flags.output === 'json') {
      const { renderListJson } = await import('../controllers/diagnosis/list-json.ts');
      process.stdout.write(renderListJson(listing));
      return 0;
    }
    const { renderList, renderRemarks } = await import('../controllers/diagnosis/list-text.ts');
    const screen = {
      coloured: isColoured(),
      width: screenWidth(),
      wide: flags.output === 'wide',
      headers: flags.headers,
      isGrouped: !flags['sort-by'],
      kubectlFlags: kubectlFlagsOf(args),
    };
    process.stdout.write(renderList(listing, screen));
    process.stderr.write(renderRemarks(listing, screen));
    return 0;
  },
};
