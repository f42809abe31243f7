import { severityOf } from '../../pkg/findings/finding.ts';
import { printable } from '../../pkg/model/error-text.ts';
import { formatBytes } from '../../pkg/model/usage.ts';
import { columnsOf, NOTHING } from './list-columns.ts';
import { totalsOf, type Total, type Totals } from './list-totals.ts';
import type { Listing, Row } from './list.ts';
import { quote, wrap } from './report.ts';
import { cell, fit, paint, shortened, tableLines, type Cell, type Column, type Style } from './table.ts';

export interface Screen {
  readonly coloured: boolean;
  /** Infinity where nothing may be cut. */
  readonly width: number;
  readonly wide: boolean;
  readonly headers: boolean;
  /** The rows of one namespace follow each other. */
  readonly isGrouped: boolean;
  /** Flags that a command needs, to reach the cluster that was listed. */
  readonly kubectlFlags: readonly string[];
}

/** Names that are cut shorter than this are hard to tell apart, so the narrow layout is used first. */
const READABLE_WIDTH = 16;
/** Rather than cut text shorter than this, the narrow layout drops a column. */
const LEAST_WIDTH = 10;

const present = <T>(...items: (T | false)[]): T[] => items.filter((item): item is T => item !== false);

const line = (screen: Screen, text: string, style?: Style): string =>
  paint(shortened(cell(text, style), screen.width), screen.coloured);

/** A line for each row, or undefined if that does not fit. */
function fullLayout(listing: Listing, screen: Screen): string[] | undefined {
  const { rows, namespace } = listing;
  const of = columnsOf(listing);
  const room = screen.wide ? Infinity : screen.width;
  const columns = present(
    namespace === undefined && of.namespace(),
    ...[of.name(), of.status(), of.workload(), of.class(), of.size(), of.used()],
    // With no headings the output is for a script, which needs a field in every column.
    screen.headers && rows.some(({ usage }) => usage) && of.bar(10),
    ...[of.node(room === Infinity), of.idle(), of.finding()],
    ...(screen.wide ? [of.free(), of.inodes(), of.modes(), of.reclaim(), of.volume()] : []),
    rows.some(({ keptUntil }) => keptUntil !== undefined) && of.keptUntil(),
  );
  const { widths, fits } = fit(columns, room, READABLE_WIDTH);
  return fits ? tableLines(columns, widths, screen.coloured).slice(screen.headers ? 0 : 1) : undefined;
}

function findingLine({ finding, object }: Row, indent: string, screen: Screen): string[] {
  if (!finding) return [];
  const { kind, name } = finding.object;
  const where = kind === object.kind || kind === 'volumeattachment' ? '' : ` on ${kind}/${name}`;
  return [line(screen, `${indent}└ ${finding.reason}${where}`, severityOf(finding))];
}

/** Namespaces become headings, and a finding goes below its row. */
function narrowLayout(listing: Listing, screen: Screen): string[] {
  const { rows } = listing;
  const of = columnsOf(listing);
  const hasHeadings = listing.namespace === undefined && screen.isGrouped;
  const indent = hasHeadings ? ' ' : '';
  const isQualified = listing.namespace === undefined && !hasHeadings;
  const name = of.name(({ namespace, claim }) => (isQualified && claim ? `${namespace}/` : indent));
  const [workload, storageClass, size, used, whereabouts] = [
    of.workload(),
    of.class(),
    of.size(),
    of.used(),
    of.whereabouts(),
  ];
  const usage = rows.some((row) => row.usage) ? [used, of.bar(5)] : [];
  const fitting = [
    [name, workload, storageClass, size, ...usage, whereabouts],
    [name, workload, size, ...usage, whereabouts],
    [name, size, ...usage, whereabouts],
  ].find((each) => fit(each, screen.width, LEAST_WIDTH).fits);
  const columns = fitting ?? [name, size, used];
  const [head = '', ...lines] = tableLines(columns, fit(columns, screen.width, 1).widths, screen.coloured);
  return [
    ...(screen.headers ? [head] : []),
    ...rows.flatMap((row, index) => [
      ...(hasHeadings && row.namespace !== rows[index - 1]?.namespace
        ? [line(screen, row.namespace || '(no namespace)', 'bold')]
        : []),
      lines[index] ?? '',
      ...findingLine(row, indent, screen),
    ]),
  ];
}

/** Tables of totals, one below the other with their columns aligned. */
function totalsLines({ all, byNamespace, byClass }: Totals, listing: Listing, screen: Screen): string[] {
  if (all.volumes === 0) return [];
  const named = (totals: Totals['byClass']) =>
    totals.map(([name, total]) => ({ title: cell(name || '(none)'), total }));
  const entries: { title: Cell; total?: Total }[] = [
    ...(listing.namespace === undefined ? [{ title: cell('BY NAMESPACE', 'bold') }, ...named(byNamespace)] : []),
    { title: cell('BY CLASS', 'bold') },
    ...named(byClass),
    { title: cell('Total', 'bold'), total: all },
  ];
  const column = (heading: string, of: (total: Total) => Cell): Column => ({
    cells: entries.map(({ total }) => (total ? of(total) : cell(heading, 'bold'))),
    alignsRight: true,
  });
  const bytes = (amount: number | undefined, style?: Style): Cell =>
    amount ? cell(formatBytes(amount), style) : NOTHING;
  const columns = present(
    { cells: entries.map(({ title }) => title), share: 1 },
    column('VOLUMES', ({ volumes }) => cell(String(volumes))),
    column('SIZE', ({ sizeBytes }) => bytes(sizeBytes)),
    all.measured > 0 && column('USED', ({ usedBytes }) => bytes(usedBytes)),
    column('IDLE', ({ idleBytes }) => bytes(idleBytes, 'info')),
    column('RELEASED', ({ releasedBytes }) => bytes(releasedBytes, 'warning')),
    all.keptBytes > 0 && column('KEPT', ({ keptBytes }) => bytes(keptBytes, 'info')),
    all.availableBytes > 0 && column('AVAILABLE', ({ availableBytes }) => bytes(availableBytes, 'info')),
  );
  while (columns.length > 3 && !fit(columns, screen.width, 1).fits) columns.pop();
  const lines = tableLines(columns, fit(columns, screen.width, 1).widths, screen.coloured);
  return lines.flatMap((text, index) => (entries[index]?.total ? [text] : ['', text]));
}

/** The table and its totals, for standard output. */
export function renderList(listing: Listing, screen: Screen): string {
  if (listing.rows.length === 0) return '';
  const table = fullLayout(listing, screen) ?? narrowLayout(listing, screen);
  const totals = screen.headers ? totalsLines(totalsOf(listing.rows), listing, screen) : [];
  return `${[...table, ...totals].join('\n')}\n`;
}

/** How to ask about the worst finding. The command is not wrapped, so that it can be copied. */
function hintLines({ rows }: Listing, { kubectlFlags }: Screen): string[] {
  const troubled = rows.filter(({ finding }) => finding);
  const withSeverity = (wanted: string) => troubled.find(({ finding }) => finding && severityOf(finding) === wanted);
  const { kind, name, namespace } = (withSeverity('critical') ?? withSeverity('blocking') ?? troubled[0])?.object ?? {};
  if (!kind || !name) return [];
  const command = ['kubectl', 'volumes', 'explain', `${kind}/${name}`, ...(namespace ? ['-n', namespace] : [])];
  const count = troubled.length > 1 ? `${troubled.length} rows have findings. For the worst` : 'For the finding';
  return [`${count}, run:`, `  ${[...command, ...kubectlFlags].map(quote).join(' ')}`];
}

/** What goes to standard error, as kubectl's own remarks do, so that a pipe gets only the table. */
export function renderRemarks(listing: Listing, screen: Screen): string {
  const { rows, namespace, notes } = listing;
  const prose = present(
    rows.length === 0 && `No claims or volumes found${namespace ? ` in namespace ${namespace}. -A lists all` : ''}.`,
    rows.some(({ sharesDisk }) => sharesDisk) && '* Of the whole disk that the volume is a folder of.',
    ...notes,
  );
  const lines = [
    ...prose.flatMap((text) => (screen.width === Infinity ? printable(text) : wrap(printable(text), screen.width))),
    ...(screen.headers ? hintLines(listing, screen).map(printable) : []),
  ];
  return lines.length ? `${rows.length ? '\n' : ''}${lines.join('\n')}\n` : '';
}
