import { readSecrets } from '../../pkg/csi/secrets.ts';
import { csiDiskName } from '../../pkg/model/disk.ts';
import { toBytes } from '../../pkg/model/quantity.ts';
import type { WireAttachment } from '../../pkg/model/wire.ts';
import type { VolumeAction } from './decide-volume.ts';
import { mountOf, nodeCapability, publishContextOf, withFailedMountEvent, type Mounter } from './mounter.ts';
import { attachmentNameOf, attachRequired, podVolumesOfHandle, type PodVolume } from './view.ts';

async function stage(mounter: Mounter, podVolume: PodVolume, stillDue: () => boolean): Promise<void> {
  const { context, call, view, paths, records, attachments } = mounter;
  const { csi } = podVolume.spec;
  const handle = csi.volumeHandle;
  const stages = view.capabilities.has('STAGE_UNSTAGE_VOLUME');
  const attachable = attachRequired(view);
  const secrets = stages ? await readSecrets(context.client, csi.nodeStageSecretRef) : undefined;
  if (attachable) await attachments.refresh(attachmentNameOf(view, handle));
  if (!stillDue()) return;
  const before = records.volumes.get(handle);
  const record = {
    handle,
    attachable,
    stagingPath:
      before?.stagingPath ?? (stages ? paths.newStagingPath(view.driver, handle, mountOf(podVolume)) : undefined),
    devicePath: view.nodes.get(view.nodeName)?.devicePaths?.[csiDiskName(view.driver, handle)],
    bytes: before?.bytes ?? String(toBytes(podVolume.claim.capacity ?? podVolume.volume.capacity)),
  };
  const publishContext = publishContextOf(view, handle);
  await records.saveVolume(record);
  if (record.stagingPath) {
    await paths.prepareStaging(record.stagingPath);
    await call('NodeStageVolume', {
      volumeId: handle,
      publishContext,
      stagingTargetPath: paths.staging(record.stagingPath),
      volumeCapability: nodeCapability(view, podVolume),
      volumeContext: csi.volumeAttributes,
      secrets,
    });
  }
  records.noteVolume({ ...record, certain: true });
}

async function attach({ view, records, attachments }: Mounter, { spec, volume }: PodVolume): Promise<void> {
  const handle = spec.csi.volumeHandle;
  const name = attachmentNameOf(view, handle);
  await records.saveVolume({ ...records.volumes.get(handle), handle, attachable: true, certain: false });
  if (attachments.get(name)) return;
  await attachments.create<WireAttachment>({
    metadata: { name },
    spec: { attacher: view.driver, nodeName: view.nodeName, source: { persistentVolumeName: volume.name } },
  });
}

export async function applyVolume(
  mounter: Mounter,
  action: VolumeAction,
  decideAgain: () => VolumeAction | undefined,
): Promise<void> {
  const { call, view, paths, records, attachments } = mounter;
  switch (action.kind) {
    case 'attach':
      return attach(mounter, action.podVolume);
    case 'stage': {
      const work = stage(mounter, action.podVolume, () => decideAgain()?.kind === 'stage');
      return withFailedMountEvent(
        mounter,
        () => podVolumesOfHandle(view, action.podVolume.spec.csi.volumeHandle),
        'MountDevice',
        work,
      );
    }
    case 'unstage': {
      const { record, stagingPath } = action;
      records.noteVolume({ ...record, certain: false });
      await call('NodeUnstageVolume', { volumeId: record.handle, stagingTargetPath: paths.staging(stagingPath) });
      await paths.clearStaging(stagingPath);
      return records.saveVolume({ handle: record.handle, attachable: record.attachable });
    }
    case 'detach':
      records.noteVolume({ ...action.record, certain: false });
      return attachments.delete(action.attachment);
    case 'forget':
      // A create that got no reply may still have made the attachment.
      if (!view.managed) await attachments.refresh(attachmentNameOf(view, action.record.handle));
      if (decideAgain()?.kind === 'forget') await records.removeVolume(action.record);
  }
}
