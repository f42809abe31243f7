import { setByUpstream, VOLUME_FIELDS } from './authorship.ts';
import { allowsManyNodes, csiDiskName, inTreeAttachableName, recyclablePathOf, type DiskName } from './disk.ts';
import { messageOf } from './error-text.ts';
import { csiSpecOf, MIGRATED_TYPES, type CsiSource } from './in-tree.ts';
import { internList, internMap, internText, internValue } from './intern.ts';
import { metaOf, timeOf, volumeAnnotations, type ProjectionOf } from './meta.ts';
import { BETA_STORAGE_CLASS, NOTED_POLICY, SAFE_TO_DETACH, VOLUME_NODES } from './names.ts';
import { storageOf, ZERO, type Quantity } from './quantity.ts';
import type { NodeSelector, StringMap, WireVolume } from './wire.ts';

export interface ClaimRef {
  readonly namespace: string;
  readonly name: string;
  /** Empty while the volume is only reserved for a claim of this name. */
  readonly uid: string;
}

export interface VolumeSource {
  /** The source's field in the spec: `csi`, `nfs`, `awsElasticBlockStore` and so on. */
  readonly type: string;
  /** The CSI driver that serves it, natively or through migration. */
  readonly driver?: string;
  readonly manyNodes: boolean;
  /** A CSI volume that says that it is a file share. Some drivers serve both these and block disks. */
  readonly isFileShare?: boolean;
  /** Why a migrated source cannot be translated. */
  readonly error?: string;
}

/** What outlives a Node that had an iSCSI or Fibre Channel disk, whose only other record is on that Node. */
export interface NodeNotes {
  /** The nodes that may have the disk mounted. */
  readonly nodes: readonly string[];
  /** A deleted node that an operator has declared to be off. */
  readonly declaredSafe: string | undefined;
  /** The class's policy, for when both the class and the Node, with its record, are gone. */
  readonly forceDetachAfter: string | undefined;
}

/** A PersistentVolume. */
export interface Volume extends ProjectionOf<WireVolume> {
  readonly deletedAt: number | undefined;
  readonly finalizers: readonly string[];
  readonly labels: StringMap;
  readonly annotations: StringMap;
  readonly capacity: Quantity;
  readonly accessModes: readonly string[];
  readonly className: string;
  readonly attributesClass: string;
  readonly volumeMode: string;
  readonly reclaimPolicy: string;
  readonly nodeAffinity: NodeSelector | undefined;
  readonly claimRef: ClaimRef | undefined;
  readonly source: VolumeSource;
  /** Set if the volume is of a type that gets attached. */
  readonly disk: DiskName | undefined;
  /** For iSCSI and Fibre Channel, once attach-detach or an operator has written them. */
  readonly nodeNotes: NodeNotes | undefined;
  readonly recyclablePath: string | undefined;
  readonly phase: string;
  readonly phaseSince: number | undefined;
  readonly message: string;
  /** Bits of `VOLUME_FIELDS`. */
  readonly setByUpstream: number;
}

const SOURCE_TYPES = [
  ...['csi', 'nfs', 'hostPath', 'local', 'iscsi', 'fc', 'flexVolume', ...Object.keys(MIGRATED_TYPES)],
  ...['cephfs', 'rbd', 'glusterfs', 'flocker', 'quobyte', 'scaleIO', 'storageos', 'photonPersistentDisk'],
];

const isFileShare = ({ volumeHandle, fsType, volumeAttributes }: CsiSource): boolean =>
  volumeHandle.startsWith('file:') || fsType?.startsWith('nfs') === true || volumeAttributes?.protocol === 'file';

function readSource(wire: WireVolume): { source: VolumeSource; disk?: DiskName } {
  const spec = wire.spec ?? {};
  const type = SOURCE_TYPES.find((candidate) => candidate in spec) ?? 'unknown';
  try {
    const translated = csiSpecOf(wire);
    const source = {
      type,
      driver: translated?.csi.driver,
      manyNodes: allowsManyNodes((translated ?? spec).accessModes ?? []),
      isFileShare: translated && isFileShare(translated.csi),
    };
    return {
      source,
      disk: translated ? csiDiskName(translated.csi.driver, translated.csi.volumeHandle) : inTreeAttachableName(spec),
    };
  } catch (error) {
    return { source: { type, manyNodes: false, error: messageOf(error) } };
  }
}

function nodeNotesOf(annotations: StringMap = {}): NodeNotes | undefined {
  const { [VOLUME_NODES]: nodes, [SAFE_TO_DETACH]: declaredSafe, [NOTED_POLICY]: forceDetachAfter } = annotations;
  if (nodes === undefined && declaredSafe === undefined) return undefined;
  return { nodes: nodes ? nodes.split(',') : [], declaredSafe: declaredSafe?.trim(), forceDetachAfter };
}

export function projectVolume(wire: WireVolume): Volume {
  const { metadata = {}, spec = {}, status = {} } = wire;
  const { name, uid, resourceVersion } = metaOf(wire);
  const { source, disk } = readSource(wire);
  const { claimRef } = spec;
  return {
    name,
    namespace: '',
    uid,
    resourceVersion,
    deletedAt: timeOf(metadata.deletionTimestamp),
    finalizers: internList(metadata.finalizers),
    labels: internMap(metadata.labels),
    annotations: volumeAnnotations(wire),
    capacity: storageOf(spec.capacity) ?? ZERO,
    accessModes: internList(spec.accessModes),
    className: internText(metadata.annotations?.[BETA_STORAGE_CLASS] ?? spec.storageClassName ?? ''),
    attributesClass: internText(spec.volumeAttributesClassName ?? ''),
    volumeMode: spec.volumeMode ?? 'Filesystem',
    reclaimPolicy: spec.persistentVolumeReclaimPolicy ?? 'Retain',
    nodeAffinity: spec.nodeAffinity?.required && internValue(spec.nodeAffinity.required),
    claimRef: claimRef && {
      namespace: internText(claimRef.namespace ?? ''),
      name: claimRef.name ?? '',
      uid: claimRef.uid ?? '',
    },
    source: internValue(source),
    disk,
    nodeNotes: nodeNotesOf(metadata.annotations),
    recyclablePath: recyclablePathOf(spec),
    phase: status.phase ?? 'Pending',
    phaseSince: timeOf(status.lastPhaseTransitionTime),
    message: status.message ?? '',
    setByUpstream: setByUpstream(wire, VOLUME_FIELDS),
  };
}
