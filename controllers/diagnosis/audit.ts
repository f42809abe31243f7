import type { Finding } from '../../pkg/findings/finding.ts';
import { claimsFindings, listedDiskFindings, podWithDisks, softened } from './diagnose.ts';
import { explainers } from './explainers.ts';
import { leftoverTaintFindings } from './node-findings.ts';
import { allRefusals } from './owner-findings.ts';
import type { Snapshot } from './snapshot.ts';
import { unusedClaims, unusedVolumes } from './unused.ts';

/** The findings of every object in a snapshot of the whole cluster. */
export function audit(view: Snapshot): Finding[] {
  return softened([
    ...claimsFindings(view, [...view.claims.values()]),
    ...[...view.volumes.values()].flatMap((volume) => explainers.volume(view, volume)),
    ...[...view.pods.values()].flatMap((pod) => podWithDisks(view, pod)),
    ...[...view.attachments.values()].flatMap((attachment) => explainers.attachment(view, attachment)),
    ...[...view.nodes.values()].flatMap((node) => [...listedDiskFindings(view, node), ...leftoverTaintFindings(node)]),
    ...explainers.cluster(view),
    ...allRefusals(view),
    ...unusedClaims(view),
    ...unusedVolumes(view),
  ]);
}
