// The parts of the chart and the docs that follow from the registry. Each is replaced whole, merge conflicts included.
import { dump } from 'js-yaml';
import type { ApiRow, Registration } from '../controllers/registration.ts';
import { API_ROWS, REGISTRY } from '../controllers/registry.ts';

const NOTICE = 'Written by `npm run generate` from controllers/*/registration.ts.';
const DEPLOYED = API_ROWS.filter(({ companion }) => !companion);

/** Replaces what lies between the first `start` and the next `end`. */
function between(text: string, start: string, end: string, content: string): string {
  const from = text.indexOf(start) + start.length;
  const to = text.indexOf(end, from);
  if (from < start.length || to < 0) throw new Error(`cannot find ${JSON.stringify([start, end])}`);
  return text.slice(0, from) + content + text.slice(to);
}

const mapValues = <T, U>(table: Readonly<Record<string, T>> = {}, change: (value: T) => U): Record<string, U> =>
  Object.fromEntries(Object.entries(table).map(([key, value]) => [key, change(value)]));

function chartData(row: ApiRow) {
  const { twin, companion, rights, roles, values } = row;
  const args = values && mapValues(values, ({ flag, except, asFile }) => ({ flag, except, asFile }));
  return { twin: twin?.[0], companion, portOffset: companion ? undefined : DEPLOYED.indexOf(row), rights, roles, args };
}

const byName = Object.fromEntries(API_ROWS.map((row) => [row.name, chartData(row)]));
export const CHART_CONTROLLERS = `# ${NOTICE}\n${dump(byName, { flowLevel: 3, skipInvalid: true, noRefs: true })}`;

const comment = (indent: string, text: string): string[] =>
  (text.match(/\S.{0,112}(?=\s|$)/g) ?? []).map((line) => `${indent}# ${line}`);

export function withValues(text: string): string {
  const lines = DEPLOYED.flatMap(({ name, summary, twin, byDefault = false, values = {} }) => [
    ...comment('  ', `${summary}.${twin && !byDefault ? " Enable it only if kube-controller-manager's is off." : ''}`),
    `  ${name}:`,
    `    enabled: ${twin ? String(byDefault) : 'auto'}`,
    ...Object.entries(values).flatMap(([key, value]) => [
      ...comment('    ', value.describe),
      `    ${key}: ${JSON.stringify(value.default)}`,
    ]),
  ]);
  return between(text, '\ncontrollers:\n', '\n\n', [`  # ${NOTICE}`, ...lines].join('\n'));
}

export function withSchema(text: string): string {
  const fill = (content: string): string => between(text, '\n    "controllers": {\n', '\n    },\n', content);
  const { controller } = (JSON.parse(fill('')) as { definitions: { controller: { properties: object } } }).definitions;
  // JSON Schema cannot add properties to an object that forbids others, so the shared ones are repeated.
  const schemaOf = ({ values }: ApiRow): object =>
    values
      ? { ...controller, properties: { ...controller.properties, ...mapValues(values, ({ schema }) => schema) } }
      : { $ref: '#/definitions/controller' };
  const required = DEPLOYED.filter(({ byDefault }) => byDefault).map(({ name }) => name);
  return fill(`      "$comment": "${NOTICE}",
      "type": "object",
      "additionalProperties": false,
      "required": ${JSON.stringify(required)},
      "properties": {
${DEPLOYED.map((row) => `        "${row.name}": ${JSON.stringify(schemaOf(row))}`).join(',\n')}
      }`);
}

const code = (text: string | undefined): string => (text ? `\`${text}\`` : '');
const table = (head: string[], rows: string[][]): string =>
  [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');

function whenItRuns(row: Registration): string {
  if (row.needs !== 'api') return 'If named, with `--csi-address`';
  if (row.companion) return `Beside \`${row.companion.host}\`, with \`--${row.companion.flag}\``;
  return row.byDefault ? 'By default' : 'If named';
}

export function withFlagDocs(text: string): string {
  const overview = table(
    ['Name', 'Does', 'Runs', "kube-controller-manager's name, also accepted"],
    REGISTRY.map((row) => [
      code(row.name),
      row.summary,
      whenItRuns(row),
      code(row.needs === 'api' ? row.twin?.[0] : ''),
    ]),
  );
  const sections = REGISTRY.flatMap(({ name, flags }) => {
    const rows = Object.entries(flags ?? {})
      .filter(([, { hidden }]) => !hidden)
      .map(([key, flag]) => [code(`--${key}`), code(flag.default), [flag.describe, flag.more ?? []].flat().join('. ')]);
    return rows.length ? [`### ${name}`, table(['Flag', 'Default', 'Meaning'], rows)] : [];
  });
  return between(text, `<!-- ${NOTICE} -->`, '<!-- End. -->', ['', overview, ...sections, ''].join('\n\n'));
}
