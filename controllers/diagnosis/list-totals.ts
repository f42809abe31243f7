import { compareText } from '../../pkg/model/meta.ts';
import type { State } from './inventory.ts';
import type { Row } from './list.ts';

export interface Total {
  /** Rows that have storage, which a Pending or Lost claim has not. */
  readonly volumes: number;
  readonly sizeBytes: number;
  /** Of the `measured` volumes alone. Undefined if there is none. */
  readonly usedBytes: number | undefined;
  readonly measured: number;
  readonly idleBytes: number;
  readonly releasedBytes: number;
  readonly keptBytes: number;
  readonly availableBytes: number;
}

export interface Totals {
  readonly all: Total;
  /** The largest first. */
  readonly byNamespace: readonly (readonly [name: string, Total])[];
  readonly byClass: readonly (readonly [name: string, Total])[];
}

const sum = (amounts: readonly number[]): number => amounts.reduce((total, amount) => total + amount, 0);

function totalOf(rows: readonly Row[]): Total {
  const sizeOf = (...states: State[]): number =>
    sum(rows.filter(({ state }) => states.includes(state)).map(({ sizeBytes }) => sizeBytes));
  // Every volume on a shared disk reports all of that disk, which would be counted once for each.
  const used = rows.flatMap(({ usage, sharesDisk }) =>
    usage && !sharesDisk ? usage.capacityBytes - usage.availableBytes : [],
  );
  return {
    volumes: rows.length,
    sizeBytes: sum(rows.map(({ sizeBytes }) => sizeBytes)),
    usedBytes: used.length ? sum(used) : undefined,
    measured: used.length,
    idleBytes: sizeOf('Idle'),
    releasedBytes: sizeOf('Released', 'Failed'),
    keptBytes: sizeOf('Kept'),
    availableBytes: sizeOf('Available'),
  };
}

function totalsBy(rows: readonly Row[], nameOf: (row: Row) => string): Totals['byClass'] {
  const groups = new Map<string, Row[]>();
  for (const row of rows) {
    const group = groups.get(nameOf(row)) ?? [];
    group.push(row);
    groups.set(nameOf(row), group);
  }
  return [...groups]
    .map(([name, group]) => [name, totalOf(group)] as const)
    .sort((a, b) => b[1].sizeBytes - a[1].sizeBytes || compareText(a[0], b[0]));
}

export function totalsOf(rows: readonly Row[]): Totals {
  const stored = rows.filter(({ state }) => state !== 'Pending' && state !== 'Lost');
  return {
    all: totalOf(stored),
    byNamespace: totalsBy(stored, ({ namespace }) => namespace),
    byClass: totalsBy(stored, ({ className }) => className),
  };
}
