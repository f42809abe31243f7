import { parseRecords, type AttachmentRecord } from './attachment-record.ts';
import { NODE_FIELDS, setByUpstream } from './authorship.ts';
import { isInTreeAttachable, type DiskName } from './disk.ts';
import { NONE } from './intern.ts';
import { metaOf, timeOf, type ProjectionOf } from './meta.ts';
import { CONTROLLER_MANAGED, NODE_RECORDS, OUT_OF_SERVICE } from './names.ts';
import type { WireNode } from './wire.ts';

export interface Node extends ProjectionOf<WireNode> {
  readonly createdAt: number;
  /** Its kubelet leaves attaching to the controller. */
  readonly managed: boolean;
  readonly ready: boolean;
  /** Ready is False, which only a running kubelet writes. Unknown is what the control plane writes about silence. */
  readonly reportsNotReady: boolean;
  /** When the Ready condition last changed, as the condition itself says. */
  readonly readyChangedAt: number | undefined;
  /** Tainted out-of-service: an operator vouches that it is powered off. */
  readonly fenced: boolean;
  readonly attached: ReadonlySet<DiskName>;
  /** The entries of `volumesAttached` whose device path is not empty. */
  readonly devicePaths: Readonly<Record<DiskName, string>> | undefined;
  readonly inUse: ReadonlySet<DiskName>;
  /** Its kubelet can write these too, so they must never decide anything about another node. */
  readonly records: ReadonlyMap<DiskName, AttachmentRecord>;
  /** Bits of `NODE_FIELDS`. */
  readonly setByUpstream: number;
}

/**
 * Each entry of `volumesAttached` is work for attach-detach. `volumesInUse` has no limit: a tenant's pods can make a
 * kubelet list anything there, and must not get the whole Node refused.
 */
export const MAX_ATTACHED = 10_000;

/** The last time at which the Node itself shows that it was Ready, or new. */
export const changedAt = ({ readyChangedAt = 0, createdAt }: Node): number => Math.max(readyChangedAt, createdAt);

/**
 * Whether the node was Ready at some moment up to this change. A flip between False and Unknown moves the transition
 * time too, so that time is a sign of a recovery only if versions in between were `skipped`.
 */
export function mayHaveBeenReady(before: Node | undefined, after: Node | undefined, skipped: boolean): boolean {
  return !before || before.ready || (skipped && after !== undefined && before.readyChangedAt !== after.readyChangedAt);
}

const NO_DISKS: ReadonlySet<DiskName> = new Set();
const NO_RECORDS: Node['records'] = new Map();

const setOf = (disks: readonly DiskName[]): ReadonlySet<DiskName> => (disks.length ? new Set(disks) : NO_DISKS);

function recordsOf(annotation: string | undefined): Node['records'] {
  const records = parseRecords(annotation).filter(({ disk }) => isInTreeAttachable(disk));
  return records.length ? new Map(records.map((record) => [record.disk, record])) : NO_RECORDS;
}

export function projectNode(wire: WireNode): Node {
  const { metadata = {}, spec, status = {} } = wire;
  const { name, uid, resourceVersion } = metaOf(wire);
  const ready = status.conditions?.find(({ type }) => type === 'Ready');
  const attached = status.volumesAttached?.map((entry) => entry.name) ?? NONE;
  if (attached.length > MAX_ATTACHED)
    throw new Error(`volumesAttached has ${attached.length} entries, and the limit is ${MAX_ATTACHED}`);
  // The two lists mostly name the same disks: keep one copy of each name.
  const copies = new Map(attached.map((disk) => [disk, disk]));
  const withPath = status.volumesAttached?.filter(({ devicePath }) => devicePath) ?? NONE;
  return {
    name,
    namespace: '',
    uid,
    resourceVersion,
    createdAt: timeOf(metadata.creationTimestamp) ?? 0,
    managed: metadata.annotations?.[CONTROLLER_MANAGED] !== undefined,
    ready: ready?.status === 'True',
    reportsNotReady: ready?.status === 'False',
    readyChangedAt: timeOf(ready?.lastTransitionTime),
    fenced: spec?.taints?.some(({ key }) => key === OUT_OF_SERVICE) ?? false,
    attached: setOf(attached),
    devicePaths: withPath.length
      ? Object.fromEntries(withPath.map((entry) => [entry.name, entry.devicePath]))
      : undefined,
    inUse: setOf(status.volumesInUse?.map((disk) => copies.get(disk) ?? disk) ?? NONE),
    records: recordsOf(metadata.annotations?.[NODE_RECORDS]),
    setByUpstream: setByUpstream(wire, NODE_FIELDS),
  };
}
