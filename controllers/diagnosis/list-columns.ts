import { severityOf } from '../../pkg/findings/finding.ts';
import { formatTime } from '../../pkg/model/meta.ts';
import { toBytes } from '../../pkg/model/quantity.ts';
import { formatBytes, percentOfBytesUsed, percentOfInodesUsed } from '../../pkg/model/usage.ts';
import type { State } from './inventory.ts';
import type { Listing, Row } from './list.ts';
import { cell, type Cell, type Column, type Style } from './table.ts';

export const NOTHING = cell('-', 'dim');
const UNKNOWN = cell('?', 'dim');
const plain = (text: string | undefined): Cell => (text ? cell(text) : NOTHING);

const STATE_STYLES: Partial<Record<State, Style>> = {
  ...{ Idle: 'info', Available: 'info', Kept: 'info' },
  ...{ Pending: 'warning', Released: 'warning', Failed: 'blocking', Lost: 'critical' },
};
const SHORT_MODES: Readonly<Record<string, string>> = {
  ...{ ReadWriteOnce: 'RWO', ReadOnlyMany: 'ROX' },
  ...{ ReadWriteMany: 'RWX', ReadWriteOncePod: 'RWOP' },
};
const AGE_UNITS = Object.entries({ y: 365 * 86_400_000, d: 86_400_000, h: 3_600_000, m: 60_000 });

/** In one unit, the largest of which there are at least two. */
function shortAge(ms: number): string {
  const [unit, size] = AGE_UNITS.find((each) => ms >= 2 * each[1]) ?? ['s', 1000];
  return `${Math.max(0, Math.floor(ms / size))}${unit}`;
}

function firstOf(names: readonly string[]): Cell {
  return plain(names.length > 1 ? `${names[0] ?? ''},+${names.length - 1}` : names[0]);
}

/** The middle of `ip-10-0-1-23.eu-west-1.compute.internal` is what tells it from other nodes, so its domain goes first. */
const withoutDomain = (node: string): string => (/^[\d.]+$/.test(node) ? node : (node.split('.')[0] ?? node));

const nameOf = ({ claim, object }: Row): string => (claim ? object.name : `pv/${object.name}`);

const isTerminating = ({ claim, volume }: Row): boolean => (claim ?? volume)?.deletedAt !== undefined;
const status = (row: Row): Cell =>
  isTerminating(row) ? cell('Terminating', 'warning') : cell(row.state, STATE_STYLES[row.state]);

/** A volume has no workload, and its name tells nothing, so the claim that it had or is reserved for stands here. */
function workload({ claim, volume, workloads }: Row): Cell {
  return !claim && volume?.claimRef ? cell(`(${volume.claimRef.name})`, 'dim') : firstOf(workloads);
}

function size({ claim, sizeBytes, state }: Row): Cell {
  const asked = claim ? Number(toBytes(claim.request)) : 0;
  if (asked > sizeBytes) return cell(`${formatBytes(sizeBytes)}→${formatBytes(asked)}`, 'warning');
  return cell(formatBytes(sizeBytes), state === 'Pending' ? 'dim' : undefined);
}

function fullnessStyle(percent: number): Style {
  if (percent >= 90) return 'blocking';
  return percent >= 80 ? 'warning' : 'good';
}

/** Rounded up, as `df` does. */
const percentCell = (percent: number | undefined, mark = ''): Cell =>
  percent === undefined ? NOTHING : cell(`${mark}${Math.ceil(percent)}%`, fullnessStyle(percent));

function bar({ usage }: Row, width: number): Cell {
  if (!usage) return cell('');
  const percent = percentOfBytesUsed(usage);
  const filled = Math.round((percent * width) / 100);
  return { text: '█'.repeat(filled) + '░'.repeat(width - filled), width, style: fullnessStyle(percent) };
}

function idle({ state, idleSince }: Row, now: number): Cell {
  if (idleSince !== undefined) return cell(shortAge(now - idleSince));
  return ['InUse', 'Pending', 'Lost'].includes(state) ? NOTHING : UNKNOWN;
}

const keptUntil = ({ keptUntil: until }: Row): Cell =>
  until === Infinity ? cell('forever') : plain(until === undefined ? undefined : formatTime(until));

/** Node, status and idle time in one, since a row rarely has more than one of them to tell. */
function whereabouts(row: Row, now: number): Cell {
  const { state, nodes, idleSince, keptUntil: until } = row;
  const { text, style } = status(row);
  if (isTerminating(row)) return status(row);
  if (state === 'InUse' && nodes.length) return firstOf(nodes.map(withoutDomain));
  if (until !== undefined)
    return cell(until === Infinity ? 'Kept forever' : `Kept ${shortAge(until - now)} more`, style);
  return cell(idleSince === undefined ? text : `${text} ${shortAge(now - idleSince)}`, style);
}

/** The columns that a layout may choose from. Each is made only if it is chosen. */
export function columnsOf({ rows, now }: Listing) {
  const column =
    (heading: string, of: (row: Row) => Cell, options: Omit<Column, 'cells'> = {}) =>
    (): Column => ({ cells: [cell(heading, 'bold'), ...rows.map(of)], ...options });
  const [text, figure] = [{ share: 1 }, { alignsRight: true }];
  return {
    namespace: column('NAMESPACE', (row) => plain(row.namespace), text),
    name: (prefix: (row: Row) => string = () => '') =>
      column('NAME', (row) => cell(prefix(row) + nameOf(row)), { share: 1.6 })(),
    status: column('STATUS', status),
    workload: column('WORKLOAD', workload, text),
    class: column('CLASS', (row) => plain(row.className), text),
    size: column('SIZE', size, figure),
    used: column(
      'USED',
      (row) => percentCell(row.usage && percentOfBytesUsed(row.usage), row.sharesDisk ? '*' : ''),
      figure,
    ),
    bar: (width: number) => column('', (row) => bar(row, width))(),
    node: (isWhole: boolean) =>
      column('NODE', ({ nodes }) => firstOf(isWhole ? nodes : nodes.map(withoutDomain)), text)(),
    idle: column('IDLE', (row) => idle(row, now), figure),
    whereabouts: column('NODE/STATUS', (row) => whereabouts(row, now), text),
    keptUntil: column('KEPT-UNTIL', keptUntil),
    finding: column('FINDING', ({ finding }) => (finding ? cell(finding.reason, severityOf(finding)) : NOTHING)),
    free: column('FREE', ({ usage }) => plain(usage && formatBytes(usage.availableBytes)), figure),
    inodes: column('INODES', ({ usage }) => percentCell(usage && percentOfInodesUsed(usage)), figure),
    modes: column('MODES', ({ claim, volume }) =>
      plain((claim ?? volume)?.accessModes.map((mode) => SHORT_MODES[mode] ?? mode).join()),
    ),
    reclaim: column('RECLAIM', ({ volume }) => plain(volume?.reclaimPolicy)),
    volume: column('VOLUME', ({ claim, volume }) => plain(claim?.volumeName ?? volume?.name)),
  };
}
