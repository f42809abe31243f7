import { decidePolicy } from '../../controllers/attach-detach/decide-strays.ts';
import { FORCE_DETACH_AFTER } from '../../pkg/model/names.ts';
import { FLEX_UNSUPPORTED } from '../../pkg/model/pod.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { claimFindings } from '../explain/claim-findings.ts';
import { disksOfPodFindings, listedDiskFindings } from '../explain/diagnose.ts';
import { refOf, type Finding, type Reason } from '../explain/finding.ts';
import { attachmentFindings } from '../explain/pair-findings.ts';
import { podFindings } from '../explain/pod-findings.ts';
import { ADMIN, describe, on } from '../explain/remedies.ts';
import type { Snapshot } from '../explain/snapshot.ts';
import { volumeFindings } from '../explain/volume-findings.ts';

/** Waits that may last for ever by design. They block only someone who asks about that very object. */
const AT_REST: readonly Reason[] = ['Retained', 'WaitForFirstConsumer'];
/** The nearest volumes cost a pass over all volumes for each claim. */
const MOST_RANKED = 20;

function unsupportedType(volume: Volume): Finding[] {
  const why = volume.source.type === 'flexVolume' ? FLEX_UNSUPPORTED : volume.source.error;
  if (!why) return [];
  const object = refOf('pv', volume);
  const advice = describe(ADMIN, object, 'Move the volume to a CSI driver before volume-controllers takes over');
  const message = `volume ${volume.name} is unsupported and would not be attached: ${why}`;
  return [{ reason: 'UnsupportedVolume', severity: 'warning', object, message, ...advice }];
}

function invalidPolicy(view: Snapshot, storageClass: StorageClass): Finding[] {
  const object = refOf('storageclass', storageClass);
  return (decidePolicy(view, storageClass.name).notices ?? []).map(({ message }) => ({
    reason: 'InvalidForceDetachPolicy',
    severity: 'warning',
    object,
    message,
    actor: ADMIN,
    advice: 'Say what you mean; this keeps the present behaviour',
    remedy: on('annotate', object, '--overwrite', `${FORCE_DETACH_AFTER}=never`),
  }));
}

/** The findings of every object in a snapshot of the whole cluster. */
export function audit(view: Snapshot): Finding[] {
  const claims = [...view.claims.values()];
  const ranked = new Set(claims.filter(({ volumeName }) => !volumeName).slice(0, MOST_RANKED));
  const findings = [
    ...claims.flatMap((claim) => claimFindings(view, claim, { withNearest: ranked.has(claim) })),
    ...[...view.volumes.values()].flatMap((volume) => [...volumeFindings(view, volume), ...unsupportedType(volume)]),
    ...[...view.pods.values()].flatMap((pod) => [...podFindings(view, pod), ...disksOfPodFindings(view, pod)]),
    ...[...view.attachments.values()].flatMap((attachment) => attachmentFindings(view, attachment)),
    ...[...view.nodes.values()].flatMap((node) => listedDiskFindings(view, node)),
    ...[...view.classes.values()].flatMap((storageClass) => invalidPolicy(view, storageClass)),
  ];
  return findings.map((finding) => (AT_REST.includes(finding.reason) ? { ...finding, severity: 'info' } : finding));
}
