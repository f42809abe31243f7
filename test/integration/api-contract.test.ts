import { afterAll, beforeAll, describe, test } from '@jest/globals';
import { connect } from '../../cmd/connect.ts';
import { Client } from '../../pkg/kube/client.ts';
import { Metrics } from '../../pkg/observability/metrics.ts';
import { systemClock as clock } from '../../pkg/time/clock.ts';
import { CONTRACT } from '../simulation/contract.ts';
import { MemoryApi } from '../simulation/memory-api.ts';
import { Network } from '../simulation/network.ts';
import { NAMESPACE } from '../simulation/objects.ts';
import { rngOf } from '../simulation/scheduler.ts';
import { useCluster } from '../support/suite.ts';

const suite = useCluster();

/** The simulation's own transport, on the real clock and with no faults. */
function inMemory() {
  const api = new MemoryApi(clock.now);
  const sim = { api, scheduler: { ...clock, elapsed: 0 }, rng: rngOf(1), faults: { rate: 0 }, settings: {} };
  const transport = new Network(sim, { after: clock.after, knowledge: { told: {}, readings: {}, heard: new Set() } });
  const client = Client.create({ transport, clock, metrics: new Metrics(), host: 'memory', qps: 200, burst: 300 });
  const get = async (path) => JSON.parse((await transport.send({ method: 'GET', path })).body);
  return { client, get, forgetHistory: () => (api.compacted = api.version), close: () => transport.close() };
}

async function real() {
  const { api, kubeconfig, plane } = suite.cluster;
  await api.create({ kind: 'Namespace', metadata: { name: NAMESPACE } });
  return {
    ...(await connect({ kubeconfig })),
    get: (path) => api.json('GET', path),
    forgetHistory: () => plane.restartApiServer(),
  };
}

describe.each([
  ['the in-memory API', inMemory],
  ['kube-apiserver', real],
])('%s', (_, open) => {
  let server;
  beforeAll(async () => void (server = await open()));
  afterAll(() => server.close());
  for (const [index, [clause, check]] of Object.entries(CONTRACT).entries())
    test(clause, () => check(server.client, `clause-${index}`, server), 240_000);
});
