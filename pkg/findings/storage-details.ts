import { projectCsiNode, type CsiNode } from '../model/csi-objects.ts';
import type { Kind } from '../model/kinds.ts';
import { metaOf, type Meta } from '../model/meta.ts';
import { tryParseQuantity, ZERO, type Quantity } from '../model/quantity.ts';
import * as api from '../model/resources.ts';
import { projectStorageClass, type StorageClass } from '../model/storage-class.ts';
import type {
  LabelSelector,
  NodeSelector,
  WireCsiNode,
  WireObject,
  WireStorageCapacity,
  WireStorageClass,
} from '../model/wire.ts';

/** The storage objects and fields that an explanation needs and no controller caches. */

export interface DetailedClass extends StorageClass {
  readonly allowedTopologies: NodeSelector | undefined;
}

export const DetailedClasses: Kind<DetailedClass> = {
  resource: api.STORAGE_CLASSES,
  project(wire: WireStorageClass) {
    const nodeSelectorTerms = (wire.allowedTopologies ?? []).map(({ matchLabelExpressions = [] }) => ({
      matchExpressions: matchLabelExpressions.map((expression) => ({ ...expression, operator: 'In' })),
    }));
    return {
      ...projectStorageClass(wire),
      allowedTopologies: nodeSelectorTerms.length ? { nodeSelectorTerms } : undefined,
    };
  },
};

export interface DetailedCsiNode extends CsiNode {
  /** How many volumes each driver can attach to the node, where it says. */
  readonly limits: ReadonlyMap<string, number | undefined>;
}

export const DetailedCsiNodes: Kind<DetailedCsiNode> = {
  resource: api.CSI_NODES,
  project(wire: WireCsiNode) {
    const drivers = Array.isArray(wire.spec.drivers) ? wire.spec.drivers : [];
    return {
      ...projectCsiNode(wire),
      limits: new Map(drivers.map(({ name, allocatable }) => [name, allocatable?.count])),
    };
  },
};

export interface StorageCapacity extends Meta {
  readonly className: string;
  /** No node can reach it if this is absent. */
  readonly topology: LabelSelector | undefined;
  /** The largest volume that the scheduler expects to fit. */
  readonly room: Quantity;
}

export const StorageCapacities: Kind<StorageCapacity> = {
  resource: api.STORAGE_CAPACITIES,
  project: (wire: WireStorageCapacity) => ({
    ...metaOf(wire),
    className: wire.storageClassName,
    topology: wire.nodeTopology,
    room: tryParseQuantity(wire.maximumVolumeSize ?? wire.capacity) ?? ZERO,
  }),
};

export interface VolumeSnapshot extends Meta {
  readonly ready: boolean;
  readonly error: string | undefined;
}

export const VolumeSnapshots: Kind<VolumeSnapshot> = {
  resource: api.VOLUME_SNAPSHOTS,
  optional: true,
  project: (wire: WireObject & { status?: { readyToUse?: boolean; error?: { message?: string } } }) => ({
    ...metaOf(wire),
    ready: wire.status?.readyToUse ?? false,
    error: wire.status?.error?.message,
  }),
};
