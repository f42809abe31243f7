import type { Client } from '../../pkg/kube/client.ts';
import { systemClock as clock } from '../../pkg/time/clock.ts';
import { sleep } from '../../pkg/time/waiting.ts';
import { OUTPUT_FLAGS } from '../explain/command.ts';
import { blocks, findingId, worstFirst } from '../explain/finding.ts';
import { gapFindings } from '../explain/gaps.ts';
import { inspect } from '../explain/inspection.ts';
import { publish } from '../explain/report.ts';
import { Snapshot } from '../explain/snapshot.ts';
import { readFlags, type Arguments } from '../flags.ts';
import { forceDetachFrom } from '../run/built-in.ts';
import { audit } from './audit.ts';
import { builtInFindings } from './built-in-findings.ts';
import { readEvidence, weLead, Writes } from './evidence.ts';
import { EXCLUSIVE_CONTROLLERS } from './upstream-flag.ts';

/** Lists of several kinds are not one moment, and healthy work takes a moment too. A blocker must be seen twice. */
const SECOND_LOOK_AFTER_MS = 2000;

async function readAll(client: Client, forceDetachAfterMs: number | 'disabled', writes: Writes): Promise<Snapshot> {
  const view = new Snapshot(client, forceDetachAfterMs, clock.now());
  for (const table of [view.volumes, view.claims, view.attachments])
    table.observer = (wire) => writes.see(table.kind.resource, wire);
  await Promise.all(
    view.tables.map((table) => table.list(table === view.warnings ? { fieldSelector: 'type=Warning' } : {})),
  );
  if (view.volumes.hidden && view.claims.hidden)
    throw new Error(
      'listing persistentvolumes and persistentvolumeclaims is forbidden, so there is nothing to audit; explain works within one namespace',
    );
  return view;
}

export function auditCluster(args: Arguments): Promise<number> {
  const { output } = readFlags(OUTPUT_FLAGS, args);
  const forceDetachAfterMs = forceDetachFrom(args);
  return inspect(args, async ({ client, kubectlFlags }) => {
    const writes = new Writes();
    let view = await readAll(client, forceDetachAfterMs, writes);
    let findings = audit(view);
    if (findings.some(blocks)) {
      const before = new Set(findings.map(findingId));
      await sleep(clock, SECOND_LOOK_AFTER_MS);
      view = await readAll(client, forceDetachAfterMs, writes);
      findings = audit(view).filter((finding) => before.has(findingId(finding)));
    }
    const now = clock.now();
    const [evidence, leading] = await Promise.all([
      readEvidence(client, writes, now),
      Promise.all(EXCLUSIVE_CONTROLLERS.map((name) => weLead(client, name, now))),
    ]);
    const ours = EXCLUSIVE_CONTROLLERS.filter((_name, index) => leading[index]);
    const all = [...findings, ...gapFindings(view), ...builtInFindings(evidence, ours, now)];
    return publish({ findings: worstFirst(all), now, kubectlFlags }, output);
  });
}
