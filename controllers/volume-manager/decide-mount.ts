import { SETTLED, warning, type Decision } from '../../pkg/model/decision.ts';
import { keyOf, splitKey } from '../../pkg/model/meta.ts';
import { NODE_EXPANSION_NOT_REQUIRED } from '../../pkg/model/names.ts';
import { toBytes, type Quantity } from '../../pkg/model/quantity.ts';
import type { WaitReason } from '../../pkg/model/reasons.ts';
import { resizeOf } from '../../pkg/model/resize.ts';
import { PODS } from '../../pkg/model/resources.ts';
import { attachWait } from './decide-volume.ts';
import {
  keyOfPodVolume,
  livePod,
  podVolumesOfHandle,
  volumesOfPod,
  type MountRecord,
  type NodeView,
  type PodVolume,
} from './view.ts';

export type MountAction =
  | { readonly kind: 'publish'; readonly podVolume: PodVolume }
  | { readonly kind: 'unpublish'; readonly record: MountRecord }
  | { readonly kind: 'mark-expanding'; readonly podVolume: PodVolume }
  | { readonly kind: 'expand'; readonly podVolume: PodVolume; readonly size: Quantity; readonly intent: string };

export const isReadOnly = ({ pod, claim, spec }: PodVolume): boolean =>
  spec.csi.readOnly === true || !pod.writableClaims.includes(keyOf(claim));

const warnAndWait = ({ pod }: PodVolume, event: string, reason: WaitReason, message: string): Decision<never> => ({
  wait: { reason, message },
  events: [warning(PODS, pod, event, message)],
});

/** The size to which this node must grow the volume now, if any. */
function sizeDue(view: NodeView, { claim, volume, spec }: PodVolume): Quantity | undefined {
  const { stage } = resizeOf(claim);
  if (stage === 'NodeResizePending' || stage === 'NodeResizeInProgress') return claim.allocated ?? volume.capacity;
  if (claim.resizeStatus) return undefined;
  // Every node grows its own view of a shared volume, also after another has finished the claim.
  const shared = claim.accessModes.includes('ReadWriteMany') && !(NODE_EXPANSION_NOT_REQUIRED in claim.annotations);
  const known = view.records.volumes.get(spec.csi.volumeHandle)?.bytes;
  const behind = known !== undefined && claim.capacity && toBytes(claim.capacity) > BigInt(known);
  return shared && behind && view.capabilities.has('EXPAND_VOLUME') ? claim.capacity : undefined;
}

function decideGrowth(view: NodeView, podVolume: PodVolume): Decision<MountAction> {
  const size = sizeDue(view, podVolume);
  if (!size || podVolume.volume.capacity.nanos < size.nanos) return SETTLED;
  // Of the pods that have it mounted for writing, only the first grows the volume, or each would call NodeExpandVolume.
  const [first] = podVolumesOfHandle(view, podVolume.spec.csi.volumeHandle)
    .filter((each) => each.claim.uid === podVolume.claim.uid && !isReadOnly(each))
    .map(keyOfPodVolume)
    .filter((key) => view.records.mounts.get(key)?.certain);
  if (first !== keyOfPodVolume(podVolume)) return SETTLED;
  if (!view.capabilities.has('EXPAND_VOLUME'))
    return warnAndWait(podVolume, 'VolumeResizeFailed', 'DriverCannotExpand', `${view.driver} cannot expand on a node`);
  if (podVolume.claim.resizeStatus === 'NodeResizePending') return { action: { kind: 'mark-expanding', podVolume } };
  return { action: { kind: 'expand', podVolume, size, intent: size.text } };
}

/** The next step for one volume of one pod. */
export function decideMount(view: NodeView, key: string): Decision<MountAction> {
  const { namespace: podUid, name: volumeName } = splitKey(key);
  const record = view.records.mounts.get(key);
  const pod = livePod(view, podUid);
  if (!pod) return record ? { action: { kind: 'unpublish', record } } : SETTLED;
  // A live pod keeps what it has, even if its claim or volume has gone or changed.
  const podVolume = volumesOfPod(view, pod).find(({ volume }) => volume.name === volumeName);
  const handle = podVolume?.spec.csi.volumeHandle;
  if (!podVolume || handle === undefined || (record && record.handle !== handle)) return SETTLED;
  if (record?.certain) return decideGrowth(view, podVolume);

  const wait = attachWait(view, handle);
  if (wait || !view.records.volumes.get(handle)?.certain) return SETTLED;
  const taken = !record && view.records.mountsOf(handle).some((other) => other.podUid !== podUid);
  if (taken && podVolume.spec.accessModes?.includes('ReadWriteOncePod')) {
    const message = `volume "${volumeName}" uses the ReadWriteOncePod access mode and is already in use by another pod`;
    return warnAndWait(podVolume, 'FailedMount', 'InUseByAnotherPod', message);
  }
  return { action: { kind: 'publish', podVolume } };
}
