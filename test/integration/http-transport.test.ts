import { once } from 'node:events';
import { createServer as createHttp1Server } from 'node:http';
import { constants, createServer as createHttp2Server } from 'node:http2';
import { connect } from 'node:net';
import { afterEach, expect, test } from '@jest/globals';
import { http2Channel } from '../../pkg/kube/channel.ts';
import { Client } from '../../pkg/kube/client.ts';
import { Credentials } from '../../pkg/kube/credentials.ts';
import { HttpTransport } from '../../pkg/kube/http-transport.ts';
import { PODS } from '../../pkg/model/resources.ts';
import { Metrics } from '../../pkg/observability/metrics.ts';
import { systemClock as clock } from '../../pkg/time/clock.ts';

const cleanUps = [];
afterEach(() => cleanUps.splice(0).forEach((cleanUp) => cleanUp()));

async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  cleanUps.push(() => server.close());
  return new URL(`http://127.0.0.1:${server.address().port}/prefix/`);
}

async function overHttp2(onStream) {
  const url = await listen(createHttp2Server().on('stream', (stream) => onStream(stream.on('error', () => undefined))));
  const socket = connect(Number(url.port), url.hostname);
  await once(socket, 'connect');
  const channel = http2Channel(url, socket);
  cleanUps.push(() => channel.destroy());
  return { channel, get: (timeoutMs = 60_000) => channel.exchange({ method: 'GET', timeoutMs }, '/', {}) };
}

test('after GOAWAY, the request under way finishes and the connection takes no other', async () => {
  const { channel, get } = await overHttp2((stream) => {
    stream.session.goaway();
    stream.respond({ ':status': 200 });
    stream.end('done');
  });
  expect(await get()).toMatchObject({ status: 200, body: 'done' });
  expect(channel.usable()).toBe(false);
});

test.each([
  ['is reset', (stream) => stream.close(constants.NGHTTP2_INTERNAL_ERROR)],
  ['loses its connection', (stream) => stream.session.destroy(new Error('gone'), constants.NGHTTP2_INTERNAL_ERROR)],
])('a request that %s before its reply fails', async (_, breakIt) => {
  const { get } = await overHttp2((stream) => breakIt(stream));
  await expect(get()).rejects.toThrow();
});

test('a request that is never answered ends at its deadline', async () => {
  const { get } = await overHttp2(() => undefined);
  await expect(get(50)).rejects.toThrow(/no reply within/);
});

async function overHttp1(handle) {
  const server = await listen(createHttp1Server(handle));
  let loads = 0;
  const credentials = new Credentials(clock, async () => ({
    tls: {},
    headers: { authorization: `Bearer ${++loads}` },
  }));
  const transport = new HttpTransport({ server, credentials }, 'test');
  cleanUps.push(() => transport.close());
  return {
    client: Client.create({ transport, clock, metrics: new Metrics(), host: 'test', qps: 1000, burst: 1000 }),
    loads: () => loads,
  };
}
const pod = { namespace: 'ns', name: 'a b?' };

test('speaks HTTP/1.1 under a path prefix, and refreshes credentials once for many 401s', async () => {
  const { client, loads } = await overHttp1(({ url, headers }, response) =>
    response.writeHead(headers.authorization === 'Bearer 1' ? 401 : 200).end(JSON.stringify({ url })),
  );
  const replies = await Promise.all([1, 2, 3].map(() => client.get(PODS, pod)));
  expect(replies).toEqual(Array(3).fill({ url: '/prefix/api/v1/namespaces/ns/pods/a%20b%3F' }));
  expect(loads()).toBe(2);
});

test.each([
  ['refused', (response) => response.writeHead(403).end('{"message":"no"}'), false],
  ['failed by a webhook', (response) => response.writeHead(500).end('{"message":"failed calling webhook x"}'), false],
  ['timed out by a gateway', (response) => response.writeHead(504).end('<html>'), true],
  ['cut off', (response) => response.destroy(), true],
])('knows whether a write that was %s may have taken effect', async (_, answer, uncertain) => {
  const { client } = await overHttp1((_request, response) => answer(response));
  await expect(client.patch(PODS, pod, {})).rejects.toMatchObject({
    uncertain,
    message: expect.stringMatching(/^patch pods ns\/a b\?: /),
  });
});

test('a write that its guard stops is never sent', async () => {
  let received = 0;
  const { client } = await overHttp1((_request, response) => response.end(`{"number":${++received}}`));
  const guarded = client.with({ guard: () => AbortSignal.abort().throwIfAborted() });
  await expect(guarded.patch(PODS, pod, {})).rejects.toMatchObject({ uncertain: false });
  expect(await guarded.get(PODS, pod)).toEqual({ number: 1 });
});
