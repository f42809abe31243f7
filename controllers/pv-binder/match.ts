import type { Claim } from '../../pkg/model/claim.ts';
import { compareText } from '../../pkg/model/meta.ts';
import { compareQuantities } from '../../pkg/model/quantity.ts';
import { matchesLabelSelector } from '../../pkg/model/selector.ts';
import type { Volume } from '../../pkg/model/volume.ts';

export type MismatchField =
  | 'deletionTimestamp'
  | 'capacity'
  | 'storageClassName'
  | 'volumeAttributesClassName'
  | 'volumeMode'
  | 'accessModes'
  | 'selector'
  | 'phase'
  | 'claimRef';

/** One reason why a volume does not suit a claim, with both values. */
export interface Mismatch {
  readonly field: MismatchField;
  readonly has: string;
  readonly wanted: string;
}

interface Rule {
  readonly field: MismatchField;
  readonly holds: (volume: Volume, claim: Claim) => boolean;
  readonly values: (volume: Volume, claim: Claim) => readonly [has: string, wanted: string];
}

const orNone = (name: string | undefined): string => name || 'none';

export const coversModes = (offered: readonly string[], wanted: readonly string[]): boolean =>
  wanted.every((mode) => offered.includes(mode));

/** Whether the volume's claimRef names this claim: by namespace and name, and by UID if it has one. */
export function isReservedFor(
  { claimRef }: Pick<Volume, 'claimRef'>,
  claim: Pick<Claim, 'namespace' | 'name' | 'uid'>,
): boolean {
  return (
    claimRef?.name === claim.name &&
    claimRef.namespace === claim.namespace &&
    (!claimRef.uid || claimRef.uid === claim.uid)
  );
}

const ALL_RULES: readonly Rule[] = [
  { field: 'deletionTimestamp', holds: (volume) => volume.deletedAt === undefined, values: () => ['set', 'unset'] },
  {
    field: 'capacity',
    holds: (volume, claim) => volume.capacity.nanos >= claim.request.nanos,
    values: (volume, claim) => [volume.capacity.text, claim.request.text],
  },
  {
    field: 'storageClassName',
    holds: (volume, claim) => volume.className === (claim.className ?? ''),
    values: (volume, claim) => [orNone(volume.className), orNone(claim.className)],
  },
  {
    field: 'volumeAttributesClassName',
    holds: (volume, claim) => volume.attributesClass === claim.attributesClass,
    values: (volume, claim) => [orNone(volume.attributesClass), orNone(claim.attributesClass)],
  },
  {
    field: 'volumeMode',
    holds: (volume, claim) => volume.volumeMode === claim.volumeMode,
    values: (volume, claim) => [volume.volumeMode, claim.volumeMode],
  },
  {
    field: 'accessModes',
    holds: (volume, claim) => coversModes(volume.accessModes, claim.accessModes),
    values: (volume, claim) => [volume.accessModes.join(), claim.accessModes.join()],
  },
  {
    field: 'selector',
    holds: (volume, claim) => matchesLabelSelector(claim.selector, volume.labels),
    values: (volume, claim) => [JSON.stringify(volume.labels), JSON.stringify(claim.selector)],
  },
  { field: 'phase', holds: (volume) => volume.phase === 'Available', values: (volume) => [volume.phase, 'Available'] },
  {
    field: 'claimRef',
    holds: (volume, claim) => !volume.claimRef || isReservedFor(volume, claim),
    values: ({ claimRef }, claim) => [
      `${claimRef?.namespace ?? ''}/${claimRef?.name ?? ''}`,
      `${claim.namespace}/${claim.name}`,
    ],
  },
];

const without = (...fields: MismatchField[]): readonly Rule[] =>
  ALL_RULES.filter(({ field }) => !fields.includes(field));

/** The more explicitly a person paired the two objects, the less is checked. */
const RULES = {
  /** The binder picks the volume. */
  free: ALL_RULES,
  /** The claim's volumeName names it. */
  named: without('selector', 'phase', 'claimRef'),
  /** Its claimRef names the claim. */
  reserved: without('storageClassName', 'selector', 'phase'),
};

export type Pairing = keyof typeof RULES;

export function fits(volume: Volume, claim: Claim, pairing: Pairing): boolean {
  return RULES[pairing].every((rule) => rule.holds(volume, claim));
}

export function mismatches(volume: Volume, claim: Claim, pairing: Pairing): Mismatch[] {
  return RULES[pairing]
    .filter((rule) => !rule.holds(volume, claim))
    .map(({ field, values }) => {
      const [has, wanted] = values(volume, claim);
      return { field, has, wanted };
    });
}

export function describeMismatch({ field, has, wanted }: Mismatch): string {
  if (field === 'deletionTimestamp') return 'the volume is marked for deletion';
  if (field === 'capacity') return `requested PV is too small: capacity is ${has}, the claim needs ${wanted}`;
  return `${field} does not match: the volume has ${has}, the claim needs ${wanted}`;
}

/** Best first: the fewest access modes, then the smallest, then by name so that the choice is repeatable. */
export function comparePreference(a: Volume, b: Volume): number {
  return (
    a.accessModes.length - b.accessModes.length ||
    compareQuantities(a.capacity, b.capacity) ||
    compareText(a.name, b.name)
  );
}

/** The fields that must be equal. Only volumes and claims in one bucket can be matched by the binder. */
export function bucketOf({ className, volumeMode, attributesClass }: Volume | Claim): string {
  return `${className ?? ''}\n${volumeMode}\n${attributesClass}`;
}

export const isFree = (volume: Volume): boolean =>
  volume.phase === 'Available' && !volume.claimRef && volume.deletedAt === undefined;

export function firstIndex<T>(sorted: readonly T[], isAtOrPast: (item: T) => boolean): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isAtOrPast(sorted[middle] as T)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** The free volumes, ordered so that a match is a binary search. Bound and Released volumes are not in it. */
export class FreeVolumes {
  /** By bucket, then by set of access modes, in order of preference. */
  readonly #buckets = new Map<string, Map<string, Volume[]>>();

  constructor(volumes: Iterable<Volume> = []) {
    for (const volume of [...volumes].filter(isFree).sort(comparePreference)) this.update(undefined, volume);
  }

  update(before: Volume | undefined, after: Volume | undefined): void {
    if (before && isFree(before)) this.#edit(before, (row, index) => row.splice(index, 1));
    if (after && isFree(after)) this.#edit(after, (row, index) => row.splice(index, 0, after));
  }

  /** The best volume for the claim among those that `allow` lets through. */
  best(claim: Claim, allow: (volume: Volume) => boolean = () => true): Volume | undefined {
    let best: Volume | undefined;
    for (const row of this.#buckets.get(bucketOf(claim))?.values() ?? []) {
      if (!coversModes(row[0]?.accessModes ?? [], claim.accessModes)) continue;
      for (
        let index = firstIndex(row, ({ capacity }) => capacity.nanos >= claim.request.nanos);
        index < row.length;
        index++
      ) {
        const volume = row[index] as Volume;
        if (!matchesLabelSelector(claim.selector, volume.labels) || !allow(volume)) continue;
        if (!best || comparePreference(volume, best) < 0) best = volume;
        break;
      }
    }
    return best;
  }

  #edit(volume: Volume, change: (row: Volume[], index: number) => void): void {
    const [bucketKey, modes] = [bucketOf(volume), volume.accessModes.toSorted().join()];
    const bucket = this.#buckets.get(bucketKey) ?? new Map<string, Volume[]>();
    const row = bucket.get(modes) ?? [];
    change(
      row,
      firstIndex(row, (other) => comparePreference(other, volume) >= 0),
    );
    if (row.length) bucket.set(modes, row);
    else bucket.delete(modes);
    if (bucket.size) this.#buckets.set(bucketKey, bucket);
    else this.#buckets.delete(bucketKey);
  }
}
