import type { DiskName } from './disk.ts';
import { timeOf } from './meta.ts';
import { NONE, internText } from './intern.ts';
import { isJsonObject, parseJson } from './wire.ts';

/** How a deleted Node was last seen. */
export type LastSeen = 'fenced' | 'unused' | 'in-use';

/**
 * What attach-detach stores beside an attachment, so that it can protect and detach the disk after the
 * PersistentVolume, the claim, the StorageClass or the Node is gone. docs/architecture.md has the format.
 */
export interface AttachmentRecord {
  readonly disk: DiskName;
  readonly manyNodes: boolean;
  /** Keys of the claims through which pods reach the disk. */
  readonly claims: readonly string[];
  /** UIDs of the pods that were seen to use it on this node. */
  readonly pods: readonly string[];
  readonly className: string;
  /** The last value of the class's force-detach-after annotation. */
  readonly forceDetachAfter: string | undefined;
  /** When the force-detach clock started: the disk is unwanted, and its node is NotReady or missing. */
  readonly strandedSince: number | undefined;
  /** How much of the timeout a leader has watched. A new leader may count this, and never the time in between. */
  readonly watchedMs: number | undefined;
  /** An operator's safe-to-detach was accepted. */
  readonly declared: boolean;
  /** The outage for which those two hold: the transition time of the node's Ready condition. */
  readonly outage: number | undefined;
  readonly nodeDeletedAt: number | undefined;
  readonly nodeLastSeen: LastSeen | undefined;
  /** The attachment was already being deleted while `fenced` or `unused` was known to hold, so nothing has mounted since. */
  readonly detaching: boolean;
}

const text = (value: unknown): string | undefined => (typeof value === 'string' ? value : undefined);
const texts = (value: unknown): readonly string[] =>
  Array.isArray(value) && value.length && value.every((item) => typeof item === 'string') ? value : NONE;
const iso = (time: number | undefined): string | undefined =>
  time === undefined ? undefined : new Date(time).toISOString();

function read(stored: unknown): AttachmentRecord | undefined {
  if (!isJsonObject(stored) || typeof stored.volume !== 'string') return undefined;
  return {
    disk: stored.volume,
    manyNodes: stored.manyNodes === true,
    claims: texts(stored.claims),
    pods: texts(stored.pods),
    className: internText(text(stored.class) ?? ''),
    forceDetachAfter: text(stored.forceDetachAfter),
    strandedSince: timeOf(text(stored.strandedSince)),
    watchedMs: typeof stored.watchedMs === 'number' && stored.watchedMs > 0 ? stored.watchedMs : undefined,
    declared: stored.declared === true,
    outage: timeOf(text(stored.outage)),
    nodeDeletedAt: timeOf(text(stored.nodeDeletedAt)),
    nodeLastSeen: (['fenced', 'unused', 'in-use'] as const).find((known) => known === stored.nodeLastSeen),
    detaching: stored.detaching === true,
  };
}

function write(record: AttachmentRecord): object {
  return {
    volume: record.disk,
    manyNodes: record.manyNodes || undefined,
    claims: record.claims,
    pods: record.pods,
    class: record.className || undefined,
    forceDetachAfter: record.forceDetachAfter,
    strandedSince: iso(record.strandedSince),
    watchedMs: record.watchedMs,
    declared: record.declared || undefined,
    outage: iso(record.outage),
    nodeDeletedAt: iso(record.nodeDeletedAt),
    nodeLastSeen: record.nodeLastSeen,
    detaching: record.detaching || undefined,
  };
}

/** A damaged record reads as absent, and is then rebuilt from the objects that remain. */
export const parseRecord = (json: string | undefined): AttachmentRecord | undefined => read(parseJson(json));

export const formatRecord = (record: AttachmentRecord): string => JSON.stringify(write(record));

/** Whether the two would be stored alike. */
export function sameRecord(a: AttachmentRecord, b: AttachmentRecord): boolean {
  const isSame = (field: keyof AttachmentRecord): boolean => a[field] === b[field];
  // Nearly always the one was derived from the other, and shares every value with it.
  return (Object.keys(a) as (keyof AttachmentRecord)[]).every(isSame) || formatRecord(a) === formatRecord(b);
}

/** A Node's list of records, one for each of its iSCSI and Fibre Channel disks. */
export function parseRecords(json: string | undefined): readonly AttachmentRecord[] {
  const stored = parseJson(json);
  return Array.isArray(stored) ? stored.flatMap((item) => read(item) ?? []) : NONE;
}

export const formatRecords = (records: readonly AttachmentRecord[]): string => JSON.stringify(records.map(write));
