import { aboutPod, refOf, type Finding } from '../../pkg/findings/finding.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { FORCE_DETACH_AFTER } from '../../pkg/model/names.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { ADMIN, describe, on } from '../../pkg/findings/remedies.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { decidePolicy, decideUnsupported, whyUnsupported } from './decide-warnings.ts';
import type { AttachView } from './view.ts';

export function unsupportedPodFindings(view: AttachView, pod: Pod): Finding[] {
  const { wait } = decideUnsupported(view, keyOf(pod));
  const advice = describe(ADMIN, refOf('pod', pod), 'Move the volume to a CSI driver');
  return wait ? [aboutPod(pod, wait.reason, wait.message, advice)] : [];
}

export function unsupportedVolumeFindings(volume: Volume): Finding[] {
  const why = whyUnsupported(volume);
  if (!why) return [];
  const object = refOf('pv', volume);
  const advice = describe(ADMIN, object, 'Move the volume to a CSI driver before volume-controllers takes over');
  const message = `volume ${volume.name} is unsupported and would not be attached: ${why}`;
  return [{ reason: 'UnsupportedVolume', severity: 'warning', object, message, ...advice }];
}

export function policyFindings(view: AttachView, storageClass: StorageClass): Finding[] {
  const object = refOf('storageclass', storageClass);
  return (decidePolicy(view, storageClass.name).events ?? []).map(({ message }) => ({
    reason: 'InvalidForceDetachPolicy',
    object,
    message,
    actor: ADMIN,
    advice: 'Set a duration, or never, which keeps the present behaviour',
    remedy: on('annotate', object, '--overwrite', `${FORCE_DETACH_AFTER}=never`),
  }));
}
