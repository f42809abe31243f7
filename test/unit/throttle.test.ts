import { expect, test } from '@jest/globals';
import { Throttle } from '../../pkg/kube/throttle.ts';
import { virtualClock } from '../support/virtual-clock.ts';
import { range } from '../support/wait.ts';

function setUp(qps, burst) {
  const clock = virtualClock();
  const throttle = new Throttle(clock, qps, burst);
  const sent = { normal: [], other: [], background: [] };
  async function send(priority, takesMs = 0) {
    await throttle.enter(priority);
    (sent[priority] ??= []).push(clock.monotonic());
    clock.after(takesMs, () => throttle.leave(priority));
  }
  return { clock, sent, send };
}

test('lets a burst through, and then keeps the rate', async () => {
  const { clock, sent, send } = setUp(10, 2);
  range(5).forEach(() => send('normal'));
  await clock.advance(1000);
  expect(sent.normal).toEqual([0, 0, 100, 200, 300]);
});

test('never has more requests open than a connection has streams', async () => {
  const { clock, sent, send } = setUp(1e6, 1e6);
  range(150).forEach((index) => send(`flow ${index}`, 10));
  await clock.advance(10);
  const times = Object.values(sent).flat();
  expect([times.filter((at) => at === 0).length, times.length]).toEqual([96, 150]);
});

test('requests of one kind that hang leave room for the other kinds', async () => {
  const { clock, sent, send } = setUp(1e6, 1e6);
  for (const flow of ['normal', 'second', 'third']) range(150).forEach(() => send(flow, 60_000));
  void send('other');
  void send('background');
  await clock.advance(30_000);
  expect([sent.normal.length, sent.other, sent.background]).toEqual([64, [0], [10_000]]);
});

test('kinds take turns at the rate limit', async () => {
  const { clock, sent, send } = setUp(10, 1);
  range(50).forEach(() => send('normal'));
  void send('other');
  await clock.advance(1000);
  expect(sent.other).toEqual([200]);
});

test('a background request waits for a pause in the others', async () => {
  const { clock, sent, send } = setUp(1000, 1000);
  void send('normal', 100);
  void send('background');
  await clock.advance(1000);
  expect(sent.background).toEqual([140]);
});

test('background requests are not starved by a queue that never empties, nor by a request that never ends', async () => {
  const flood = setUp(100, 1);
  range(300).forEach(() => flood.send('normal'));
  void flood.send('background');
  await flood.clock.advance(1500);
  expect(flood.sent.background).toHaveLength(1);

  const hang = setUp(100, 100);
  void hang.send('normal', 60_000);
  void hang.send('background');
  await hang.clock.advance(30_000);
  expect(hang.sent.background).toEqual([10_000]);
});
