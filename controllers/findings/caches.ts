import type { WatchedKind } from '../../pkg/cache/informer.ts';
import { DetailedPods, Warnings, type DetailedPod, type Warning } from '../../pkg/findings/details.ts';
import type { Client } from '../../pkg/kube/client.ts';
import type { Kind } from '../../pkg/model/kinds.ts';
import type { Meta } from '../../pkg/model/meta.ts';
import { hasVolumeOfInterest } from '../../pkg/model/pod.ts';
import { Snapshot, type TableCache } from '../diagnosis/snapshot.ts';

/** A tenant can write an event of a megabyte. The errors that findings rest on are far shorter than this. */
const MAX_MESSAGE_LENGTH = 4096;

const PodsWithVolumes: Kind<DetailedPod> = {
  ...DetailedPods,
  project(wire) {
    const pod = DetailedPods.project(wire);
    return pod && hasVolumeOfInterest(pod) ? pod : undefined;
  },
};

const ShortWarnings: Kind<Warning> = {
  ...Warnings,
  fieldSelector: 'type=Warning',
  project(wire) {
    const warning = Warnings.project(wire);
    if (!warning || warning.message.length <= MAX_MESSAGE_LENGTH) return warning;
    // A copy, since a slice of a string keeps all of that string in memory.
    return { ...warning, message: Buffer.from(warning.message.slice(0, MAX_MESSAGE_LENGTH)).toString() };
  },
};

/** A snapshot whose tables all have a cache never uses its client. */
const emptySnapshot = (now: number): Snapshot => new Snapshot(undefined as unknown as Client, {}, now);

function watchedAs(kind: Kind<Meta>): WatchedKind<Meta> {
  const narrowed = [PodsWithVolumes, ShortWarnings].find(({ resource }) => resource === kind.resource);
  // As in `doctor`, a missing right is a finding, and the rest is still audited.
  return { ...(narrowed ?? kind), mayBeForbidden: true };
}

/** All that `doctor` reads, but for Leases. */
export const WATCHED = new Map(emptySnapshot(0).tables.map(({ kind }) => [kind, watchedAs(kind)]));

/** To follow our controllers' Leases would take the right to watch every Lease. Those have alerts of their own. */
const NO_LEASES = { forbidden: true, get: () => undefined, values: () => [] };

/** A new snapshot that will be gathered from these caches. */
export function snapshotOver(cacheOf: (kind: Kind<Meta>) => TableCache<Meta>, now: number): Snapshot {
  const view = emptySnapshot(now);
  for (const table of view.tables) table.cache = cacheOf(WATCHED.get(table.kind) as Kind<Meta>);
  view.leases.cache = NO_LEASES;
  return view;
}
