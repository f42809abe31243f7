import { expect, test } from '@jest/globals';
import { withTwoWritersAlarm } from '../../pkg/kcm/two-writers.ts';
import { Attachments } from '../../pkg/model/kinds.ts';
import { fakeServices } from '../support/services.ts';

/** The alarm that attach-detach raises about an attachment which the built-in controller made. */
const alarmOf = (installed) =>
  new Promise((event) => {
    const attachment = { name: 'theirs', setByUpstream: 1 };
    const cachedClient = (kind) => ({
      onChange: (hear) => kind === Attachments && hear(attachment, undefined, attachment),
    });
    const client = { with: () => ({}) };
    const context = { ...fakeServices(), installed, client, cachedClient, recorder: { event } };
    withTwoWritersAlarm({ name: 'attach-detach', start: () => undefined }).start(context);
  });

test.each([
  [['attach-detach'], ['attach-detach']],
  [
    ['attach-detach', 'pv-binder'],
    ['attach-detach', 'binder'],
  ],
])('where we run %j, the flag in the alarm switches off only %j', async (installed, expected) => {
  const { message } = await alarmOf(installed);
  const switchedOff = [...message.matchAll(/[=,]-persistentvolume-([a-z-]+)-controller/g)].map(([, name]) => name);
  expect(switchedOff).toEqual(expected);
});
