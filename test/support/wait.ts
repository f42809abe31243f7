import { setTimeout as sleep } from 'node:timers/promises';

export { sleep };

/** Resolves with the first truthy value of `probe`. A probe that throws, as a failing `expect` does, is tried again. */
export async function eventually(what, probe, seconds = 45, everyMs = 40) {
  const deadline = performance.now() + seconds * 1000;
  for (let pause = everyMs; ; pause = Math.min(pause * 1.2, everyMs * 8)) {
    let cause;
    try {
      const value = await probe();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
    if (performance.now() > deadline)
      throw new Error(`never happened: ${what}${cause ? `\n${cause.message}` : ''}`, { cause });
    await sleep(pause);
  }
}

/** Fails as soon as `probe` is falsy. Where the controller says why it waits, prefer to wait for that first. */
export async function consistently(what, probe, seconds = 1) {
  const deadline = performance.now() + seconds * 1000;
  do {
    if (!(await probe())) throw new Error(`did not hold: ${what}`);
    await sleep(100);
  } while (performance.now() < deadline);
}

export const range = (length) => Array.from({ length }, (_, index) => index);

export async function inParallel(items, width, work) {
  const next = items.entries();
  await Promise.all(
    range(width).map(async () => {
      for (const [index, item] of next) await work(item, index);
    }),
  );
}
