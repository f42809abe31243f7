export interface BackoffPolicy {
  readonly initialMs: number;
  readonly maxMs: number;
}

export const DEFAULT_BACKOFF: BackoffPolicy = { initialMs: 500, maxMs: 122_000 };

const JITTER = 0.2;

/** The pause after that many failures in a row: doubling up to the cap, less a random part of at most a fifth. */
export function backoffDelay({ initialMs, maxMs }: BackoffPolicy, failures: number, random: number): number {
  return Math.min(initialMs * 2 ** (failures - 1), maxMs) * (1 - JITTER * random);
}
