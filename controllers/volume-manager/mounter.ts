import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import type { Call } from '../../pkg/csi/driver.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import type { VolumeCapability } from '../../pkg/model/csi-messages.ts';
import { accessModeOf, capabilityOf } from '../../pkg/model/csi-volume.ts';
import { warning } from '../../pkg/model/decision.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { PODS } from '../../pkg/model/resources.ts';
import type { StringMap } from '../../pkg/model/wire.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import type { Paths } from './paths.ts';
import type { Records } from './records.ts';
import { attachmentNameOf, type ContextAttachment, type MountRecord, type NodeView, type PodVolume } from './view.ts';

/** What applying a step on a volume or a mount works with. */
export interface Mounter {
  readonly context: Context;
  readonly call: Call;
  readonly view: NodeView;
  readonly paths: Paths;
  readonly records: Records;
  readonly claims: CachedClient<Claim>;
  readonly attachments: CachedClient<ContextAttachment>;
}

export const mountOf = ({ pod, volume, spec }: PodVolume): MountRecord => ({
  handle: spec.csi.volumeHandle,
  podUid: pod.uid,
  volumeName: volume.name,
  block: spec.volumeMode === 'Block',
});

/** As a kubelet builds it: from the volume's first access mode alone. */
export function nodeCapability(
  { capabilities }: NodeView,
  { spec, pod }: PodVolume,
  withGroup = true,
): VolumeCapability {
  const mode = accessModeOf([spec.accessModes?.[0] ?? 'ReadWriteOnce'], capabilities.has('SINGLE_NODE_MULTI_WRITER'));
  const capability = capabilityOf(spec, mode);
  if (capability.mount && withGroup && capabilities.has('VOLUME_MOUNT_GROUP'))
    capability.mount.volumeMountGroup = pod.fsGroup?.toString();
  return capability;
}

export const publishContextOf = (view: NodeView, handle: string): StringMap | undefined =>
  view.attachments.get(attachmentNameOf(view, handle))?.publishContext;

export function stagingTargetOf({ records, paths }: Mounter, handle: string): string | undefined {
  const stagingPath = records.volumes.get(handle)?.stagingPath;
  return stagingPath && paths.staging(stagingPath);
}

/** Runs a step, and tells the pods that wait for it if it fails, in the words that a kubelet's event begins with. */
export async function withFailedMountEvent(
  { context }: Mounter,
  podVolumes: () => readonly PodVolume[],
  step: 'MountDevice' | 'SetUp',
  work: Promise<void>,
): Promise<void> {
  try {
    await work;
  } catch (error) {
    for (const { pod, volume } of context.signal.aborted ? [] : podVolumes()) {
      const message = `MountVolume.${step} failed for volume "${volume.name}" : ${messageOf(error)}`;
      context.recorder.event(warning(PODS, pod, 'FailedMount', message));
    }
    throw error;
  }
}
