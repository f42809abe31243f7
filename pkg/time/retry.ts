import { retry as retryPromise, type RetryError } from 'ts-retry-promise';
import { backoffDelay, type BackoffPolicy } from './backoff.ts';
import type { Clock } from './clock.ts';
import { sleep } from './waiting.ts';

export interface RetryOptions {
  readonly retries: number;
  readonly backoff: BackoffPolicy;
  readonly retryIf: (error: unknown) => boolean;
  readonly clock: Clock;
  /** Cuts a pause short, and no further attempt is made. */
  readonly signal?: AbortSignal;
}

/**
 * Repeats a short, idempotent call that has its own timeout, and rejects with the last attempt's error. Reconciles do
 * not use this: they back off in their work queue, where a change of intent can cut the pause short.
 */
export async function retry<T>(call: () => Promise<T>, { retries, backoff, retryIf, clock, signal }: RetryOptions) {
  let failures = 0;
  // The library's own pauses take neither a clock nor a signal.
  const attempt = (): Promise<T> =>
    call().catch(async (error: unknown) => {
      if (retryIf(error) && ++failures <= retries)
        await sleep(clock, backoffDelay(backoff, failures, clock.random()), signal);
      throw error;
    });
  try {
    const goesOn = (error: unknown): boolean => retryIf(error) && !signal?.aborted;
    return await retryPromise(attempt, { retries, retryIf: goesOn, delay: 0, timeout: 'INFINITELY' });
  } catch (error) {
    // The library is compiled to ES5, where `instanceof` does not work on a subclass of Error.
    throw (error as Partial<RetryError>).lastError ?? error;
  }
}
