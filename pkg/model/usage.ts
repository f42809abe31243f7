import type { Claim } from './claim.ts';
import { toBytes } from './quantity.ts';

/** One measurement of the filesystem behind a claim. A figure that is missing is unknown, never 0. */
export interface Usage {
  /** By the clock of whoever measured, which may differ from ours. */
  readonly measuredAt: number | undefined;
  readonly capacityBytes: number;
  /** What a process that is not root can still write. Reserved blocks count as used. */
  readonly availableBytes: number;
  /** Both or neither. */
  readonly inodes: number | undefined;
  readonly inodesFree: number | undefined;
}

/** The latest measurement, and how fast the volume was filling then. A rate that is not known yet is 0. */
export interface Sample {
  readonly usage: Usage;
  readonly bytesPerMs: number;
  readonly inodesPerMs: number;
}

const isCount = (value: unknown): value is number =>
  typeof value === 'number' && value >= 0 && value <= Number.MAX_SAFE_INTEGER;

/** Undefined unless the figures can describe a filesystem. Inodes that cannot are left out, and the bytes kept. */
export function usageFrom(
  figures: Readonly<Record<string, unknown>>,
  measuredAt: number | undefined,
): Usage | undefined {
  const { capacityBytes, availableBytes, usedBytes, inodes, inodesFree, inodesUsed } = figures;
  if (!isCount(capacityBytes) || !isCount(availableBytes) || capacityBytes === 0 || availableBytes > capacityBytes)
    return undefined;
  // A kubelet writes 0 for what a driver leaves out, so nothing free and nothing used is not a full volume.
  if (availableBytes === 0 && usedBytes === 0) return undefined;
  // CephFS has no limit of inodes, and has reported that as 2^64 free, and as more used than there are.
  const isAbsurd = (inodesFree === 0 && inodesUsed === 0) || (isCount(inodesUsed) && inodesUsed > Number(inodes));
  const hasInodes = isCount(inodes) && isCount(inodesFree) && inodes > 0 && inodesFree <= inodes && !isAbsurd;
  return {
    measuredAt,
    capacityBytes,
    availableBytes,
    inodes: hasInodes ? inodes : undefined,
    inodesFree: hasInodes ? inodesFree : undefined,
  };
}

/** From 0 to 100. */
export const percentOfBytesUsed = ({ capacityBytes, availableBytes }: Usage): number =>
  (100 * (capacityBytes - availableBytes)) / capacityBytes;

export const percentOfInodesUsed = ({ inodes, inodesFree }: Usage): number | undefined =>
  inodes === undefined || inodesFree === undefined ? undefined : (100 * (inodes - inodesFree)) / inodes;

/** A filesystem is a little smaller than its disk, or a little larger where the driver rounds up and does not say so. */
const FAR_ABOVE = 1.5;

/** NFS and local-path report the disk that the volume is a folder of. Growing the claim does not change that disk. */
export function isOfBackingDisk({ capacityBytes }: Usage, claim: Pick<Claim, 'request' | 'capacity'>): boolean {
  const sizes = [claim.request, claim.capacity ?? claim.request].map((size) => Number(toBytes(size)));
  return capacityBytes > FAR_ABOVE * Math.max(...sizes);
}

const UNITS = ['', 'Ki', 'Mi', 'Gi', 'Ti', 'Pi'];

/** A measured size for a reader, such as `9.7Gi`. */
export function formatBytes(bytes: number): string {
  const power = Math.max(
    0,
    UNITS.findLastIndex((_, index) => bytes >= 1024 ** index),
  );
  return `${Number((bytes / 1024 ** power).toFixed(1))}${UNITS[power] ?? ''}`;
}
