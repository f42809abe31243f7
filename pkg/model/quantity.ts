import { memoize } from './intern.ts';

/** An exact resource quantity. As in Kubernetes, anything finer than 10^-9 is rounded up. */
export interface Quantity {
  /** The spelling it was read from, without surrounding whitespace. */
  readonly text: string;
  readonly nanos: bigint;
}

/** Limits that keep a hostile value from costing unbounded time or memory. */
export const MAX_QUANTITY_LENGTH = 256;
export const MAX_QUANTITY_EXPONENT = 100;

const NANO = 10n ** 9n;
const MAX_BINARY_NANOS = (2n ** 63n - 1n) * NANO;
const BINARY_SUFFIXES = ['Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'];
const DECIMAL_EXPONENTS: Readonly<Record<string, number>> = {
  n: -9,
  u: -6,
  m: -3,
  k: 3,
  M: 6,
  G: 9,
  T: 12,
  P: 15,
  E: 18,
};
const FORM = /^([+-]?)(\d*)(?:\.(\d*))?(?:([KMGTPE]i)|[eE]([+-]?\d+)|([numkMGTPE]))?$/;

const divideUp = (dividend: bigint, divisor: bigint): bigint => (dividend + divisor - 1n) / divisor;

const parseText = memoize((text): Quantity => {
  const [, sign, whole = '', fraction = '', binary, scientific, decimal = ''] = FORM.exec(text) ?? [];
  if (!whole && !fraction) throw new Error(`${JSON.stringify(text)} is not a quantity, such as 10Gi or 500M`);
  const exponent = scientific ? Number(scientific) : (DECIMAL_EXPONENTS[decimal] ?? 0);
  if (Math.abs(exponent) > MAX_QUANTITY_EXPONENT) {
    throw new Error(`the exponent of quantity ${text} is beyond the limit of ${MAX_QUANTITY_EXPONENT}`);
  }
  const digits = BigInt(whole + fraction) * 1024n ** BigInt(binary ? BINARY_SUFFIXES.indexOf(binary) + 1 : 0);
  const shift = exponent + 9 - fraction.length;
  const exact = shift >= 0 ? digits * 10n ** BigInt(shift) : divideUp(digits, 10n ** BigInt(-shift));
  const size = binary && exact > MAX_BINARY_NANOS ? MAX_BINARY_NANOS : exact;
  return { text, nanos: sign === '-' ? -size : size };
});

/** Reads `1.5Gi`, ` 500M `, `1e9` or a JSON number. Throws an error that names the value. */
export function parseQuantity(value: string | number): Quantity {
  const text = String(value).trim();
  if (text.length > MAX_QUANTITY_LENGTH)
    throw new Error(`a quantity is longer than the limit of ${MAX_QUANTITY_LENGTH} characters`);
  return parseText(text);
}

/** For values that nothing has validated, such as annotations. */
export function tryParseQuantity(value: string | undefined): Quantity | undefined {
  try {
    return value === undefined ? undefined : parseQuantity(value);
  } catch {
    return undefined;
  }
}

/** The `storage` entry of a resource list. */
export function storageOf(resources: Readonly<Record<string, string | number>> | undefined): Quantity | undefined {
  return resources?.storage === undefined ? undefined : parseQuantity(resources.storage);
}

export const ZERO = parseQuantity(0);

export function compareQuantities(a: Quantity, b: Quantity): number {
  return Number(a.nanos > b.nanos) - Number(a.nanos < b.nanos);
}

/** Whole bytes of a size, rounded up. */
export function toBytes({ nanos }: Quantity): bigint {
  return divideUp(nanos, NANO);
}

/** A byte count in the largest binary unit that divides it. */
export function fromBytes(bytes: bigint): Quantity {
  const power =
    BINARY_SUFFIXES.findLastIndex((_, index) => bytes !== 0n && bytes % 1024n ** BigInt(index + 1) === 0n) + 1;
  return parseQuantity(`${bytes / 1024n ** BigInt(power)}${BINARY_SUFFIXES[power - 1] ?? ''}`);
}
