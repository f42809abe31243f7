/**
 * Most objects in a cluster repeat the same few class names, label sets and finalizer lists.
 * Projections hold one copy of each. The tables are bounded: when one fills it starts afresh,
 * so sharing saves memory but never implies identity.
 */
const TABLE_LIMIT = 8192;
/** A tenant chooses many of these values, and a table outlives their objects. A long value is not worth sharing. */
const LONGEST_KEY = 1024;

export function memoize<T>(make: (key: string) => T): (key: string) => T {
  const table = new Map<string, T>();
  return (key) => {
    if (key.length > LONGEST_KEY) return make(key);
    let value = table.get(key);
    if (value === undefined) {
      value = make(key);
      if (table.size >= TABLE_LIMIT) table.clear();
      table.set(key, value);
    }
    return value;
  };
}

export const internText = memoize((text) => text);

const fromJson = memoize((json): unknown => Object.freeze(JSON.parse(json)));

export function internValue<T extends object>(value: T): T {
  return fromJson(JSON.stringify(value)) as T;
}

export const NONE: readonly never[] = Object.freeze([]);
const NO_ENTRIES = Object.freeze({});

export function internList<T>(list: readonly T[] | undefined): readonly T[] {
  return list?.length ? internValue(list) : NONE;
}

export function internMap(map: Readonly<Record<string, string>> | undefined): Readonly<Record<string, string>> {
  return map ? internValue(map) : NO_ENTRIES;
}

/** A copy with no spare capacity. An array that was built by `push` reserves room for 16 more. */
export function trimmed<T>(list: readonly T[]): readonly T[] {
  return list.length ? list.slice() : NONE;
}
