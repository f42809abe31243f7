import { SETTLED, type Decision, type Wait } from '../../pkg/model/decision.ts';
import { csiDiskName } from '../../pkg/model/disk.ts';
import { attachmentsByVolume } from '../../pkg/model/indexes.ts';
import type { WaitReason } from '../../pkg/model/reasons.ts';
import {
  attachmentNameOf,
  attachRequired,
  podVolumesOfHandle,
  type ContextAttachment,
  type NodeView,
  type PodVolume,
  type VolumeRecord,
} from './view.ts';

export type VolumeAction =
  | { readonly kind: 'attach'; readonly podVolume: PodVolume }
  | { readonly kind: 'stage'; readonly podVolume: PodVolume }
  | { readonly kind: 'unstage'; readonly record: VolumeRecord; readonly stagingPath: string }
  | { readonly kind: 'detach'; readonly record: VolumeRecord; readonly attachment: ContextAttachment }
  | { readonly kind: 'forget'; readonly record: VolumeRecord };

const routine = (reason: WaitReason, message: string): Wait => ({ reason, message, routine: true });

/**
 * Why the volume may not be mounted yet. We add it to `volumesInUse` and then read `volumesAttached`. attach-detach
 * removes it from `volumesAttached` and then reads `volumesInUse`. So a mount and a detach cannot both go ahead.
 */
export function attachWait(view: NodeView, handle: string): Wait | undefined {
  if (!attachRequired(view)) return undefined;
  const disk = csiDiskName(view.driver, handle);
  const node = view.nodes.get(view.nodeName);
  if (!node?.inUse.has(disk) || view.dropping.has(disk))
    return routine('NotReportedInUse', 'the Node does not list the volume as in use yet');
  const attachment = view.attachments.get(attachmentNameOf(view, handle));
  if (!attachment?.attached || attachment.deletedAt !== undefined)
    return routine('NotAttached', attachment?.attachError ?? 'the volume is not attached yet');
  if (view.managed && !node.attached.has(disk))
    return routine('NotAttached', 'the Node does not list the volume as attached yet');
  return undefined;
}

function decideWanted(view: NodeView, podVolume: PodVolume): Decision<VolumeAction> {
  const handle = podVolume.spec.csi.volumeHandle;
  const record = view.records.volumes.get(handle);
  const wait = attachWait(view, handle);
  if (!view.managed && attachRequired(view) && wait?.reason !== 'NotReportedInUse') {
    const own = view.attachments.get(attachmentNameOf(view, handle));
    const [rival] =
      own || podVolume.volume.source.manyNodes ? [] : view.attachments.by(attachmentsByVolume, podVolume.volume.name);
    if (rival)
      return { wait: { reason: 'MultiAttach', message: `the volume is still attached to node ${rival.nodeName}` } };
    if (!own || !record) return { action: { kind: 'attach', podVolume } };
  }
  if (record?.certain) return SETTLED;
  return wait ? { wait } : { action: { kind: 'stage', podVolume } };
}

/** The next step for one volume as a whole: attaching and staging it, or the reverse. */
export function decideVolume(view: NodeView, handle: string): Decision<VolumeAction> {
  const [podVolume] = podVolumesOfHandle(view, handle);
  if (podVolume) return decideWanted(view, podVolume);
  const [damaged] = view.records.damageOf(handle);
  if (damaged) return { wait: { reason: 'DamagedRecord', message: `${damaged} cannot be read, so the volume stays` } };
  const record = view.records.volumes.get(handle);
  if (!record || view.records.mountsOf(handle).length) return SETTLED;
  if (record.stagingPath) return { action: { kind: 'unstage', record, stagingPath: record.stagingPath } };
  const attachment = view.managed ? undefined : view.attachments.get(attachmentNameOf(view, handle));
  if (!attachment) return { action: { kind: 'forget', record } };
  if (attachment.deletedAt === undefined) return { action: { kind: 'detach', record, attachment } };
  return { wait: routine('Detaching', attachment.detachError ?? 'the volume is being detached') };
}
