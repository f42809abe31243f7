import type { Attachment } from '../model/attachment.ts';
import type { AttributesClass } from '../model/attributes-class.ts';
import type { DetailedNode, DetailedPod, Warning } from './details.ts';
import type { LeaderLease } from '../model/leader-lease.ts';
import type { Meta } from '../model/meta.ts';
import type { OwnerKind } from './finding.ts';
import type { Owner } from './owners.ts';
import type { Reader } from '../model/reader.ts';
import type { StatefulSet } from '../model/stateful-set.ts';
import type {
  DetailedClaim,
  DetailedDriver,
  DetailedVolume,
  DetailedClass,
  DetailedCsiNode,
  StorageCapacity,
  VolumeSnapshot,
} from './storage-details.ts';
import type { Usage } from '../model/usage.ts';

export interface ListScope {
  readonly namespace?: string;
  readonly fieldSelector?: string;
  readonly cached?: true;
}

/** The objects of one kind that `explain` or `doctor` has read. */
export interface SnapshotTable<T extends Meta> extends Reader<T> {
  /** Some read was forbidden, so an object that is not here may still exist. */
  readonly hidden: boolean;
  /** Why an object could not be read, by its key. */
  readonly malformed: ReadonlyMap<string, string>;
  /** The namespaces that have been listed whole. '' stands for all. */
  readonly listed: ReadonlySet<string>;
  /** Whether the object is known not to exist. False if it was never asked for, or could not be read. */
  lacks(key: string): boolean;
  /** Reads the objects that have these keys. For an explainer's `read`. */
  fetch(keys: Iterable<string>): Promise<void>;
  list(scope: ListScope): Promise<void>;
}

/** A part of the cluster at one moment: what each controller's explain.ts reads. */
export interface ClusterSnapshot {
  readonly now: number;
  readonly pods: SnapshotTable<DetailedPod>;
  readonly claims: SnapshotTable<DetailedClaim>;
  readonly volumes: SnapshotTable<DetailedVolume>;
  readonly nodes: SnapshotTable<DetailedNode>;
  readonly attachments: SnapshotTable<Attachment>;
  readonly drivers: SnapshotTable<DetailedDriver>;
  readonly csiNodes: SnapshotTable<DetailedCsiNode>;
  /** Read only for the namespaces that have claims named like a StatefulSet's. */
  readonly statefulSets: SnapshotTable<StatefulSet>;
  readonly classes: SnapshotTable<DetailedClass>;
  readonly capacities: SnapshotTable<StorageCapacity>;
  readonly volumeSnapshots: SnapshotTable<VolumeSnapshot>;
  readonly attributesClasses: SnapshotTable<AttributesClass>;
  readonly warnings: SnapshotTable<Warning>;
  readonly owners: Readonly<Record<OwnerKind, SnapshotTable<Owner>>>;
  /** How full each claim is, by its key, where that could be read. */
  readonly usage: ReadonlyMap<string, Usage>;
  readonly leases: SnapshotTable<LeaderLease>;
  /** Whether all that attach-detach reads is visible. If not, its decisions would take hidden objects for deleted. */
  readonly seesAttachments: boolean;
}
