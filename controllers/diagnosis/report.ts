import { formatAge } from '../../pkg/model/duration.ts';
import { printable } from '../../pkg/model/error-text.ts';
import {
  blocks,
  refId,
  severityOf,
  type Finding,
  type NearVolume,
  type Ref,
  type Step,
} from '../../pkg/findings/finding.ts';
import { formatTime } from '../../pkg/model/meta.ts';
import type { Severity } from '../../pkg/model/reasons.ts';
import type { Link } from './chain.ts';

export interface Report {
  /** Worst first. */
  readonly findings: readonly Finding[];
  readonly chain?: readonly Link[];
  readonly now: number;
  /** Objects in this namespace are printed without it. */
  readonly namespace?: string;
  /** Flags that every remedy needs, to reach the cluster that was inspected. */
  readonly kubectlFlags: readonly string[];
}

export const quote = (word: string): string =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", String.raw`'\''`)}'`;

/** A line for a POSIX shell. The flags go last, because kubectl takes none before the name of a plugin. */
const commandOf = (args: readonly string[], { kubectlFlags }: Report): string =>
  ['kubectl', ...args, ...kubectlFlags].map(quote).join(' ');

/** Every command of the remedy, in order. */
const stepsOf = ({ remedy, saveAs: file, nextSteps = [] }: Finding, report: Report): string[] =>
  [{ args: remedy, saveAs: file }, ...nextSteps].map(({ args, pipeTo, saveAs }: Step) =>
    [commandOf(args, report), pipeTo && `| ${commandOf(pipeTo, report)}`, saveAs && `> ${quote(saveAs)}`]
      .filter(Boolean)
      .join(' '),
  );

export function renderJson(report: Report): string {
  const time = (at: number | undefined): string | undefined => (at === undefined ? undefined : formatTime(at));
  const findings = report.findings.map((finding) => {
    const { reason, object, message, actor, since, deadline, advice, nearest, affected } = finding;
    return {
      reason,
      severity: severityOf(finding),
      object: object.kind === 'cluster' ? undefined : object,
      message,
      actor,
      since: time(since),
      deadline: time(deadline),
      advice,
      remedy: stepsOf(finding, report)[0],
      steps: stepsOf(finding, report),
      nearest,
      affected,
    };
  });
  // JSON escapes only some of the characters that a terminal acts on.
  const json = JSON.stringify({ findings, chain: report.chain }, undefined, 2);
  return `${json.split('\n').map(printable).join('\n')}\n`;
}

export const COLOURS = { critical: '1;31', blocking: '31', warning: '33', info: '36', good: '32', bold: '1', dim: '2' };
type Paint = (style: Severity | 'good' | 'bold' | 'dim', text: string) => string;

function describeNear({ volume, mismatches }: NearVolume): string {
  const faults = mismatches.map(({ field, has, wanted }) => `${field} is ${has}, the claim needs ${wanted}`);
  return `pv/${volume}: ${faults.join('; ') || 'fits'}`;
}

const nameOf = ({ kind, name, namespace }: Ref, report: Report): string =>
  `${kind}/${name}${namespace && namespace !== report.namespace ? ` -n ${namespace}` : ''}`;

function treeLines(links: readonly Link[], report: Report, paint: Paint, indent?: string): string[] {
  return links.flatMap((link, index) => {
    const isLast = index === links.length - 1;
    const isRoot = indent === undefined;
    const branch = isRoot ? '' : `${indent}${isLast ? '└─ ' : '├─ '}`;
    const below = isRoot ? '' : `${indent}${isLast ? '   ' : '│  '}`;
    const own = report.findings.filter(({ object }) => refId(object) === refId(link));
    const marks = new Set(own.map((finding) => paint(severityOf(finding), `[${finding.reason}]`)));
    const line = [`${branch}${paint('bold', nameOf(link, report))}`, paint('dim', link.state), ...marks].join('  ');
    return [line, ...treeLines(link.children, report, paint, below)];
  });
}

const MARGIN = 11;

/** Without a terminal, as in a pager or a ticket. */
const DEFAULT_COLUMNS = 120;
/** A driver's error can be pages long. JSON has more of it. */
const MOST_TEXT = 1200;

function shortened(text: string): string {
  if (text.length <= MOST_TEXT) return text;
  return `${text.slice(0, MOST_TEXT / 3)} [...] ${text.slice((-2 * MOST_TEXT) / 3)}`;
}

/** Others' text may have line breaks, and words longer than a line. */
export function wrap(text: string, width: number): string[] {
  const room = Math.max(width, 10);
  return text
    .trim()
    .split(/\s*\n\s*/)
    .flatMap((paragraph) => {
      const lines: string[] = [];
      const words = printable(paragraph.replaceAll('\t', ' ')).match(new RegExp(`[^ ]{1,${room}}`, 'gu')) ?? [];
      for (const word of words) {
        const last = lines.at(-1);
        if (last !== undefined && last.length + word.length < room) lines[lines.length - 1] = `${last} ${word}`;
        else lines.push(word);
      }
      return lines;
    });
}

function findingLines(finding: Finding, report: Report, paint: Paint, columns: number): string[] {
  const { reason, object, message, actor, since, deadline, advice, nearest = [] } = finding;
  const severity = severityOf(finding);
  const row = (label: string, text: string): string => `  ${paint('dim', label.padEnd(MARGIN - 2))}${printable(text)}`;
  const prose = (label: string, text: string): string[] =>
    wrap(text, columns - MARGIN).map((line, index) => row(index ? '' : label, line));
  const where = object.kind === 'cluster' ? [] : [paint('bold', nameOf(object, report))];
  return [
    [paint(severity, `${reason} (${severity})`), ...where].join('  '),
    ...prose('what', shortened(message)),
    ...nearest.flatMap((near, index) => prose(index ? '' : 'nearest', describeNear(near))),
    row('who', actor),
    ...(since === undefined ? [] : [row('since', `${formatTime(since)} (${formatAge(report.now - since)} ago)`)]),
    ...(deadline === undefined
      ? []
      : [row('deadline', `${formatTime(deadline)} (in ${formatAge(deadline - report.now)})`)]),
    ...prose('remedy', `${advice}:`),
    ...stepsOf(finding, report).map((step) => row('', step)),
  ];
}

/** Only prose is wrapped, so that a command can be copied. */
export function renderText(report: Report, coloured: boolean, width = Infinity): string {
  const columns = Number.isFinite(width) ? width : DEFAULT_COLUMNS;
  const paint: Paint = (style, text) =>
    coloured ? `\x1b[${COLOURS[style]}m${printable(text)}\x1b[0m` : printable(text);
  const { findings, chain = [] } = report;
  const isPartial = findings.some(({ reason }) => reason === 'NotVisible');
  const warnings = findings.filter((finding) => severityOf(finding) === 'warning' && finding.reason !== 'NotVisible');
  const caveats = `${isPartial ? ' among what could be seen' : ''}${warnings.length ? `, but see the warning${warnings.length > 1 ? 's' : ''} above` : ''}`;
  const verdict = paint(caveats ? 'warning' : 'good', `Nothing blocks${caveats}.`);
  // A cluster may have thousands of these, and none is a fault.
  const isListed = ({ reason }: Finding): boolean => reason === 'ClaimUnused' || reason === 'VolumeUnused';
  const listLine = ({ reason, object, message }: Finding): string =>
    `${paint('info', reason)}  ${paint('bold', nameOf(object, report))}  ${printable(message)}`;
  const paragraphs = [
    treeLines(chain, report, paint),
    ...findings.filter((finding) => !isListed(finding)).map((finding) => findingLines(finding, report, paint, columns)),
    findings.filter(isListed).map(listLine),
    findings.some(blocks) ? [] : [verdict],
  ];
  return `${paragraphs
    .filter((lines) => lines.length)
    .map((lines) => lines.join('\n'))
    .join('\n\n')}\n`;
}
