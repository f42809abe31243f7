import { afterEach } from '@jest/globals';
import { flagFor, serve, startGateway, startRelay } from './proxy.ts';

/** The servers of proxy.ts in front of a suite's cluster, closed after each test. */
export function useServers(suite) {
  const cleanUps = [];
  afterEach(() => Promise.all(cleanUps.splice(0).map((cleanUp) => cleanUp())));
  async function forThisTest(starting) {
    const server = await starting;
    cleanUps.push(server.close);
    return server;
  }

  return {
    cleanUps,
    /** Resolves with the server's port. */
    listen: async (server) => (await forThisTest(serve(server))).port,
    /** Resolves with a `--kubeconfig` flag. */
    gateway: async (name, intercept, options) =>
      (await forThisTest(startGateway(suite.cluster.plane, { name, intercept, ...options }))).flag,
    /** Resolves with the relay and its `--kubeconfig` flag. */
    async relay(target = suite.cluster.plane.port, options = {}) {
      const relay = await forThisTest(startRelay(target, options));
      return { ...relay, flag: flagFor(suite.cluster.plane, relay.port) };
    },
  };
}
