import type { CsiNode } from '../../pkg/model/csi-objects.ts';
import { SETTLED, type Decision } from '../../pkg/model/decision.ts';
import type { Kind } from '../../pkg/model/kinds.ts';
import { compareText, metaOf, type Meta } from '../../pkg/model/meta.ts';
import type { Index, Reader } from '../../pkg/model/reader.ts';
import { STORAGE_CAPACITIES } from '../../pkg/model/resources.ts';
import type { StringMap, WireStorageCapacity } from '../../pkg/model/wire.ts';
import { segmentId, segmentOf, topologyKeysOf } from './decide-topology.ts';
import type { LabelledNode, ProvisionerClass } from './view.ts';

export const capacityLabels = (driver: string): StringMap => ({
  'csi.storage.k8s.io/drivername': driver,
  'csi.storage.k8s.io/managed-by': 'external-provisioner',
});

export interface Capacity extends Meta {
  /** The pool that it describes. Absent if it is not ours to manage. */
  readonly pool: string | undefined;
  readonly whole: WireStorageCapacity | undefined;
}

/** The storage of one class in one topology segment, which has one CSIStorageCapacity. */
export interface Pool {
  readonly storageClass: ProvisionerClass;
  readonly segment: StringMap;
}

const poolKey = (className: string, segment: StringMap): string => `${className} ${segmentId(segment)}`;

export function capacitiesOf(driver: string, namespace: string): Kind<Capacity> {
  function project(wire: WireStorageCapacity): Capacity {
    const isOurs = Object.entries(capacityLabels(driver)).every(
      ([key, value]) => wire.metadata?.labels?.[key] === value,
    );
    if (!isOurs) return { ...metaOf(wire), pool: undefined, whole: undefined };
    const { metadata, storageClassName, nodeTopology, capacity, maximumVolumeSize } = wire;
    const whole = { metadata, storageClassName, nodeTopology, capacity, maximumVolumeSize };
    return { ...metaOf(wire), pool: poolKey(storageClassName, nodeTopology?.matchLabels ?? {}), whole };
  }
  return { resource: STORAGE_CAPACITIES, namespace, project };
}

export const byPool: Index<Capacity> = ({ pool }) => pool;

export function poolsOf(
  view: { driver: string; classes: Reader<ProvisionerClass>; nodes: Reader<LabelledNode>; csiNodes: Reader<CsiNode> },
  withImmediateBinding: boolean,
): Map<string, Pool> {
  const segments = [...view.csiNodes.values()].flatMap<StringMap>(
    (node) => segmentOf(view.nodes.get(node.name)?.labels ?? {}, topologyKeysOf(node, view.driver)) ?? [],
  );
  const pools = new Map<string, Pool>();
  for (const storageClass of view.classes.values())
    if (storageClass.provisioner === view.driver && (storageClass.waitsForConsumer || withImmediateBinding))
      for (const segment of segments) pools.set(poolKey(storageClass.name, segment), { storageClass, segment });
  return pools;
}

export type CapacityAction = { readonly key: string; readonly bookkeeping?: boolean } & (
  | { readonly kind: 'publish-capacity'; readonly pool: Pool; readonly capacity: Capacity | undefined }
  | { readonly kind: 'remove-capacity'; readonly capacity: Capacity }
);

export interface CapacityView {
  readonly pools: ReadonlyMap<string, Pool>;
  readonly capacities: Reader<Capacity>;
  /** Pools for which the driver has answered since they last changed, and since the last poll. */
  readonly measured: ReadonlySet<string>;
}

export function decideCapacity({ pools, capacities, measured }: CapacityView, key: string): Decision<CapacityAction> {
  const pool = pools.get(key);
  const objects = capacities.by(byPool, key).toSorted((a, b) => compareText(a.name, b.name));
  const [capacity, surplus] = pool ? objects : [undefined, objects[0]];
  if (surplus) return { action: { kind: 'remove-capacity', key, capacity: surplus } };
  if (!pool || (capacity && measured.has(key))) return SETTLED;
  // A poll is no news for the log, and no divergence in a dry run.
  return { action: { kind: 'publish-capacity', key, pool, capacity, bookkeeping: capacity !== undefined } };
}
