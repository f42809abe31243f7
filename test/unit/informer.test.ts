import { expect, test } from '@jest/globals';
import { CachedClient } from '../../pkg/cache/cached-client.ts';
import { History } from '../../pkg/cache/history.ts';
import { Informer } from '../../pkg/cache/informer.ts';
import { Client } from '../../pkg/kube/client.ts';
import { metaOf } from '../../pkg/model/meta.ts';
import { NODES } from '../../pkg/model/resources.ts';
import { fakeServices } from '../support/services.ts';

const node = (name, version) => ({ metadata: { name, uid: `uid-${name}`, resourceVersion: `${version}` } });
const added = (name, version) => ['ADDED', node(name, version)];
const bookmark = (version, annotations) => ['BOOKMARK', { metadata: { resourceVersion: `${version}`, annotations } }];
const end = (version) => bookmark(version, { 'k8s.io/initial-events-end': 'true' });

/** An informer whose requests the test answers by hand. */
async function follow(kind = {}) {
  const services = fakeServices();
  const { clock } = services;
  const requests = [];
  const send = ({ path, stream, signal }) =>
    new Promise((resolve, reject) => {
      const query = new URL(path, 'https://test').searchParams;
      const watch = query.has('sendInitialEvents') ? 'stream' : `watch from ${query.get('resourceVersion')}`;
      signal?.addEventListener('abort', () => reject(new Error('abandoned')));
      requests.push({ what: query.has('watch') ? watch : 'page', stream, resolve, reject });
    });
  const transport = { send };
  const client = Client.create({ ...services, transport, host: 'test', qps: 99, burst: 99, streamsLists: true });
  const restores = [];
  const history = new History((_resource, evidence) => restores.push(evidence));
  const informer = new Informer({ resource: NODES, project: metaOf, ...kind }, { ...services, client }, history);
  void informer.run(services.signal);
  await clock.advance();
  const server = {
    async events(...events) {
      const request = requests.at(-1);
      if (!request.opened) request.stream.open('connection');
      request.opened = true;
      try {
        request.stream.data(
          Buffer.from(events.map(([type, object]) => `${JSON.stringify({ type, object })}\n`).join('')),
        );
      } catch (error) {
        request.reject(error);
      }
      await clock.advance();
    },
    async reply(status, body = {}, retryAfter) {
      requests.at(-1).resolve({ status, retryAfter, body: JSON.stringify(body) });
      await clock.advance();
    },
    page: (version, ...items) => server.reply(200, { metadata: { resourceVersion: `${version}` }, items }),
    async hangUp() {
      requests.at(-1).reject(new Error('connection reset'));
      await clock.advance(200);
    },
  };
  return {
    ...{ informer, server, clock, history, restores },
    refresh: (key) => new CachedClient(informer, client, services.signal).refresh(key).catch((error) => error),
    asked: () => requests.map(({ what }) => what),
    cached: () => [...informer.cache.store.values()].map((each) => `${each.name}@${each.resourceVersion}`).sort(),
    reach: (version) => informer.reach(version, services.signal),
    relist: () => (void informer.listAgain(services.signal), clock.advance()),
  };
}

test('one request lists and then watches, and nothing shows before the list is whole', async () => {
  const { informer, server, clock, asked, cached } = await follow();
  await server.events(added('a', 3));
  await clock.advance(9000);
  await server.events(added('b', 2));
  await clock.advance(9000);
  expect([informer.watching, cached()]).toEqual([false, []]);
  await server.events(end(5), ['MODIFIED', node('a', 6)]);
  await clock.advance(60_000);
  expect([informer.watching, cached(), asked()]).toEqual([true, ['a@6', 'b@2'], ['stream']]);
  await server.reply(200);
  expect(asked()).toEqual(['stream', 'watch from 6']);
});

test('a second list infers deletions, and yields to replies that are newer than it', async () => {
  const { informer, server, relist, cached, restores } = await follow();
  await server.events(added('gone', 1), added('written', 2), added('deleted', 3), end(5));
  await relist();
  await server.events(added('written', 2), added('deleted', 3));
  informer.cache.mutation(metaOf(node('written', 8)));
  informer.cache.mutation(metaOf(node('created', 9)));
  informer.cache.mutationDeleted(metaOf(node('deleted', 3)));
  await server.events(end(7));
  expect([cached(), restores]).toEqual([['created@9', 'written@8'], []]);
});

const CONTRADICTIONS = [
  ['a list that is older than the last', [added('a', 4), end(4)], /list is at version 4, after 5/],
  ['an object that has gone back', [added('a', 2), end(9)], /a is at version 2, after 4/],
  ['an object that the watch never showed', [added('a', 4), added('b', 3), end(9)], /b is at version 3, which/],
];

/** Has listed `a` at version 4, lost its connection, and been given `events` as its next list. */
async function contradicted(events) {
  const following = await follow();
  const { server } = following;
  await server.events(added('a', 4), end(5));
  await server.hangUp();
  await server.events();
  await server.events(...events);
  return following;
}

test.each(CONTRADICTIONS)('%s shows a restore once it has lasted, and changes nothing', async (_, events, evidence) => {
  const { server, clock, cached, history, restores } = await contradicted(events);
  expect([restores, history.isInDoubt]).toEqual([[], true]);
  await clock.advance(5000);
  await server.events(...events);
  expect(restores).toEqual([]);
  await clock.advance(1000);
  await server.events(...events);
  expect([restores, cached(), history.isInDoubt]).toEqual([[expect.stringMatching(evidence)], ['a@4'], true]);
});

test.each(CONTRADICTIONS)('%s was only lag if the next list agrees with the cache', async (_, events) => {
  const { server, clock, cached, history, restores } = await contradicted(events);
  await clock.advance(1000);
  await server.events(added('a', 4), end(5));
  expect([restores, cached(), history.isInDoubt]).toEqual([[], ['a@4'], false]);
});

test('two lagging lists that are minutes apart are no restore', async () => {
  const { server, clock, relist, restores, history } = await contradicted([added('a', 4), end(4)]);
  await clock.advance(1000);
  await server.events(added('a', 4), end(5));
  await clock.advance(120_000);
  await relist();
  await server.events(added('a', 4), end(4));
  expect([restores, history.isInDoubt]).toEqual([[], true]);
});

test.each([
  ['an older object', (server) => server.reply(200, node('a', 2))],
  ['a 404, and then a list from before the object', (server) => server.reply(404).then(() => server.page(3))],
])('a live read that gets %s fails, and leaves the cache as it was', async (_case, lag) => {
  const { server, clock, refresh, cached, history, restores } = await follow();
  await server.events(added('a', 4), end(5));
  const reading = refresh('a');
  await clock.advance();
  await lag(server);
  expect([await reading, cached(), history.isInDoubt]).toEqual([expect.any(Error), ['a@4'], true]);
  await server.events(added('a', 4), end(6));
  expect([restores, history.isInDoubt]).toEqual([[], false]);
});

test("a watch from before a restore has not reached a leader's version, although its own is higher", async () => {
  const { server, clock, reach, history } = await follow();
  await server.events(added('a', 40), end(50));
  const reached = reach('12');
  await clock.advance();
  await server.page(13, node('a', 9));
  expect([await reached, history.isInDoubt]).toEqual([false, true]);
});

test('objects that a missing right has hidden for a while contradict nothing when they return', async () => {
  const { server, clock, relist, cached, history } = await follow({ mayBeForbidden: true });
  await server.events(added('a', 4), end(5));
  await relist();
  await server.reply(403);
  await server.reply(403);
  expect(cached()).toEqual([]);
  await clock.advance(10_000);
  await server.events(added('a', 4), end(6));
  expect([cached(), history.isInDoubt]).toEqual([['a@4'], false]);
});

test.each([
  ['refuses the parameter', ({ server }) => server.reply(422)],
  ['has an etcd that is too old', ({ server }) => server.events(['ERROR', { code: 500 }])],
  [
    'ignores the parameter and is quiet',
    ({ server, clock }) => server.events(added('x', 1)).then(() => clock.advance(20_000)),
  ],
  ['ignores the parameter and is busy', ({ server }) => server.events(added('x', 1), ['MODIFIED', node('x', 2)])],
  ['sends a bookmark that marks no end', ({ server }) => server.events(added('x', 1), bookmark(2))],
  ['ends the watch early', ({ server }) => server.events(added('x', 1)).then(() => server.reply(200))],
])('a server that %s is asked for pages, and for a stream again much later', async (_case, misbehave) => {
  const following = await follow();
  const { server, clock, asked, cached, relist } = following;
  await misbehave(following);
  for (const pauseMs of [1000, 600_000]) {
    await server.page(5, node('a', 3));
    await server.events();
    await clock.advance(pauseMs);
    await relist();
  }
  expect(asked()).toEqual(['stream', 'page', 'watch from 5', 'page', 'watch from 5', 'stream']);
  expect(cached()).toEqual(['a@3']);
});

test('an outage is not taken for a server that cannot stream', async () => {
  const { server, asked } = await follow();
  await server.hangUp();
  await server.hangUp();
  expect(asked()).toEqual(['stream', 'page', 'stream']);
});

test.each([
  [{ optional: true }, 404, true],
  [{ optional: true }, 403, false],
  [{ mayBeForbidden: true }, 403, true],
])('a kind that is %j, answered %i: does without: %s', async (kind, status, doesWithout) => {
  const { informer, server, clock, cached } = await follow(kind);
  await server.reply(status);
  await server.reply(status);
  expect([informer.watching, informer.forbidden]).toEqual([doesWithout, doesWithout && status === 403]);
  await clock.advance(status === 404 ? 300_000 : 10_000);
  await server.events(added('a', 1), end(2));
  expect([informer.forbidden, cached()]).toEqual([false, ['a@1']]);
});

test.each([
  ['a reply', (server) => server.reply(429, {}, '8')],
  ['an event', (server) => server.events(['ERROR', { code: 429, details: { retryAfterSeconds: 8 } }])],
])('a streaming list that gets a 429 as %s waits as long as it is told, and asks for no pages', async (_, refuse) => {
  const { server, clock, asked, relist, informer } = await follow();
  await refuse(server);
  await relist();
  await clock.advance(7900);
  expect([asked(), informer.interrupted]).toEqual([['stream'], false]);
  await clock.advance(200);
  expect(asked()).toEqual(['stream', 'stream']);
});
