import { Writes } from '../../pkg/kcm/evidence.ts';
import type { Client } from '../../pkg/kube/client.ts';
import { blocks, findingId, refId, worstFirst, type Finding } from '../../pkg/findings/finding.ts';
import { systemClock as clock } from '../../pkg/time/clock.ts';
import { sleep } from '../../pkg/time/waiting.ts';
import { audit } from './audit.ts';
import { findingsAbout, storageOnly } from './diagnose.ts';
import { isFailing } from './condition-findings.ts';
import { readUsage } from './gather-usage.ts';
import { gapFindings } from './gaps.ts';
import { gather, gatherCluster } from './gather.ts';
import { groupByCause } from './group.ts';
import { whoIsInCharge } from './in-charge.ts';
import { blameStoppedControllers, lapsedLeaders, secondInstallations } from './leaders.ts';
import { Snapshot, type GivenSettings } from './snapshot.ts';
import { storageWarnings } from './warning-findings.ts';
import { unusedClaim } from './unused.ts';

/** The lists are read at different times, and healthy work is often in progress. So a blocker must be seen twice. */
const SECOND_LOOK_AFTER_MS = 2000;

async function lookTwice(client: Client, given: GivenSettings, look: (view: Snapshot) => Promise<Finding[]>) {
  let view = new Snapshot(client, given, clock.now());
  let findings = storageOnly(await look(view));
  if (findings.some(blocks)) {
    const before = new Set(findings.map(findingId));
    await sleep(clock, SECOND_LOOK_AFTER_MS);
    view = new Snapshot(client, given, clock.now());
    findings = storageOnly(await look(view)).filter((finding) => before.has(findingId(finding)));
  }
  return [
    ...groupByCause(blameStoppedControllers(view, findings)),
    ...lapsedLeaders(view, findings),
    ...secondInstallations(view),
    ...gapFindings(view),
  ];
}

/** The findings of the whole cluster, and the state of kube-controller-manager's volume controllers. */
export async function auditCluster(client: Client, given: GivenSettings) {
  const writes = new Writes();
  const findings = await lookTwice(client, given, async (view) => {
    for (const table of [view.volumes, view.claims, view.attachments])
      table.observer = (wire) => writes.see(table.kind.resource, wire);
    await gatherCluster(view);
    await readUsage(client, view, isFailing);
    return audit(view);
  });
  const now = clock.now();
  return { findings: worstFirst([...findings, ...(await whoIsInCharge(client, given, writes, now))]), now };
}

/** The findings of one namespace, for which rights in that namespace are enough. */
export async function auditNamespace(client: Client, namespace: string, given: GivenSettings) {
  const target = { kind: 'namespace', name: namespace, namespace: '' } as const;
  const findings = await lookTwice(client, given, async (view) => {
    await gather(client, view, target);
    await readUsage(client, view, isFailing);
    const found = findingsAbout(view, target);
    const claimOf = ({ kind, name }: Finding['object']) =>
      kind === 'pv' ? view.volumes.get(name)?.claimRef : undefined;
    const isOwn = ({ object }: Finding): boolean => (claimOf(object) ?? object).namespace === namespace;
    const unused = [...view.claims.values()].flatMap((claim) => unusedClaim(view, claim));
    const warnings = [...storageWarnings(view, new Set(found.map(({ object }) => refId(object))))].flat();
    return [...found, ...[...unused, ...warnings].filter(isOwn)];
  });
  return { findings: worstFirst(findings), now: clock.now(), namespace };
}
