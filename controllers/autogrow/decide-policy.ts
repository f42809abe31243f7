import type { Claim } from '../../pkg/model/claim.ts';
import { parseDuration } from '../../pkg/model/duration.ts';
import { growLimitOf, quoted, readSize } from '../../pkg/model/growth.ts';
import { GROW_AT, GROW_BY, GROW_COOLDOWN, GROW_LIMIT } from '../../pkg/model/names.ts';
import { toBytes, type Quantity } from '../../pkg/model/quantity.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';

export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

/** pvc-autoresizer's annotations. All but the first are on the claim. */
export const AUTORESIZER = {
  enabled: 'resize.topolvm.io/enabled',
  limit: 'resize.topolvm.io/storage_limit',
  threshold: 'resize.topolvm.io/threshold',
  inodesThreshold: 'resize.topolvm.io/inodes-threshold',
  increase: 'resize.topolvm.io/increase',
  previousCapacity: 'resize.topolvm.io/pre_capacity_bytes',
};

/** A volume needs to grow when less is free than this share of its total, plus this amount. */
export interface Reserve {
  readonly percent: number;
  readonly amount: number;
}

/** A step is the larger of a share of the claim's size and a number of bytes. */
export interface Step {
  readonly percent: number;
  readonly bytes: number;
  /** What the new size is rounded up to. If absent, a GiB, or a MiB for a volume that is smaller. */
  readonly unit?: number;
}

/** The annotation from which a setting comes. */
export interface Origin {
  readonly on: 'claim' | 'class';
  readonly annotation: string;
}

export interface Policy {
  readonly limit: Quantity;
  readonly limitFrom: Origin;
  readonly freeBytes: Reserve;
  readonly freeInodes: Reserve;
  readonly step: Step;
  readonly cooldownMs: number;
}

export class InvalidPolicy extends Error {
  readonly origin: Origin;

  constructor(origin: Origin, text: string, wanted: string) {
    const whose = origin.on === 'claim' ? "the claim's" : "its StorageClass's";
    super(`${whose} ${origin.annotation} is ${quoted(text)}, which is not ${wanted}`);
    this.origin = origin;
  }
}

interface Format<T> {
  readonly wanted: string;
  readonly read: (text: string) => T | undefined;
}

function percentIn(text: string, most: number): number | undefined {
  const percent = Number(/^(\d{1,6}(?:\.\d{1,9})?) ?%$/.exec(text)?.[1]);
  return percent <= most ? percent : undefined;
}

function bytesIn(text: string, least: number): number | undefined {
  const size = readSize(text);
  return size && toBytes(size) >= least ? Number(toBytes(size)) : undefined;
}

const LIMIT: Format<Quantity> = { wanted: 'a size such as 100Gi', read: readSize };

const USED: Format<Reserve> = {
  wanted: 'a percentage above 0% and up to 100%, such as 80%',
  read(text) {
    // `80` is clear. `0.8` and `1` may be fractions, and read as percentages they would grow an empty volume to its limit.
    const used = percentIn(/^([2-9]|\d\d|100)$/.test(text) ? `${text}%` : text, 100);
    return used ? { percent: 100 - used, amount: 1 } : undefined;
  },
};

const STEP: Format<Step> = {
  wanted: 'a percentage such as 20%, or a size of at least 1Mi',
  read(text) {
    const [percent, bytes] = [percentIn(text, Infinity), bytesIn(text, MIB)];
    if (percent) return { percent, bytes: 0 };
    return bytes ? { percent: 0, bytes, unit: 1 } : undefined;
  },
};

const COOLDOWN: Format<number> = {
  wanted: 'a duration such as 10m or 6h',
  read(text) {
    try {
      const ms = parseDuration(text);
      return ms >= 0 ? ms : undefined;
    } catch {
      return undefined;
    }
  },
};

const FREE_SHARE: Format<Reserve> = {
  wanted: 'a percentage up to 100%',
  read(text) {
    const percent = percentIn(text, 100);
    return percent === undefined ? undefined : { percent, amount: 0 };
  },
};

const FREE: Format<Reserve> = {
  wanted: 'a percentage up to 100%, or a size',
  read(text) {
    const amount = bytesIn(text, 1);
    return amount ? { percent: 0, amount } : FREE_SHARE.read(text);
  },
};

const INCREASE: Format<Step> = {
  wanted: FREE.wanted,
  read(text) {
    const given = FREE.read(text);
    return given && { percent: given.percent, bytes: given.amount, unit: GIB };
  },
};

const OUR_DEFAULTS = { free: { percent: 20, amount: 1 }, step: { percent: 20, bytes: GIB } };
const AUTORESIZER_DEFAULTS = { free: { percent: 10, amount: 0 }, step: { percent: 10, bytes: 0, unit: GIB } };
const DEFAULT_COOLDOWN_MS = 600_000;

type Annotated = Pick<Claim | StorageClass, 'annotations'>;

function readPolicy(claim: Annotated, storageClass: Annotated | undefined): Policy | undefined {
  function read<T>(on: Origin['on'], annotation: string, format: Format<T>): T | undefined {
    const text = (on === 'claim' ? claim : storageClass)?.annotations[annotation];
    if (text === undefined) return undefined;
    const value = format.read(text.trim());
    if (value === undefined) throw new InvalidPolicy({ on, annotation }, text, format.wanted);
    return value;
  }
  const honoursAutoresizer = storageClass?.annotations[AUTORESIZER.enabled] === 'true';
  const theirs = <T>(annotation: string, format: Format<T>): T | undefined =>
    honoursAutoresizer && claim.annotations[annotation] ? read('claim', annotation, format) : undefined;
  /** The claim's own annotation wins, then pvc-autoresizer's, which is on the claim too, and then the class's. */
  const setting = <T>(ours: string, format: Format<T>, annotation: string, theirFormat: Format<T>): T | undefined =>
    read('claim', ours, format) ?? theirs(annotation, theirFormat) ?? read('class', ours, format);

  const asked = setting(GROW_LIMIT, LIMIT, AUTORESIZER.limit, LIMIT);
  if (!asked?.nanos) return undefined;
  // A tenant writes the claim's annotations, so the class's limit holds against all of them.
  const cap = read('class', GROW_LIMIT, LIMIT);
  const isAutoresizers = !growLimitOf(claim.annotations).size && theirs(AUTORESIZER.limit, LIMIT) !== undefined;
  const defaults = isAutoresizers ? AUTORESIZER_DEFAULTS : OUR_DEFAULTS;
  const isCapped = cap !== undefined && cap.nanos <= asked.nanos;
  return {
    limit: isCapped ? cap : asked,
    limitFrom: isCapped
      ? { on: 'class', annotation: GROW_LIMIT }
      : { on: 'claim', annotation: isAutoresizers ? AUTORESIZER.limit : GROW_LIMIT },
    freeBytes: setting(GROW_AT, USED, AUTORESIZER.threshold, FREE) ?? defaults.free,
    freeInodes: setting(GROW_AT, USED, AUTORESIZER.inodesThreshold, FREE_SHARE) ?? defaults.free,
    step: setting(GROW_BY, STEP, AUTORESIZER.increase, INCREASE) ?? defaults.step,
    cooldownMs: read('claim', GROW_COOLDOWN, COOLDOWN) ?? read('class', GROW_COOLDOWN, COOLDOWN) ?? DEFAULT_COOLDOWN_MS,
  };
}

/** Undefined if the claim has not opted in. Growth cannot be undone, so no default replaces a setting that cannot be read. */
export function policyOf(claim: Annotated, storageClass: Annotated | undefined): Policy | InvalidPolicy | undefined {
  try {
    return readPolicy(claim, storageClass);
  } catch (error) {
    if (error instanceof InvalidPolicy) return error;
    throw error;
  }
}
