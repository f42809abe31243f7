import { metaOf, timeOf, type Meta } from './meta.ts';
import { shareList, shareMap } from './share.ts';
import type { StringMap, WireObject } from './wire.ts';

/** A VolumeAttributesClass. */
export interface AttributesClass extends Meta {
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
    finalizers: shareList(wire.metadata?.finalizers),
    driver: wire.driverName,
    parameters: shareMap(wire.parameters),
  };
}
