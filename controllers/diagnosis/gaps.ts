import { splitKey } from '../../pkg/model/meta.ts';
import { CLUSTER, type Finding } from '../../pkg/findings/finding.ts';
import { ADMIN, on } from '../../pkg/findings/remedies.ts';
import type { Snapshot } from './snapshot.ts';

/** What could not be read, so that an empty report is not taken for a healthy cluster. */
export function gapFindings({ tables }: Snapshot): Finding[] {
  const findings = tables.flatMap(({ kind: { resource }, malformed }) =>
    [...malformed].map(([key, why]): Finding => ({
      reason: 'MalformedObject',
      object: CLUSTER,
      message: `${resource.kind} ${key} cannot be read and is left out: ${why}`,
      actor: ADMIN,
      advice: 'Correct the object',
      remedy: on('get', { kind: resource.plural, ...splitKey(key) }, '-o', 'yaml'),
    })),
  );
  const hidden = [...new Set(tables.filter((table) => table.hidden).map(({ kind }) => kind.resource.plural))];
  if (hidden.length)
    findings.push({
      reason: 'NotVisible',
      object: CLUSTER,
      message: `could not see ${hidden.join(', ')} (forbidden), so a blocker there would be missed`,
      actor: ADMIN,
      advice: 'For the whole picture, ask for the right to get and list them',
      remedy: ['auth', 'can-i', '--list'],
    });
  return findings;
}
