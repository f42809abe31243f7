import { retry as retryPromise, type RetryError } from 'ts-retry-promise';
import { backoffDelay, type BackoffPolicy } from './backoff.ts';

export interface RetryOptions {
  readonly retries: number;
  readonly backoff: BackoffPolicy;
  /** For all attempts together. */
  readonly timeoutMs: number;
  readonly retryIf: (error: unknown) => boolean;
}

/**
 * Repeats a short, idempotent call, and rejects with the last attempt's own error. Reconciles do not use this:
 * they back off in their work queue, on the injected clock, where a change of intent can cut the pause short.
 */
export async function retry<T>(call: () => Promise<T>, { retries, backoff, timeoutMs, retryIf }: RetryOptions) {
  try {
    return await retryPromise(call, {
      retries,
      retryIf,
      timeout: timeoutMs,
      delay: backoff.initialMs,
      maxBackOff: backoff.maxMs,
      backoff: (failures) => backoffDelay(backoff, failures, Math.random()),
    });
  } catch (error) {
    // The library is compiled to ES5, where `instanceof` does not work on a subclass of Error.
    throw (error as Partial<RetryError>).lastError ?? error;
  }
}
