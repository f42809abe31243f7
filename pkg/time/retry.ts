import { retry as retryPromise } from 'ts-retry-promise';
import { backoffDelay, type BackoffPolicy } from './backoff.ts';
import type { Clock } from './clock.ts';
import { sleep } from './waiting.ts';

export interface RetryOptions {
  readonly clock: Clock;
  readonly attempts: number;
  readonly backoff: BackoffPolicy;
  readonly retryIf?: (error: unknown) => boolean;
  readonly signal?: AbortSignal;
}

/**
 * Repeats a short, idempotent call, and rejects with the last attempt's own error. Reconciles do not use this:
 * they back off in their work queue, where a change of intent can cut the pause short.
 *
 * The library has no jitter or abort signal, and its timeout does not stop the work, so the pauses are taken here.
 */
export function retry<T>(
  call: () => Promise<T>,
  { clock, attempts, backoff, retryIf, signal }: RetryOptions,
): Promise<T> {
  let failures = 0;
  const attempt = async (): Promise<T> => {
    if (failures > 0) await sleep(clock, backoffDelay(backoff, failures, clock.random()), signal);
    signal?.throwIfAborted();
    return call();
  };
  return retryPromise(attempt, {
    retries: 'INFINITELY',
    timeout: 'INFINITELY',
    delay: 0,
    retryIf: (error: unknown) => ++failures < attempts && !signal?.aborted && (retryIf?.(error) ?? true),
  });
}
