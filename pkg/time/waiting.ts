import { setMaxListeners } from 'node:events';
import type { Cancel, Clock } from './clock.ts';

/** Calls back when the signal is aborted, at once if it already is. */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): Cancel {
  if (signal?.aborted) callback();
  else signal?.addEventListener('abort', callback, { once: true });
  return () => signal?.removeEventListener('abort', callback);
}

/** An AbortController that also aborts with its parent. Abort it when done, which unlinks the two. */
export function childController(parent?: AbortSignal): AbortController {
  const child = new AbortController();
  setMaxListeners(0, child.signal);
  onAbort(
    child.signal,
    onAbort(parent, () => child.abort(parent?.reason)),
  );
  return child;
}

/** Resolves after the delay, or as soon as the signal is aborted. Never rejects. */
export function sleep(clock: Clock, delayMs: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const cancelTimer = clock.after(delayMs, () => {
      unlink();
      resolve();
    });
    const unlink = onAbort(signal, () => {
      cancelTimer();
      resolve();
    });
  });
}

/** Runs the task now, and again after each pause, until the signal is aborted. */
export async function every(
  clock: Clock,
  pauseMs: number,
  signal: AbortSignal,
  task: () => Promise<unknown>,
): Promise<void> {
  for (; !signal.aborted; await sleep(clock, pauseMs, signal)) await task();
}

export function aborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => onAbort(signal, resolve));
}

/** Whether the work finished in time. It is not stopped if it did not. */
export async function finishesWithin(clock: Clock, limitMs: number, work: Promise<unknown>): Promise<boolean> {
  const timer = new AbortController();
  try {
    return await Promise.race([work.then(() => true), sleep(clock, limitMs, timer.signal).then(() => false)]);
  } finally {
    timer.abort();
  }
}

/** Lets tasks wait for a condition on state that another task changes. */
export class Monitor {
  readonly #checks = new Set<() => void>();

  /** Resolves when the condition holds or the signal is aborted. */
  until(condition: () => boolean, signal?: AbortSignal): Promise<void> {
    if (condition() || signal?.aborted) return Promise.resolve();
    return new Promise((resolve) => {
      const check = (): void => {
        if (!signal?.aborted && !condition()) return;
        this.#checks.delete(check);
        unlink();
        resolve();
      };
      const unlink = onAbort(signal, check);
      this.#checks.add(check);
    });
  }

  changed(): void {
    for (const check of this.#checks) check();
  }
}
