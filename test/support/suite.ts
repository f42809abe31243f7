import { afterAll, beforeAll, test } from '@jest/globals';
import { startCluster } from './cluster.ts';
import { createWorld } from './world.ts';

/**
 * One cluster for a test file, and with `flags` one `run` process too. `scenario` runs beside the file's other
 * scenarios in a world of its own; `alone` runs by itself, and what it starts with `run` is stopped after it.
 */
export function useCluster({ flags, ...options } = {}) {
  const suite = {
    cluster: undefined,
    controllers: undefined,
    scenario: (name, body) => test.concurrent(name, async () => body(await createWorld(suite.cluster))),
    alone: (name, body, timeoutMs) =>
      test(
        name,
        async () => {
          const started = [];
          const run = async (...args) => started[started.push(await suite.cluster.run(...args)) - 1];
          try {
            await body(await createWorld(suite.cluster), run);
          } finally {
            await Promise.all(started.map((child) => child.stop()));
          }
        },
        timeoutMs,
      ),
  };
  beforeAll(async () => {
    suite.cluster = await startCluster(options);
    if (flags) suite.controllers = await suite.cluster.run(flags);
  }, 300_000);
  afterAll(() => suite.cluster?.stop());
  return suite;
}
