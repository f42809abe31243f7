import { expect, test } from '@jest/globals';
import { Client } from '../../pkg/kube/client.ts';
import { normal } from '../../pkg/model/decision.ts';
import { PERSISTENT_VOLUMES, PODS } from '../../pkg/model/resources.ts';
import { EventRecorder } from '../../pkg/runtime/event-recorder.ts';
import { sampleOf } from '../support/cluster.ts';
import { fakeServices } from '../support/services.ts';
import { range } from '../support/wait.ts';

function setUp(statusOf = () => 200) {
  const services = fakeServices();
  const sent = [];
  const send = async ({ method, path, body }) =>
    sent.push({ method, path, ...JSON.parse(body) }) && { status: statusOf(method), body: '{}' };
  const client = Client.create({ ...services, transport: { send }, host: 'test', qps: 1000, burst: 1000 });
  const recorder = new EventRecorder('source', { ...services, client });
  const record = async (message, resource = PODS, about = { namespace: 'ns', name: 'p', uid: 'u' }) => {
    recorder.event(normal(resource, about, 'Reason', message));
    await services.clock.advance(100);
  };
  return {
    sent,
    record,
    dropped: async (cause) =>
      sampleOf(await services.metrics.render(), 'volume_controllers_events_dropped_total', { cause }),
  };
}

test('a repeat raises the count, and makes the event again if it has expired', async () => {
  const { sent, record } = setUp((method) => (method === 'PATCH' && sent.length > 2 ? 404 : 200));
  for (const message of ['same', 'same', 'same']) await record(message);
  expect(sent.map(({ method, count }) => `${method} ${count}`)).toEqual(['POST 1', 'PATCH 2', 'PATCH 3', 'POST 3']);
});

test("a volume's event goes to the default namespace under a valid name", async () => {
  const { sent, record } = setUp();
  await record('text', PERSISTENT_VOLUMES, { namespace: '', name: 'x'.repeat(253), uid: 'u' });
  expect(sent[0].path).toMatch(/^\/api\/v1\/namespaces\/default\/events\?/);
  expect(sent[0].metadata.name.length).toBeLessThanOrEqual(253);
  expect(sent[0].involvedObject).not.toHaveProperty('namespace');
});

test('one noisy object is cut off after a burst, and refused events are counted', async () => {
  const { sent, record, dropped } = setUp(() => 403);
  for (const index of range(30)) await record(`message ${index}`);
  expect([sent.length, await dropped('error'), await dropped('spam')]).toEqual([25, 25, 5]);
});
