import { internList } from './intern.ts';
import { metaOf, type Meta } from './meta.ts';
import type { WireCsiDriver, WireCsiNode } from './wire.ts';

export interface CsiDriver extends Meta {
  readonly attachRequired: boolean;
  readonly podInfoOnMount: boolean;
}

export function projectCsiDriver(wire: WireCsiDriver): CsiDriver {
  return {
    ...metaOf(wire),
    attachRequired: wire.spec.attachRequired ?? true,
    podInfoOnMount: wire.spec.podInfoOnMount ?? false,
  };
}

export interface CsiNode extends Meta {
  /** The ID by which each registered driver knows the node. */
  readonly nodeIds: ReadonlyMap<string, string>;
  /** By driver, the node labels that say which of its volumes the node can reach. Sorted. */
  readonly topologyKeys: ReadonlyMap<string, readonly string[]>;
}

export function projectCsiNode(wire: WireCsiNode): CsiNode {
  // The API server sends null for a CSINode without drivers.
  const drivers = Array.isArray(wire.spec.drivers) ? wire.spec.drivers : [];
  return {
    ...metaOf(wire),
    nodeIds: new Map(drivers.map(({ name, nodeID }) => [name, nodeID])),
    topologyKeys: new Map(drivers.map(({ name, topologyKeys }) => [name, internList(topologyKeys?.toSorted())])),
  };
}
