import { hasCode, isFinal } from '../../pkg/csi/errors.ts';
import { writeOutcome } from '../../pkg/csi/outcome.ts';
import { readSecrets } from '../../pkg/csi/secrets.ts';
import { conditionOf, resizeFinished, withConditions } from '../../pkg/model/claim-status.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { normal, warning } from '../../pkg/model/decision.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import type { ClaimStatusPatch } from '../../pkg/model/patch.ts';
import { toBytes, type Quantity } from '../../pkg/model/quantity.ts';
import { isWithNode, resizeOf } from '../../pkg/model/resize.ts';
import { PERSISTENT_VOLUME_CLAIMS, PODS } from '../../pkg/model/resources.ts';
import type { StringMap } from '../../pkg/model/wire.ts';
import { isReadOnly, type MountAction } from './decide-mount.ts';
import {
  mountOf,
  nodeCapability,
  publishContextOf,
  stagingTargetOf,
  withFailedMountEvent,
  type Mounter,
} from './mounter.ts';
import type { LocalPod, PodVolume } from './view.ts';

const podInfo = (pod: LocalPod): StringMap => ({
  'csi.storage.k8s.io/pod.name': pod.name,
  'csi.storage.k8s.io/pod.namespace': pod.namespace,
  'csi.storage.k8s.io/pod.uid': pod.uid,
  'csi.storage.k8s.io/serviceAccount.name': pod.serviceAccount,
  'csi.storage.k8s.io/ephemeral': 'false',
});

async function publish(mounter: Mounter, podVolume: PodVolume): Promise<void> {
  const { context, call, view, paths, records } = mounter;
  const { csi } = podVolume.spec;
  const mount = mountOf(podVolume);
  const wantsPodInfo = view.csiDrivers.get(view.driver)?.podInfoOnMount;
  const request = {
    volumeId: mount.handle,
    publishContext: publishContextOf(view, mount.handle),
    stagingTargetPath: stagingTargetOf(mounter, mount.handle),
    targetPath: paths.target(mount),
    volumeCapability: nodeCapability(view, podVolume),
    readonly: isReadOnly(podVolume),
    volumeContext: { ...csi.volumeAttributes, ...(wantsPodInfo && podInfo(podVolume.pod)) },
  };
  await records.saveMount(mount);
  const secrets = await readSecrets(context.client, csi.nodePublishSecretRef);
  paths.prepareTarget(mount);
  await call('NodePublishVolume', { ...request, secrets });
  if (mount.block) await paths.linkDevice(mount);
  records.noteMount({ ...mount, certain: true });
}

/** Writes to the claim's status, provided that it still waits for a node expansion to this size. */
function writeClaim(
  { claims }: Mounter,
  { claim }: PodVolume,
  size: Quantity,
  statusFor: (now: Claim) => ClaimStatusPatch | undefined,
) {
  const patchFor = (now: Claim) => {
    const handedOver = isWithNode(resizeOf(now));
    const status = handedOver && (now.allocated ?? size).nanos === size.nanos ? statusFor(now) : undefined;
    return status && { status };
  };
  return writeOutcome(claims, claim, patchFor, 'status');
}

async function askToExpand(mounter: Mounter, podVolume: PodVolume, bytes: bigint): Promise<void> {
  const { context, call, view, paths } = mounter;
  const mount = mountOf(podVolume);
  const reply = await call('NodeExpandVolume', {
    volumeId: mount.handle,
    volumePath: paths.target(mount),
    stagingTargetPath: stagingTargetOf(mounter, mount.handle),
    capacityRange: { requiredBytes: String(bytes) },
    volumeCapability: nodeCapability(view, podVolume, false),
    secrets: await readSecrets(context.client, podVolume.spec.csi.nodeExpandSecretRef),
  });
  // The reply's size is optional.
  const granted = BigInt(reply.capacityBytes ?? 0);
  if (granted && granted < bytes) throw new Error(`the driver reported ${granted} bytes, where ${bytes} were required`);
}

async function expand(mounter: Mounter, podVolume: PodVolume, size: Quantity): Promise<void> {
  const { context, records } = mounter;
  const resizeEvent = (event: typeof normal, reason: string, outcome: string): void => {
    const message = `MountVolume.NodeExpandVolume ${outcome}`;
    context.recorder.event(event(PODS, podVolume.pod, reason, message));
    context.recorder.event(event(PERSISTENT_VOLUME_CLAIMS, podVolume.claim, reason, message));
  };
  try {
    await askToExpand(mounter, podVolume, toBytes(size));
  } catch (error) {
    if (context.signal.aborted) throw error;
    resizeEvent(warning, 'VolumeResizeFailed', `failed for volume "${podVolume.volume.name}" : ${messageOf(error)}`);
    const infeasible = hasCode(error, 'InvalidArgument', 'OutOfRange', 'NotFound') && podVolume.claim.resizeStatus;
    const failed = { type: 'NodeResizeError', message: `failed to expand pvc with ${messageOf(error)}` };
    await writeClaim(mounter, podVolume, size, (now) => {
      if (!infeasible && (!isFinal(error) || conditionOf(now, failed.type)?.message === failed.message)) return;
      const allocatedResourceStatuses = infeasible ? { storage: 'NodeResizeInfeasible' } : undefined;
      return { allocatedResourceStatuses, conditions: withConditions(now, context.clock.now(), [], failed) };
    });
    throw error;
  }
  const record = records.volumes.get(podVolume.spec.csi.volumeHandle);
  if (record) await records.saveVolume({ ...record, bytes: String(toBytes(size)) });
  await writeClaim(mounter, podVolume, size, (now) => resizeFinished(now, size, context.clock.now()));
  resizeEvent(normal, 'FileSystemResizeSuccessful', `succeeded for volume "${podVolume.volume.name}"`);
}

export async function applyMount(mounter: Mounter, action: MountAction): Promise<unknown> {
  const { call, paths, records, claims } = mounter;
  switch (action.kind) {
    case 'publish':
      return withFailedMountEvent(mounter, () => [action.podVolume], 'SetUp', publish(mounter, action.podVolume));
    case 'unpublish': {
      const { record } = action;
      records.noteMount({ ...record, certain: false });
      await call('NodeUnpublishVolume', { volumeId: record.handle, targetPath: paths.target(record) });
      await paths.clearTarget(record, () => records.mountsOf(record.handle).length === 1);
      return records.removeMount(record);
    }
    case 'mark-expanding': {
      const status = { allocatedResourceStatuses: { storage: 'NodeResizeInProgress' } };
      return claims.patch(action.podVolume.claim, { status }, 'status');
    }
    case 'expand':
      return expand(mounter, action.podVolume, action.size);
  }
}
