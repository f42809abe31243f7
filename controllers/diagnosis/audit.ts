import type { Finding } from '../../pkg/findings/finding.ts';
import { policyFindings, unsupportedVolumeFindings } from '../attach-detach/explain-warnings.ts';
import { attachmentFindings } from '../attach-detach/explain.ts';
import { failoverPolicyFindings } from '../failover/explain.ts';
import { claimsFindings, listedDiskFindings, podWithDisks, softened, volumeFindings } from './diagnose.ts';
import { leftoverTaintFindings } from './node-findings.ts';
import { allRefusals } from './owner-findings.ts';
import type { Snapshot } from './snapshot.ts';
import { unusedClaims, unusedVolumes } from './unused.ts';

/** The findings of every object in a snapshot of the whole cluster. */
export function audit(view: Snapshot): Finding[] {
  return softened([
    ...claimsFindings(view, [...view.claims.values()]),
    ...[...view.volumes.values()].flatMap((volume) => [
      ...volumeFindings(view, volume),
      ...unsupportedVolumeFindings(volume),
    ]),
    ...[...view.pods.values()].flatMap((pod) => podWithDisks(view, pod)),
    ...[...view.attachments.values()].flatMap((attachment) => attachmentFindings(view, attachment)),
    ...[...view.nodes.values()].flatMap((node) => [...listedDiskFindings(view, node), ...leftoverTaintFindings(node)]),
    ...[...view.classes.values()].flatMap((storageClass) => [
      ...policyFindings(view, storageClass),
      ...failoverPolicyFindings(view, storageClass),
    ]),
    ...allRefusals(view),
    ...unusedClaims(view),
    ...unusedVolumes(view),
  ]);
}
