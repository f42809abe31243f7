import { severityOf } from '../../pkg/findings/finding.ts';
import { compareText } from '../../pkg/model/meta.ts';
import { SEVERITIES } from '../../pkg/model/reasons.ts';
import { percentOfBytesUsed } from '../../pkg/model/usage.ts';
import type { Row } from './list.ts';

/** Undefined is unknown. */
type Key = (row: Row) => string | number | undefined;
export type Order = (a: Row, b: Row) => number;

const isIdle = ({ state }: Row): boolean => !['InUse', 'Bound', 'Pending', 'Lost'].includes(state);

/** Each puts what needs attention last, next to the prompt: the largest, the fullest, the longest idle, the worst. */
const COLUMNS = {
  namespace: (row) => row.namespace,
  name: (row) => row.object.name,
  status: (row) => row.state,
  workload: (row) => row.workloads[0],
  class: (row) => row.className,
  size: (row) => row.sizeBytes,
  used: ({ usage }) => usage && percentOfBytesUsed(usage),
  node: (row) => row.nodes[0],
  idle: (row) => (isIdle(row) ? -(row.idleSince ?? Number.MAX_SAFE_INTEGER) : undefined),
  finding: ({ finding }) => finding && -SEVERITIES.indexOf(severityOf(finding)),
} as const satisfies Record<string, Key>;

/** The paths by which people sort `kubectl get pvc` and `kubectl get pv`. */
const PATHS: Readonly<Record<string, Key>> = {
  'metadata.name': COLUMNS.name,
  'metadata.namespace': COLUMNS.namespace,
  'metadata.creationtimestamp': ({ claim }) => claim?.createdAt,
  'spec.storageclassname': COLUMNS.class,
  'spec.volumename': ({ claim, volume }) => claim?.volumeName ?? volume?.name,
  'spec.resources.requests.storage': ({ claim }) => claim && Number(claim.request.nanos),
  'spec.capacity.storage': COLUMNS.size,
  'status.capacity.storage': COLUMNS.size,
  'status.phase': ({ claim, volume }) => (claim ?? volume)?.phase,
};

const KEYS = new Map<string, Key>([...Object.entries(COLUMNS), ...Object.entries(PATHS)]);
export const SORT_COLUMNS = Object.keys(COLUMNS);

/** By namespace, with volumes after claims, and those of no namespace at the end. `db-2` comes before `db-10`. */
export function defaultOrder(): Order {
  const { compare } = new Intl.Collator('en', { numeric: true });
  return (a, b) =>
    Number(!a.namespace) - Number(!b.namespace) ||
    compareText(a.namespace, b.namespace) ||
    Number(!a.claim) - Number(!b.claim) ||
    compare(a.object.name, b.object.name);
}

/** Reads the value of `--sort-by`. A leading `-` reverses it. */
export function parseOrder(given: string): Order {
  const [, reversed, word = ''] = /^(-?)\{?\.?(.*?)\}?$/s.exec(given) ?? [];
  const key = KEYS.get(word.toLowerCase());
  if (!key)
    throw new Error(
      `expected one of ${SORT_COLUMNS.join(', ')}, or a path such as .status.capacity.storage, got ${JSON.stringify(given)}`,
    );
  return (a, b) => {
    const [x, y] = reversed ? [key(b), key(a)] : [key(a), key(b)];
    if (x === undefined || y === undefined) return Number(x !== undefined) - Number(y !== undefined);
    return typeof x === 'number' && typeof y === 'number' ? x - y : compareText(String(x), String(y));
  };
}
