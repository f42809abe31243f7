import type { Finding } from '../../pkg/model/finding.ts';
import { traitsOf } from '../../pkg/model/reasons.ts';
import { policyFindings, unsupportedVolumeFindings } from '../attach-detach/explain-warnings.ts';
import { attachmentFindings } from '../attach-detach/explain.ts';
import { claimFindings, disksOfPodFindings, listedDiskFindings, volumeFindings } from './diagnose.ts';
import { podFindings } from './pod-findings.ts';
import type { Snapshot } from './snapshot.ts';

/** The nearest volumes cost a pass over all volumes for each claim. */
const MOST_RANKED = 20;

/** The findings of every object in a snapshot of the whole cluster. */
export function audit(view: Snapshot): Finding[] {
  const claims = [...view.claims.values()];
  const ranked = new Set(claims.filter(({ volumeName }) => !volumeName).slice(0, MOST_RANKED));
  const findings = [
    ...claims.flatMap((claim) => claimFindings(view, claim, { withNearest: ranked.has(claim) })),
    ...[...view.volumes.values()].flatMap((volume) => [
      ...volumeFindings(view, volume),
      ...unsupportedVolumeFindings(volume),
    ]),
    ...[...view.pods.values()].flatMap((pod) => [...podFindings(view, pod), ...disksOfPodFindings(view, pod)]),
    ...[...view.attachments.values()].flatMap((attachment) => attachmentFindings(view, attachment)),
    ...[...view.nodes.values()].flatMap((node) => listedDiskFindings(view, node)),
    ...[...view.classes.values()].flatMap((storageClass) => policyFindings(view, storageClass)),
  ];
  return findings.map((finding) => (traitsOf(finding.reason).atRest ? { ...finding, severity: 'info' } : finding));
}
