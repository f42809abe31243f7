import type { Meta } from './meta.ts';

/** The values under which an object is filed. The function itself identifies the index, so define it once. */
export type Index<T> = (item: T) => string | readonly string[] | undefined;

export interface DeletedObject<T> {
  readonly last: T;
  /** When this process learned of the deletion. */
  readonly at: number;
  /** False if the deletion was only inferred, so that `last` may have been out of date. */
  readonly final: boolean;
}

/** Read-only access to the objects of one kind: all that a decision sees of the cluster. */
export interface Reader<T extends Meta> {
  get(key: string): T | undefined;
  /** Give a `limit` where a tenant decides how many objects there are, and the first few tell enough. */
  by(index: Index<T>, value: string, limit?: number): readonly T[];
  values(): Iterable<T>;
  /** Recently deleted objects by key, for a kind that remembers them. */
  readonly recentlyDeleted: ReadonlyMap<string, DeletedObject<T>>;
}
