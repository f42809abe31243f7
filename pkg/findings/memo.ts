const memos = new WeakMap<object, Map<string, unknown>>();

/**
 * Computes a value once for each owner and key. Thousands of waiting pods ask the same questions of thousands of
 * nodes. The owner is a snapshot that has been read to its end, or a list that an earlier call returned.
 */
export function memo<T>(owner: object, key: string, compute: () => T): T {
  const values = memos.get(owner) ?? new Map<string, unknown>();
  memos.set(owner, values);
  if (!values.has(key)) values.set(key, compute());
  return values.get(key) as T;
}
