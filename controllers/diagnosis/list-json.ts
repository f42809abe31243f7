import { severityOf } from '../../pkg/findings/finding.ts';
import { printable } from '../../pkg/model/error-text.ts';
import { formatTime } from '../../pkg/model/meta.ts';
import { percentOfBytesUsed } from '../../pkg/model/usage.ts';
import { totalsOf, type Totals } from './list-totals.ts';
import type { Listing, Row } from './list.ts';

const time = (at: number | undefined): string | undefined => (at === undefined ? undefined : formatTime(at));

function itemOf(row: Row) {
  const { object, claim, volume, usage, finding, keptUntil } = row;
  return {
    kind: object.kind,
    namespace: row.namespace || undefined,
    name: object.name,
    status: row.state,
    terminating: (claim ?? volume)?.deletedAt !== undefined,
    volume: (claim ? claim.volumeName : object.name) || undefined,
    claim: claim?.name ?? volume?.claimRef?.name,
    storageClass: row.className || undefined,
    accessModes: (claim ?? volume)?.accessModes,
    reclaimPolicy: volume?.reclaimPolicy,
    sizeBytes: row.sizeBytes,
    requested: claim?.request.text,
    workloads: row.workloads,
    nodes: row.nodes,
    usage: usage && {
      ...usage,
      measuredAt: time(usage.measuredAt),
      percent: Number(percentOfBytesUsed(usage).toFixed(1)),
      ofSharedDisk: row.sharesDisk,
    },
    idleSince: time(row.idleSince),
    keptUntil: keptUntil === Infinity ? 'never' : time(keptUntil),
    finding: finding && {
      reason: finding.reason,
      severity: severityOf(finding),
      object: finding.object,
      message: finding.message,
      since: time(finding.since),
    },
  };
}

export function renderListJson({ rows, notes }: Listing): string {
  const { all, byNamespace, byClass } = totalsOf(rows);
  const named = (totals: Totals['byClass']) => totals.map(([name, total]) => ({ name, ...total }));
  const totals = { all, byNamespace: named(byNamespace), byClass: named(byClass) };
  // JSON escapes only some of the characters that a terminal acts on.
  const json = JSON.stringify({ items: rows.map(itemOf), totals, notes }, undefined, 2);
  return `${json.split('\n').map(printable).join('\n')}\n`;
}
