import { readEvidence, weLead, Writes } from '../../pkg/kcm/evidence.ts';
import { upstreamFindings } from '../../pkg/kcm/findings.ts';
import { EXCLUSIVE_CONTROLLERS } from '../../pkg/kcm/names.ts';
import type { Client } from '../../pkg/kube/client.ts';
import { blocks, findingId, worstFirst } from '../../pkg/model/finding.ts';
import { systemClock as clock } from '../../pkg/time/clock.ts';
import { sleep } from '../../pkg/time/waiting.ts';
import { audit } from './audit.ts';
import { gapFindings } from './gaps.ts';
import { Snapshot } from './snapshot.ts';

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

/** The findings of the whole cluster, and the state of kube-controller-manager's volume controllers. */
export async function auditCluster(client: Client, forceDetachAfterMs: number | 'disabled') {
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
  const all = [...findings, ...gapFindings(view), ...upstreamFindings(evidence, ours, now)];
  return { findings: worstFirst(all), now };
}
