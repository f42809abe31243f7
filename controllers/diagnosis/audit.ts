import type { Finding } from '../../pkg/findings/finding.ts';
import { findingsByClaim, listedDiskFindings, podWithDisks, softened } from './diagnose.ts';
import { explainers } from './explainers.ts';
import { leftoverTaintFindings } from './node-findings.ts';
import { allRefusals } from './owner-findings.ts';
import type { Snapshot } from './snapshot.ts';
import { unusedClaims, unusedVolumes } from './unused.ts';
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
  const faults: Finding[] = [];
  for (const findings of faultSteps(view)) {
    faults.push(...findings);
    yield findings;
  }
  yield storageWarnings(view, faults);
  yield unusedClaims(view);
  yield unusedVolumes(view);
}

/** The findings of every object in a snapshot of the whole cluster. */
export const audit = (view: Snapshot): Finding[] => softened([...auditSteps(view)].flat());
