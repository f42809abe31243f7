import { refId, type Finding } from '../../pkg/findings/finding.ts';
import { findingsByClaim, listedDiskFindings, podWithDisks, softened } from './diagnose.ts';
import { explainers } from './explainers.ts';
import { leftoverTaintFindings } from './node-findings.ts';
import { allRefusals } from './owner-findings.ts';
import type { Snapshot } from './snapshot.ts';
import { unusedClaim, unusedVolume } from './unused.ts';
import { storageWarnings } from './warning-findings.ts';

function* faultSteps(view: Snapshot): Generator<Finding[]> {
  yield* findingsByClaim(view, [...view.claims.values()]);
  for (const volume of view.volumes.values()) yield explainers.volume(view, volume);
  for (const pod of view.pods.values()) yield podWithDisks(view, pod);
  for (const attachment of view.attachments.values()) yield explainers.attachment(view, attachment);
  for (const node of view.nodes.values()) yield [...listedDiskFindings(view, node), ...leftoverTaintFindings(node)];
  yield explainers.cluster(view);
  yield allRefusals(view);
}

/** An audit, one object at a time, so that a process which holds a Lease can renew it in between. */
export function* auditSteps(view: Snapshot): Generator<Finding[]> {
  const explained = new Set<string>();
  for (const findings of faultSteps(view)) {
    for (const { object } of findings) explained.add(refId(object));
    yield findings;
  }
  yield* storageWarnings(view, explained);
  for (const claim of view.claims.values()) yield unusedClaim(view, claim);
  for (const volume of view.volumes.values()) yield unusedVolume(view, volume);
}

/** The findings of every object in a snapshot of the whole cluster. */
export const audit = (view: Snapshot): Finding[] => softened([...auditSteps(view)].flat());
