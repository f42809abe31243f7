import { internMap } from './intern.ts';
import type { StringMap, WireObject } from './wire.ts';

/** What every projection knows about its object. `namespace` is empty for cluster-scoped kinds. */
export interface Meta {
  readonly name: string;
  readonly namespace: string;
  readonly uid: string;
  readonly resourceVersion: string;
}

declare const WIRE_TYPE: unique symbol;

/** Ties a projection to its API type, for the compiler alone, so that patches of it can be checked. */
export interface ProjectionOf<W> extends Meta {
  readonly [WIRE_TYPE]?: W;
}
export type WireOf<T> = T extends ProjectionOf<infer W> ? W : never;

export interface Named {
  readonly name: string;
  readonly namespace?: string;
}

/** The cache key: `namespace/name`, or the bare name. */
export function keyOf({ namespace, name }: Named): string {
  return namespace ? [namespace, name].join('/') : name;
}

export function splitKey(key: string): { namespace: string; name: string } {
  const slash = key.indexOf('/');
  return { namespace: key.slice(0, Math.max(slash, 0)), name: key.slice(slash + 1) };
}

export function metaOf({ metadata }: WireObject): Meta {
  if (!metadata?.name) throw new Error('the object has no name');
  return {
    name: metadata.name,
    namespace: metadata.namespace ?? '',
    uid: metadata.uid ?? '',
    resourceVersion: metadata.resourceVersion ?? '',
  };
}

/** Milliseconds since the epoch, or undefined for an absent or unreadable time. */
export function timeOf(text: string | undefined): number | undefined {
  const time = text ? Date.parse(text) : NaN;
  return Number.isNaN(time) ? undefined : time;
}

/** A time as the API writes it, in whole seconds. */
export function formatTime(time: number): string {
  return `${new Date(time).toISOString().slice(0, 19)}Z`;
}

const VOLUME_ANNOTATION = /^((pv|volume(\.alpha|\.beta)?)\.kubernetes\.io|volume-controllers|resize\.topolvm\.io)\//;

/** The annotations of Kubernetes' volume machinery, pvc-autoresizer's and our own. Others, which can be large, are not cached. */
export function volumeAnnotations({ metadata }: WireObject): StringMap {
  const all = metadata?.annotations;
  return internMap(all && Object.fromEntries(Object.entries(all).filter(([key]) => VOLUME_ANNOTATION.test(key))));
}

export function sameList(a: readonly string[], b: readonly string[]): boolean {
  return a.length === b.length && a.every((item, index) => item === b[index]);
}

/** Orders text by code unit, whatever the locale. */
export function compareText(a: string, b: string): number {
  return Number(a > b) - Number(a < b);
}
