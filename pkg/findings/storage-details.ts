import { projectClaim, type Claim } from '../model/claim.ts';
import { projectCsiDriver, projectCsiNode, type CsiDriver, type CsiNode } from '../model/csi-objects.ts';
import { CsiVolumes, type CsiVolume } from '../model/csi-volume.ts';
import { internList } from '../model/intern.ts';
import { finalizerAuthorsOf, type HasFinalizers } from './finalizers.ts';
import { healthOf, type HealthCondition, type WireHealth } from './health.ts';
import type { Kind } from '../model/kinds.ts';
import { keyOf, metaOf, timeOf, type Meta } from '../model/meta.ts';
import { tryParseQuantity, ZERO, type Quantity } from '../model/quantity.ts';
import * as api from '../model/resources.ts';
import { projectStorageClass, type StorageClass } from '../model/storage-class.ts';
import type {
  LabelSelector,
  NodeSelector,
  StringMap,
  WireClaim,
  WireCsiDriver,
  WireVolume,
  WireCsiNode,
  WireObject,
  WireStorageCapacity,
  WireStorageClass,
} from '../model/wire.ts';

/** The storage objects and fields that an explanation needs and no controller caches. */

export interface DetailedClaim extends Claim, HasFinalizers {
  readonly health: readonly HealthCondition[];
}

export const DetailedClaims: Kind<DetailedClaim> = {
  resource: api.PERSISTENT_VOLUME_CLAIMS,
  project: (wire: WireClaim & { status?: { healthStatus?: WireHealth } }) => ({
    ...projectClaim(wire),
    finalizerAuthors: finalizerAuthorsOf(wire),
    health: healthOf(wire.status?.healthStatus),
  }),
};

export interface DetailedVolume extends CsiVolume, HasFinalizers {
  readonly createdAt: number;
  readonly mountOptions: readonly string[];
}

export const DetailedVolumes: Kind<DetailedVolume> = {
  resource: api.PERSISTENT_VOLUMES,
  project(wire: WireVolume) {
    const volume = CsiVolumes.project(wire as never);
    return (
      volume && {
        ...volume,
        finalizerAuthors: finalizerAuthorsOf(wire),
        createdAt: timeOf(wire.metadata?.creationTimestamp) ?? 0,
        mountOptions: internList(wire.spec?.mountOptions),
      }
    );
  },
};

export interface DetailedDriver extends CsiDriver {
  readonly fsGroupPolicy: string | undefined;
}

export const DetailedDrivers: Kind<DetailedDriver> = {
  resource: api.CSI_DRIVERS,
  project: (wire: WireCsiDriver) => ({ ...projectCsiDriver(wire), fsGroupPolicy: wire.spec.fsGroupPolicy }),
};

export interface DetailedClass extends StorageClass {
  /** The parameters that name Secrets. */
  readonly secretParameters: StringMap;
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
      secretParameters: Object.fromEntries(
        Object.entries(wire.parameters ?? {}).filter(([key]) => /-secret-name(space)?$/.test(key)),
      ),
      allowedTopologies: nodeSelectorTerms.length ? { nodeSelectorTerms } : undefined,
    };
  },
};

export interface DetailedCsiNode extends CsiNode {
  /** How many volumes each driver can attach to the node, where it says. */
  readonly limits: ReadonlyMap<string, number | undefined>;
  readonly health: readonly HealthCondition[];
}

export const DetailedCsiNodes: Kind<DetailedCsiNode> = {
  resource: api.CSI_NODES,
  project(wire: WireCsiNode & { status?: { storageHealth?: WireHealth[] } }) {
    const drivers = Array.isArray(wire.spec.drivers) ? wire.spec.drivers : [];
    return {
      ...projectCsiNode(wire),
      limits: new Map(drivers.map(({ name, allocatable }) => [name, allocatable?.count])),
      health: healthOf(wire.status?.storageHealth),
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
  readonly restoreSize: Quantity | undefined;
  /** The key of the claim that it is taken of. */
  readonly source: string | undefined;
}

interface WireSnapshot extends WireObject {
  spec?: { source?: { persistentVolumeClaimName?: string } };
  status?: { readyToUse?: boolean; restoreSize?: string | number; error?: { message?: string } };
}

export const VolumeSnapshots: Kind<VolumeSnapshot> = {
  resource: api.VOLUME_SNAPSHOTS,
  optional: true,
  project(wire: WireSnapshot) {
    const name = wire.spec?.source?.persistentVolumeClaimName;
    return {
      ...metaOf(wire),
      ready: wire.status?.readyToUse ?? false,
      error: wire.status?.error?.message,
      restoreSize: tryParseQuantity(wire.status?.restoreSize?.toString()),
      source: name && keyOf({ namespace: wire.metadata?.namespace, name }),
    };
  },
};
