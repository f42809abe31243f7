import { attachmentRef, diskOf as csiDiskOf, MANAGED, OUT_OF_SERVICE } from '../support/world.ts';

/** The simulation's own reading of API objects. It shares no code with the product's, which it judges. */
export const [PV, PVC, VA] = ['persistentvolumes', 'persistentvolumeclaims', 'volumeattachments'];
export const NAMESPACE = 'apps';
export const LEASE_NAMESPACE = 'system';
export const POLICY = 'volume-controllers/force-detach-after';
export const FAILOVER_AFTER = 'volume-controllers/failover-after';
export const SAFE_TO_DETACH = 'volume-controllers/safe-to-detach';
export const PRE_RESIZE = 'volume.alpha.kubernetes.io/pre-resize-capacity';
export const REPLACING_OWNERS = ['StatefulSet', 'ReplicaSet', 'Job'];
const RECORD = 'volume-controllers/attachment';

export const nameOf = (object) => object.metadata.name;
export const isDeleting = (object) => object.metadata.deletionTimestamp !== undefined;
/** Whether a change is the one that asks for its object's deletion. */
export const isDeletion = ({ before, after }) => before && !isDeleting(before) && (!after || isDeleting(after));
export const readyStatusOf = (node) => node?.status.conditions[0].status;
export const isReady = (node) => readyStatusOf(node) === 'True';
export const ownerOf = (pod) => pod.metadata.ownerReferences?.[0].kind;
export const hasFailed = (pod) => pod?.status.phase === 'Failed';
export const hasEnded = (pod) => pod.status.phase === 'Succeeded' || hasFailed(pod);
export const isFenced = (node) => node?.spec.taints?.some(({ key }) => key === OUT_OF_SERVICE.key) ?? false;
export const listed = (node) => node?.status.volumesAttached?.map(({ name }) => name) ?? [];
export const inUse = (node) => node?.status.volumesInUse ?? [];
export const isAttached = (attachment) => attachment?.status.attached === true && !isDeleting(attachment);
export const isDeclaredSafe = (attachment) => attachment?.metadata.annotations?.[SAFE_TO_DETACH] === 'true';
export const isMarked = (pod) => pod?.status.conditions?.some(({ type }) => type.endsWith('/FailingOver')) ?? false;
export const birthOf = (object) => parseInt(object.metadata.uid.slice('uid-'.length));
export const recordOf = (attachment) => JSON.parse(attachment?.metadata.annotations?.[RECORD] ?? 'null');
export const recordsOf = (node) => JSON.parse(node?.metadata.annotations?.[`${RECORD}s`] ?? '[]');
/** What attach-detach, and not the binder, writes on a volume. */
export const notesOf = (volume) =>
  ['nodes', 'noted-force-detach-after']
    .map((name) => volume?.metadata.annotations?.[`volume-controllers/${name}`])
    .join(' ');
export const claimKeysOf = (pod) =>
  pod.spec.volumes.map((each) => `${NAMESPACE}/${each.persistentVolumeClaim.claimName}`);
export const gibibytes = (resources) => parseInt(resources?.storage ?? '0');

export function diskOf(volume) {
  const { iscsi } = volume.spec;
  return iscsi ? `kubernetes.io/iscsi/${iscsi.targetPortal}:${iscsi.iqn}:${iscsi.lun}` : csiDiskOf(volume);
}

/** Whether a pod still has a hold on its volumes, given its Node. */
export function isLive(pod, node) {
  if (!pod || hasEnded(pod)) return false;
  return !isDeleting(pod) || (pod.status.phase === 'Running' && (isReady(node) || !isFenced(node)));
}

export const nodeObject = (name, conditions, volumesInUse) => ({
  metadata: { name, annotations: { [MANAGED]: 'true' } },
  spec: {},
  status: { conditions, volumesInUse },
});

export const volumeObject = (name, { source, accessModes, className, size = 1 }, { annotations, ...spec } = {}) => ({
  metadata: { name, annotations },
  spec: { ...source, accessModes, storageClassName: className, capacity: { storage: `${size}Gi` }, ...spec },
});

export const claimObject = (name, { accessModes, className }, volumeName) => ({
  metadata: { name, namespace: NAMESPACE },
  spec: { accessModes, storageClassName: className, resources: { requests: { storage: '1Gi' } }, volumeName },
});

export const podObject = (name, nodeName, claimNames, owner = undefined) => ({
  metadata: { name, namespace: NAMESPACE, ownerReferences: owner && [{ kind: owner, controller: true }] },
  spec: {
    nodeName,
    volumes: claimNames.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } })),
  },
});

export function attachmentNameOf(disk, nodeName) {
  disk.names ??= {};
  return (disk.names[nodeName] ??= nameOf(attachmentRef({ spec: disk.source }, { metadata: { name: nodeName } })));
}

export const attachmentObject = (name, disk, volumeName, nodeName) => ({
  metadata: { name },
  spec: { attacher: disk.source.csi.driver, nodeName, source: { persistentVolumeName: volumeName } },
});
