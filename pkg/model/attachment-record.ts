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
  /** When the disk became both unwanted and on a node that is NotReady or missing. */
  readonly strandedSince: number | undefined;
  readonly nodeDeletedAt: number | undefined;
  readonly nodeLastSeen: LastSeen | undefined;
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
    nodeDeletedAt: timeOf(text(stored.nodeDeletedAt)),
    nodeLastSeen: (['fenced', 'unused', 'in-use'] as const).find((known) => known === stored.nodeLastSeen),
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
    nodeDeletedAt: iso(record.nodeDeletedAt),
    nodeLastSeen: record.nodeLastSeen,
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
