import { warningsAbout } from '../../pkg/findings/details.ts';
import { aboutPod, refOf, type Finding } from '../../pkg/findings/finding.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { FORCE_DETACH_AFTER } from '../../pkg/model/names.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { ADMIN, describe, on } from '../../pkg/findings/remedies.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { decidePolicy, decideUnsupported, whyUnsupported } from './decide-warnings.ts';
import type { AttachSnapshot, AttachView } from './view.ts';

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

/** The API server keeps an event for an hour by default. Where it keeps them longer, an old one is no news. */
const RECENT_MS = 3_600_000;

/** After a forced detach nothing waits any more, so nothing else would tell that the old pod may be running. */
export function forcedDetachFindings(view: AttachSnapshot, volume: Volume): Finding[] {
  const event = warningsAbout(view.warnings, volume).find(({ reason }) => reason === 'ForceDetach');
  if (!event || view.now - event.lastAt > RECENT_MS) return [];
  const name = /from node ([a-z0-9][a-z0-9.-]*),/.exec(event.message)?.[1];
  const node = name === undefined ? undefined : view.nodes.get(name);
  const hasUnmounted = node?.ready === true && !node.inUse.has(volume.disk ?? '');
  const outlook = hasUnmounted
    ? 'That node has since unmounted it, but may have been writing after the detach'
    : 'Unless that machine is off, it may still be writing';
  return [
    {
      reason: 'ForcedDetach',
      object: refOf('pv', volume),
      message: `volume ${volume.name}: ${event.message}. ${outlook}`,
      since: event.lastAt,
      ...describe(
        ADMIN,
        name === undefined || !node ? refOf('pv', volume) : refOf('node', node),
        "Make sure that the old machine is off or has restarted. If its storage does not cut a node off, check the volume's file system",
      ),
    },
  ];
}
