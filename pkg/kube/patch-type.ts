import type { Resource } from '../model/resources.ts';
import { isJsonObject } from '../model/wire.ts';

/** Custom resources answer 415 to a strategic patch, and some of them are in groups under k8s.io too. */
const BUILT_IN_GROUP = /^(v1$|(apps|batch|storage\.k8s\.io|coordination\.k8s\.io)\/)/;

/** A list that Kubernetes declares no merge strategy for. */
const REPLACED_WHOLE = 'accessModes';

/** A strategic patch reads a key that starts with `$` as a directive, and merges some lists. */
function meansTheSameEitherWay(patch: object): boolean {
  return Object.entries(patch).every(([key, value]) => {
    if (key.startsWith('$')) return false;
    return Array.isArray(value) ? key === REPLACED_WHOLE : !isJsonObject(value) || meansTheSameEitherWay(value);
  });
}

/**
 * The content type under which to send a JSON merge patch. The API server applies a strategic one in half the time,
 * because it need not turn the object into JSON and back.
 */
export function patchType({ apiVersion }: Resource, patch: object): string {
  const isStrategic = BUILT_IN_GROUP.test(apiVersion) && meansTheSameEitherWay(patch);
  return `application/${isStrategic ? 'strategic-' : ''}merge-patch+json`;
}
