import { hasStandardName, type Attachment } from '../../pkg/model/attachment.ts';
import { SETTLED, warning, type Decision } from '../../pkg/model/decision.ts';
import { parsePolicy } from '../../pkg/model/detach-policy.ts';
import { FORCE_DETACH_AFTER, SAFE_TO_DETACH } from '../../pkg/model/names.ts';
import { boundVolume } from '../../pkg/model/pod-claims.ts';
import { FLEX_UNSUPPORTED, type Pod } from '../../pkg/model/pod.ts';
import { PODS, STORAGE_CLASSES, VOLUME_ATTACHMENTS } from '../../pkg/model/resources.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { identify } from './desired-state.ts';
import type { AttachView } from './view.ts';

export type UnidentifiedAction = { readonly attachment: Attachment } & (
  | { readonly kind: 'release-unidentified' }
  | { readonly kind: 'note-disk'; readonly bookkeeping: true; readonly disk: string }
);

/** An operator who mistypes safe-to-detach during an outage must hear that nothing will happen. */
export function decideDeclaration(view: AttachView, name: string): Decision<never, never> {
  const attachment = view.attachments.get(name);
  if (attachment?.unreadableDeclaration === undefined) return SETTLED;
  const message = `${SAFE_TO_DETACH} is ${JSON.stringify(attachment.unreadableDeclaration.slice(0, 100))}, which is neither true nor false. It counts as false`;
  return { events: [warning(VOLUME_ATTACHMENTS, attachment, 'InvalidSafeToDetach', message)] };
}

/** An attachment whose disk cannot be identified may be mounted, so only an operator's safe-to-detach removes it. */
export function decideUnidentified(
  view: AttachView,
  name: string,
): Decision<UnidentifiedAction, 'UnidentifiedAttachment'> {
  const attachment = view.attachments.get(name);
  if (!attachment) return SETTLED;
  // Only its volume tells which disk someone else's attachment holds. Without a note, it would stop counting with that volume.
  const disk = hasStandardName(name) || attachment.disk ? undefined : view.volumes.get(attachment.volumeName)?.disk;
  if (disk && view.keepsRecords && !view.memory?.notAnnotated.has(attachment))
    return { action: { kind: 'note-disk', bookkeeping: true, attachment, disk } };
  if (attachment.deletedAt !== undefined || identify(view, attachment).owner !== 'unknown') return SETTLED;
  if (attachment.safeToDetach) return { action: { kind: 'release-unidentified', attachment } };
  if (view.nodes.get(attachment.nodeName)?.managed === false) return SETTLED;
  const message =
    `PersistentVolume ${attachment.volumeName} is gone and nothing tells which disk this attachment holds, so it stays on node ${attachment.nodeName}. ` +
    `Create the volume again, or annotate the attachment with ${SAFE_TO_DETACH}=true`;
  return {
    wait: { reason: 'UnidentifiedAttachment', message },
    events: [warning(VOLUME_ATTACHMENTS, attachment, 'UnidentifiedAttachment', message)],
  };
}

export const whyUnsupported = ({ source }: Volume): string | undefined =>
  source.type === 'flexVolume' ? FLEX_UNSUPPORTED : source.error;

/** The pod's volumes that would need attaching and cannot be attached. */
export function unsupportedVolumes(view: Pick<AttachView, 'claims' | 'volumes'>, pod: Pod): Pod['unsupported'] {
  const claimed = pod.claims.flatMap((claimKey) => {
    const volume = boundVolume(view, pod, claimKey);
    const why = volume && whyUnsupported(volume);
    return volume && why ? { name: volume.name, why } : [];
  });
  return [...pod.unsupported, ...claimed];
}

export function decideUnsupported(view: AttachView, podKey: string): Decision<never, 'UnsupportedVolume'> {
  const pod = view.pods.get(podKey);
  if (!pod?.nodeName || pod.terminated || view.nodes.get(pod.nodeName)?.managed === false) return SETTLED;
  const messages = unsupportedVolumes(view, pod).map(
    ({ name, why }) => `Volume "${name}" is unsupported and will not be attached: ${why}`,
  );
  if (messages.length === 0) return SETTLED;
  return {
    wait: { reason: 'UnsupportedVolume', message: messages.join('. '), since: pod.createdAt },
    events: messages.map((message) => warning(PODS, pod, 'FailedAttachVolume', message)),
  };
}

export function decidePolicy(view: Pick<AttachView, 'classes'>, className: string): Decision<never, never> {
  const storageClass = view.classes.get(className);
  const value = storageClass?.forceDetachAfter;
  if (!storageClass || value === undefined || parsePolicy(value) !== undefined) return SETTLED;
  const message = `${FORCE_DETACH_AFTER} is ${JSON.stringify(value.slice(0, 100))}, which is neither a duration such as 90s nor "never". It counts as never`;
  return { events: [warning(STORAGE_CLASSES, storageClass, 'InvalidForceDetachPolicy', message)] };
}
