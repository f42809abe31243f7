import { isNamedFor } from '../../pkg/model/attachment.ts';
import type { RequestOf } from '../../pkg/model/csi-messages.ts';
import { accessModeOf, capabilityOf, type CsiSpec, type CsiVolume } from '../../pkg/model/csi-volume.ts';
import { SETTLED, warning, type Decision } from '../../pkg/model/decision.ts';
import { csiDiskName, parseCsiDisk } from '../../pkg/model/disk.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { isMigratedType } from '../../pkg/model/in-tree.ts';
import { attachmentsByVolume } from '../../pkg/model/indexes.ts';
import { MIGRATED_TO } from '../../pkg/model/names.ts';
import { VOLUME_ATTACHMENTS } from '../../pkg/model/resources.ts';
import type { CsiAttachment, Published } from '../../pkg/model/csi-attachment.ts';
import { finalizerOf, type AttacherView } from './view.ts';

export interface Target extends Published {
  readonly nodeId: string;
}

export type AttacherAction = {
  readonly attachment: CsiAttachment;
  readonly intent: string;
  readonly bookkeeping?: boolean;
} & (
  | { readonly kind: 'mark-attached' }
  | { readonly kind: 'protect-volume'; readonly volume: CsiVolume }
  | { readonly kind: 'record'; readonly target: Target }
  | { readonly kind: 'publish'; readonly target: Target; readonly request: RequestOf<'ControllerPublishVolume'> }
  | { readonly kind: 'unpublish'; readonly target: Target }
  | { readonly kind: 'leave-old-node'; readonly target: Target; readonly newNodeId: string }
  | { readonly kind: 'report'; readonly message: string }
);

export type AttacherWaitReason =
  'VolumeUnusable' | 'DriverNotOnNode' | 'VolumeUnknown' | 'DriverCannotDetach' | 'NodeIdChanged';

type Outcome = Decision<AttacherAction, AttacherWaitReason>;

/** Writes the message to the attachment's status if it is not there yet, and waits. */
function blocked(attachment: CsiAttachment, reason: AttacherWaitReason, message: string): Outcome {
  const reported = attachment.deletedAt === undefined ? attachment.attachError : attachment.detachError;
  const action =
    reported === message ? undefined : { kind: 'report' as const, intent: attachment.uid, attachment, message };
  return { action, wait: { reason, message } };
}

const publishedOf = ({ csi }: CsiSpec): Published => ({
  volumeHandle: csi.volumeHandle,
  secretRef: csi.controllerPublishSecretRef,
});

/** Whether the attachment is for this handle. A PersistentVolume can be replaced by another of the same name. */
function isFor(attachment: CsiAttachment, volumeHandle: string): boolean {
  if (attachment.published) return attachment.published.volumeHandle === volumeHandle;
  return !attachment.disk || attachment.disk === csiDiskName(attachment.driver, volumeHandle);
}

/** The volume that an attachment holds: from its PersistentVolume, or else from our annotations. */
export function identify(view: AttacherView, attachment: CsiAttachment): Published | undefined {
  const spec = attachment.inline ?? view.volumes.get(attachment.volumeName)?.spec;
  if (spec?.csi.driver === view.driver && isFor(attachment, spec.csi.volumeHandle)) {
    const knownFromName = !attachment.published && /^csi-[0-9a-f]{64}$/.test(attachment.name);
    if (!knownFromName || isNamedFor(attachment, csiDiskName(view.driver, spec.csi.volumeHandle)))
      return publishedOf(spec);
  }
  const recorded = attachment.disk && isNamedFor(attachment, attachment.disk) && parseCsiDisk(attachment.disk);
  return attachment.published ?? (recorded ? { volumeHandle: recorded.handle } : undefined);
}

export const registeredNodeId = (view: AttacherView, { nodeName }: CsiAttachment): string | undefined =>
  view.csiNodes.get(nodeName)?.nodeIds.get(view.driver);

const needsRecord = (view: AttacherView, { uid, published }: CsiAttachment): boolean =>
  !published && !view.unrecorded.has(uid);

const notOnNode = (view: AttacherView, attachment: CsiAttachment): Outcome =>
  blocked(attachment, 'DriverNotOnNode', `CSINode ${attachment.nodeName} does not contain driver ${view.driver}`);

/**
 * The node plugin has registered under a new ID. That may be a new machine, or the same one after an upgrade of the
 * driver. Publishing to the new ID as well as the old one could give the volume two writers.
 */
function decideChangedId(view: AttacherView, attachment: CsiAttachment): Outcome | undefined {
  const { nodeName, nodeId, finalizers, attached } = attachment;
  const newNodeId = registeredNodeId(view, attachment);
  if (!nodeId || !newNodeId || newNodeId === nodeId || !finalizers.includes(finalizerOf(view.driver))) return undefined;
  if (!attached) {
    // No kubelet mounts a volume before its attachment says attached, so unpublishing takes it from no pod. It is
    // needed even after a clear refusal, since an earlier call with no answer may have reached the old machine.
    const detach = decideDetach(view, attachment);
    return detach.action?.kind === 'unpublish'
      ? { action: { ...detach.action, kind: 'leave-old-node', newNodeId } }
      : detach;
  }
  // The volume may be mounted, and unpublishing would pull it from a running pod.
  const ids = [nodeId, newNodeId].map((id) => JSON.stringify(id));
  const message = `the ID of node ${nodeName} has changed from ${ids.join(' to ')}, and the volume stays published to the old one. To move it, stop its pods on that node, or delete this VolumeAttachment once nothing has it mounted`;
  const events = [warning(VOLUME_ATTACHMENTS, attachment, 'NodeIdChanged', message)];
  return { wait: { reason: 'NodeIdChanged', message }, events };
}

function decideDetach(view: AttacherView, attachment: CsiAttachment): Outcome {
  if (!attachment.finalizers.includes(finalizerOf(view.driver))) return SETTLED;
  if (!view.capabilities.has('PUBLISH_UNPUBLISH_VOLUME'))
    return blocked(attachment, 'DriverCannotDetach', `driver ${view.driver} no longer offers to unpublish volumes`);
  const published = identify(view, attachment);
  if (!published) {
    const message = `PersistentVolume "${attachment.volumeName}" is gone and nothing records its volume handle; create it again to detach`;
    return blocked(attachment, 'VolumeUnknown', message);
  }
  const nodeId = attachment.nodeId ?? registeredNodeId(view, attachment);
  if (!nodeId) return notOnNode(view, attachment);
  return { action: { kind: 'unpublish', intent: attachment.uid, attachment, target: { ...published, nodeId } } };
}

/** Throws if the attachment's volume cannot be published. */
function requestFor(view: AttacherView, attachment: CsiAttachment, volume: CsiVolume | undefined) {
  const { driver, capabilities } = view;
  const what = attachment.volumeName ? `PersistentVolume "${attachment.volumeName}"` : 'the inline volume';
  if (attachment.volumeName && !volume) throw new Error(`${what} not found`);
  if (volume?.deletedAt !== undefined && !attachment.attached) throw new Error(`${what} is marked for deletion`);
  const spec = volume ? volume.spec : attachment.inline;
  if (spec?.csi.driver !== driver) throw new Error(volume?.source.error ?? `${what} is not a volume of ${driver}`);
  if (!isFor(attachment, spec.csi.volumeHandle)) throw new Error(`${what} has been replaced by another volume`);
  const mode = accessModeOf(spec.accessModes ?? [], capabilities.has('SINGLE_NODE_MULTI_WRITER'));
  return {
    published: publishedOf(spec),
    volumeId: spec.csi.volumeHandle,
    volumeCapability: capabilityOf(spec, mode, view.defaultFsType),
    readonly: spec.csi.readOnly === true && capabilities.has('PUBLISH_READONLY'),
    volumeContext: spec.csi.volumeAttributes,
  };
}

function decideAttach(view: AttacherView, attachment: CsiAttachment): Outcome {
  const finalizer = finalizerOf(view.driver);
  const base = { attachment, intent: attachment.uid };
  const volume = view.volumes.get(attachment.volumeName);
  let prepared;
  try {
    prepared = requestFor(view, attachment, volume);
  } catch (error) {
    return blocked(attachment, 'VolumeUnusable', messageOf(error));
  }
  const { published, ...request } = prepared;
  const nodeId = registeredNodeId(view, attachment);
  if (!nodeId) return notOnNode(view, attachment);
  if (volume && volume.deletedAt === undefined && !volume.finalizers.includes(finalizer))
    return { action: { ...base, kind: 'protect-volume', volume } };
  const held = attachment.finalizers.includes(finalizer);
  const target = { ...published, nodeId };
  if (!held || attachment.nodeId !== nodeId || needsRecord(view, attachment))
    return { action: { ...base, kind: 'record', target } };
  return { action: { ...base, kind: 'publish', target, request: { ...request, nodeId } } };
}

/** The next step for one VolumeAttachment. */
export function decideAttachment(view: AttacherView, name: string): Outcome {
  const attachment = view.attachments.get(name);
  if (attachment?.driver !== view.driver) return SETTLED;
  if (attachment.deletedAt !== undefined) return decideDetach(view, attachment);
  const base = { attachment, intent: attachment.uid };
  if (!view.capabilities.has('PUBLISH_UNPUBLISH_VOLUME'))
    return attachment.attached ? SETTLED : { action: { ...base, kind: 'mark-attached' } };
  const changedId = decideChangedId(view, attachment);
  if (!attachment.attached || view.lost.has(attachment.uid)) return changedId ?? decideAttach(view, attachment);
  // external-attacher wrote no `published` annotation. Add it now, so that a detach works even if the volume is gone.
  const published = needsRecord(view, attachment) ? identify(view, attachment) : undefined;
  const nodeId = attachment.nodeId ?? registeredNodeId(view, attachment);
  if (!published || !nodeId) return changedId ?? SETTLED;
  return { action: { ...base, kind: 'record', bookkeeping: true, target: { ...published, nodeId } } };
}

export interface ReleaseVolume {
  readonly kind: 'release-volume';
  readonly volume: CsiVolume;
}

/** Whether a PersistentVolume no longer needs the attacher's finalizer. */
export function decideVolume(view: AttacherView, name: string): Decision<ReleaseVolume> {
  const volume = view.volumes.get(name);
  if (!volume?.finalizers.includes(finalizerOf(view.driver))) return SETTLED;
  const rolledBack = isMigratedType(volume.source.type) && volume.annotations[MIGRATED_TO] !== view.driver;
  if (volume.deletedAt === undefined && !rolledBack) return SETTLED;
  return view.attachments.by(attachmentsByVolume, name).length
    ? SETTLED
    : { action: { kind: 'release-volume', volume } };
}
