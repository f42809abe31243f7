import { quoted, readSize } from './growth.ts';
import { internValue } from './intern.ts';
import type { Kind } from './kinds.ts';
import { metaOf, timeOf, type Meta } from './meta.ts';
import { CLAIM_SIZES } from './names.ts';
import { storageOf, ZERO, type Quantity } from './quantity.ts';
import { STATEFUL_SETS } from './resources.ts';
import type { LabelSelector, WireStatefulSet } from './wire.ts';

export interface ClaimTemplate {
  readonly name: string;
  /** The larger of its own size and the one in the set's `claim-sizes`. */
  readonly size: Quantity;
  readonly isAnnotated: boolean;
}

/** A StatefulSet, as far as it decides the size of its claims. */
export interface StatefulSet extends Meta {
  readonly deletedAt: number | undefined;
  readonly selector: LabelSelector;
  readonly firstOrdinal: number;
  readonly replicas: number;
  readonly templates: readonly ClaimTemplate[];
  /** The annotation as it is written. */
  readonly claimSizes: string | undefined;
  /** What is wrong with the first entry that cannot be used. The other entries still count. */
  readonly claimSizesError: string | undefined;
}

export const MAX_CLAIM_SIZES_LENGTH = 4096;

/** Reads `data=20Gi,wal=5Gi`. The chart's files/growth-policies.yaml reads the same format. */
export function readClaimSizes(text: string, templateNames: readonly string[]) {
  const sizes = new Map<string, Quantity>();
  if (text.length > MAX_CLAIM_SIZES_LENGTH)
    return { sizes, error: `it is longer than the limit of ${MAX_CLAIM_SIZES_LENGTH} characters` };
  const seen = new Set<string>();
  let error: string | undefined;
  for (const entry of text.split(',').filter((each) => each.trim())) {
    const [name = '', value = '', ...more] = entry.split('=').map((part) => part.trim());
    const size = more.length ? undefined : readSize(value);
    if (seen.has(name)) {
      // Growth cannot be undone, so neither size is taken.
      sizes.delete(name);
      error ??= `it names ${quoted(name)} twice`;
    } else if (!size) error ??= `${quoted(entry.trim())} is not a template's name and a size, such as data=20Gi`;
    else if (!templateNames.includes(name)) error ??= `the set has no volumeClaimTemplate named ${quoted(name)}`;
    else sizes.set(name, size);
    seen.add(name);
  }
  return { sizes, error };
}

function projectStatefulSet(wire: WireStatefulSet): StatefulSet | undefined {
  const { metadata, spec } = wire;
  const claimSizes = metadata?.annotations?.[CLAIM_SIZES];
  const given = (spec?.volumeClaimTemplates ?? []).map((template) => ({
    name: template.metadata?.name ?? '',
    size: storageOf(template.spec?.resources?.requests) ?? ZERO,
  }));
  if (!spec || (given.length === 0 && claimSizes === undefined)) return undefined;
  const names = given.map(({ name }) => name);
  const { sizes, error } = readClaimSizes(claimSizes ?? '', names);
  return {
    ...metaOf(wire),
    deletedAt: timeOf(metadata?.deletionTimestamp),
    selector: internValue(spec.selector),
    firstOrdinal: spec.ordinals?.start ?? 0,
    replicas: spec.replicas ?? 1,
    templates: given.map(({ name, size }) => {
      const annotated = sizes.get(name) ?? ZERO;
      const isAnnotated = annotated.nanos > size.nanos;
      return { name, size: isAnnotated ? annotated : size, isAnnotated };
    }),
    claimSizes,
    claimSizesError: error,
  };
}

export const StatefulSetsWithClaims: Kind<StatefulSet> = { resource: STATEFUL_SETS, project: projectStatefulSet };
