import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { CLI, cli } from '../support/cluster.ts';

const MANAGER = ['--controllers=volume-manager', '--csi-address=/s'];

test.concurrent.each([
  [['--controllers=csi-attacher'], /csi-attacher needs --csi-address/],
  [['--controllers=pv-binder', '--csi-address=/s'], /--csi-address is for/],
  [['--csi-address=tcp://127.0.0.1:1'], /expected a unix socket/],
  [['--csi-address=/s', '--retry-interval-start=1m', '--retry-interval-max=1s'], /must not be shorter/],
  [['--csi-address=/s', '--leader-election-lease-duration=soon'], /--leader-election-lease-duration: .*not a duration/],
  [[...MANAGER, '--node-name=a'], /needs --root-dir/],
  [[...MANAGER, '--node-name=a,b=c', '--root-dir=unused'], /expected the name of a Node/],
  [[...MANAGER, '--node-name=a', `--root-dir=${CLI}/x`], /--root-dir: ENOTDIR/],
])('run %j is refused', async (flags, complaint) => {
  const { code, stderr } = await cli(['run', '--kubeconfig=/nonexistent', ...flags]);
  expect({ code, stderr }).toEqual({ code: 2, stderr: expect.stringMatching(complaint) });
});

test('the command loads no controller, no gRPC and no test driver before it needs them', () => {
  const read = (name) => readFileSync(join(dirname(CLI), name), 'utf8');
  const loaded = new Set(read('volume-controllers.js').match(/[\w-]+-[A-Z0-9]{8}\.js/g));
  for (const name of loaded)
    for (const [, imported] of read(name).matchAll(/(?:from|import)\s*"\.\/([^"]+)"/g)) loaded.add(imported);
  const code = [...loaded].map((name) => read(name).replaceAll('\\\n', '')).join();
  const ofControllers = [
    'external-attacher-leader',
    'pv_collector_',
    'volume-failover-controller',
    'DamagedVolumeRecord',
    'attachdetach_controller_',
  ];
  const marks = ['selects no controller', ...ofControllers, 'grpc.enable_channelz', 'second-attach'];
  expect(marks.filter((mark) => code.includes(mark))).toEqual(['selects no controller']);
});
