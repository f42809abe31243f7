import { internList, internMap } from './intern.ts';
import { metaOf, timeOf, type ProjectionOf } from './meta.ts';
import type { StringMap, WireObject } from './wire.ts';

/** A VolumeAttributesClass. */
export interface AttributesClass extends ProjectionOf<WireObject> {
  readonly deletedAt: number | undefined;
  readonly finalizers: readonly string[];
  readonly driver: string;
  readonly parameters: StringMap;
}

export function projectAttributesClass(
  wire: WireObject & { driverName: string; parameters?: StringMap },
): AttributesClass {
  return {
    ...metaOf(wire),
    deletedAt: timeOf(wire.metadata?.deletionTimestamp),
    finalizers: internList(wire.metadata?.finalizers),
    driver: wire.driverName,
    parameters: internMap(wire.parameters),
  };
}
