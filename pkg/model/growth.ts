// What the controllers that raise a claim's request have in common.
import type { Claim } from './claim.ts';
import { excerpt } from './error-text.ts';
import { GROW_LIMIT } from './names.ts';
import { fromBytes, toBytes, tryParseQuantity, type Quantity } from './quantity.ts';
import type { StorageClass } from './storage-class.ts';
import type { StringMap } from './wire.ts';

const ONE_BYTE = fromBytes(1n);
const MOST_BYTES = 2n ** 63n - 1n;

/** A size that someone wrote in an annotation, rounded up to whole bytes. Undefined unless it is one. */
export function readSize(text: string): Quantity | undefined {
  const size = tryParseQuantity(text);
  // `500m` is half a byte, and a slip for 500M.
  if (!size || (size.nanos !== 0n && size.nanos < ONE_BYTE.nanos) || toBytes(size) >= MOST_BYTES) return undefined;
  return size.nanos % ONE_BYTE.nanos === 0n ? size : fromBytes(toBytes(size));
}

/** Someone's text, cut short and quoted for a message. */
export const quoted = (text: string): string => `"${excerpt(text, 64)}"`;

/** With neither field, there is no limit. An unreadable limit must stop growth, since growth cannot be undone. */
export interface GrowLimit {
  readonly size?: Quantity;
  readonly error?: string;
}

/** The `grow-limit` among the annotations of a class or a claim. */
export function growLimitOf(annotations: StringMap): GrowLimit {
  const text = annotations[GROW_LIMIT];
  if (text === undefined) return {};
  const size = readSize(text);
  return size ? { size } : { error: `${GROW_LIMIT} is ${quoted(text)}, which is not a size such as 100Gi` };
}

/** Why the API server would refuse any larger request of this Bound claim, if it would. */
export function whyNotExpandable({ className }: Claim, storageClass: StorageClass | undefined): string | undefined {
  if (!className) return 'it has no StorageClass';
  if (!storageClass) return `StorageClass ${excerpt(className, 253)} does not exist`;
  return storageClass.allowsExpansion ? undefined : `StorageClass ${className} does not set allowVolumeExpansion`;
}

/** The step that follows a growth while `Claim.ownsRequest` holds. `disownRequest` in pkg/cache applies it. */
export interface DisownRequest {
  readonly kind: 'disown-request';
  readonly bookkeeping: true;
  readonly claim: Claim;
}

export const decideDisown = (claim: Claim): DisownRequest | undefined =>
  claim.ownsRequest ? { kind: 'disown-request', bookkeeping: true, claim } : undefined;
