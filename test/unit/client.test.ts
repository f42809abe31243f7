import { expect, test } from '@jest/globals';
import { Client } from '../../pkg/kube/client.ts';
import { inClusterServer } from '../../pkg/kube/kubeconfig.ts';
import { NODES } from '../../pkg/model/resources.ts';
import { fakeServices } from '../support/services.ts';

function clientOf(...replies) {
  const services = fakeServices();
  const sentAt = [];
  const send = async () => replies[sentAt.push(services.clock.monotonic()) - 1];
  return {
    ...services,
    sentAt,
    client: Client.create({ ...services, transport: { send }, host: 'test', qps: 9, burst: 9 }),
  };
}

const read = (client) => client.get(NODES, { name: 'a' });
const write = (client) => client.patch(NODES, { name: 'a' }, {});

test.each([
  ['a read is repeated after the Retry-After of a 503', read, '2', [0, 2000], {}],
  ['a read is not repeated without one', read, undefined, [0], { status: 503 }],
  ['a write is left to its caller, as uncertain', write, '2', [0], { uncertain: true, retryAfterMs: 2000 }],
])('%s', async (_case, request, retryAfter, times, outcome) => {
  const { client, clock, sentAt } = clientOf({ status: 503, retryAfter, body: '' }, { status: 200, body: '{}' });
  const settled = request(client).catch((error) => error);
  await clock.advance(10_000);
  expect([sentAt, await settled]).toMatchObject([times, outcome]);
});

test.each([
  [{ minor: '37' }, 37],
  [{ minor: '37+' }, 37],
  [{ minor: '37', emulationMinor: '36' }, 36],
])('a server that says %j counts as 1.%i', async (version, minor) => {
  expect(await clientOf({ status: 200, body: JSON.stringify(version) }).client.serverMinor()).toBe(minor);
});

test.each([
  ['10.0.0.1', '8080', 'https://10.0.0.1:8080'],
  ['10.0.0.1', '80', 'https://10.0.0.1:80'],
  ['fd00::1', '8001', 'https://[fd00::1]:8001'],
])('in a pod, %s port %s is %s', (KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT, server) => {
  expect(inClusterServer({ KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT })).toBe(server);
});
