import { conditionOf } from '../../pkg/model/claim-status.ts';
import { SETTLED, warning, type Decision } from '../../pkg/model/decision.ts';
import { keyOf, splitKey } from '../../pkg/model/meta.ts';
import { NODE_EXPANSION_NOT_REQUIRED } from '../../pkg/model/names.ts';
import { toBytes, type Quantity } from '../../pkg/model/quantity.ts';
import { PODS } from '../../pkg/model/resources.ts';
import { attachWait } from './decide-volume.ts';
import { keyOfUse, livePod, usesOfPod, usesOfVolume, type MountRecord, type NodeView, type Use } from './view.ts';

export type MountAction =
  | { readonly kind: 'publish'; readonly use: Use }
  | { readonly kind: 'unpublish'; readonly record: MountRecord }
  | { readonly kind: 'mark-expanding'; readonly use: Use }
  | { readonly kind: 'expand'; readonly use: Use; readonly size: Quantity; readonly intent: string };

export const isReadOnly = ({ pod, claim, spec }: Use): boolean =>
  spec.csi.readOnly === true || !pod.writableClaims.includes(keyOf(claim));

const warnAndWait = ({ pod }: Use, event: string, reason: string, message: string): Decision<never> => ({
  wait: { reason, message },
  notices: [warning(PODS, pod, event, message)],
});

/** The size to which this node must grow the volume now, if any. */
function sizeDue(view: NodeView, { claim, volume, spec }: Use): Quantity | undefined {
  if (claim.resizeStatus === 'NodeResizePending' || claim.resizeStatus === 'NodeResizeInProgress')
    return claim.allocated ?? volume.capacity;
  if (claim.resizeStatus) return undefined;
  // A resizer from before the status protocol hands over with the condition alone.
  if (!claim.allocated && conditionOf(claim, 'FileSystemResizePending')) return volume.capacity;
  // Every node grows its own view of a shared volume, also after another has finished the claim.
  const shared = claim.accessModes.includes('ReadWriteMany') && !(NODE_EXPANSION_NOT_REQUIRED in claim.annotations);
  const known = view.records.volumes.get(spec.csi.volumeHandle)?.bytes;
  const behind = known !== undefined && claim.capacity && toBytes(claim.capacity) > BigInt(known);
  return shared && behind && view.capabilities.has('EXPAND_VOLUME') ? claim.capacity : undefined;
}

function decideGrowth(view: NodeView, use: Use): Decision<MountAction> {
  const size = sizeDue(view, use);
  if (!size || use.volume.capacity.nanos < size.nanos) return SETTLED;
  // Of the pods that could, only the first grows the volume.
  const [first] = usesOfVolume(view, use.spec.csi.volumeHandle)
    .filter((each) => each.claim.uid === use.claim.uid && !isReadOnly(each))
    .map(keyOfUse)
    .filter((key) => view.records.mounts.get(key)?.certain);
  if (first !== keyOfUse(use)) return SETTLED;
  if (!view.capabilities.has('EXPAND_VOLUME'))
    return warnAndWait(use, 'VolumeResizeFailed', 'DriverCannotExpand', `${view.driver} cannot expand on a node`);
  if (use.claim.resizeStatus === 'NodeResizePending') return { action: { kind: 'mark-expanding', use } };
  return { action: { kind: 'expand', use, size, intent: size.text } };
}

/** The next step for one volume of one pod. */
export function decideMount(view: NodeView, key: string): Decision<MountAction> {
  const { namespace: podUid, name: volumeName } = splitKey(key);
  const record = view.records.mounts.get(key);
  const pod = livePod(view, podUid);
  if (!pod) return record ? { action: { kind: 'unpublish', record } } : SETTLED;
  // A live pod keeps what it has, even if its claim or volume has gone or changed.
  const use = usesOfPod(view, pod).find(({ volume }) => volume.name === volumeName);
  const handle = use?.spec.csi.volumeHandle;
  if (!use || handle === undefined || (record && record.handle !== handle)) return SETTLED;
  if (record?.certain) return decideGrowth(view, use);

  const wait = attachWait(view, handle);
  if (wait || !view.records.volumes.get(handle)?.certain) return SETTLED;
  const taken = !record && view.records.mountsOf(handle).some((other) => other.podUid !== podUid);
  if (taken && use.spec.accessModes?.includes('ReadWriteOncePod')) {
    const message = `volume "${volumeName}" uses the ReadWriteOncePod access mode and is already in use by another pod`;
    return warnAndWait(use, 'FailedMount', 'InUseByAnotherPod', message);
  }
  return { action: { kind: 'publish', use } };
}
