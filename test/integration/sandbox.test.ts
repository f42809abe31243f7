import { execFileSync, spawnSync } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { loadAll } from 'js-yaml';
import { launch } from '../../pkg/sandbox/control-plane/child.ts';
import { apiOf } from '../support/api.ts';
import { CLI, cli } from '../support/cluster.ts';
import { eventually } from '../support/wait.ts';

const STEPS = [
  'bind',
  'attach',
  'mount',
  'write',
  'explain',
  'move',
  'read',
  'expand',
  'detach',
  'keep',
  'restore',
  'read',
  'release',
  'fill',
  'grow',
];

/** Gives the sandbox a temporary folder of its own, and checks that nothing that names it is left. */
const inFolder = (name, body) =>
  test.concurrent(
    name,
    async () => {
      const folder = mkdtempSync(join(tmpdir(), 'sandbox-'));
      try {
        await body(folder);
        expect(readdirSync(folder).filter((entry) => entry !== 'output')).toEqual([]);
        expect(execFileSync('ps', ['-A', '-ww', '-o', 'args']).toString()).not.toContain(folder);
        expect(execFileSync('mount').toString()).not.toContain(folder);
      } finally {
        rmSync(folder, { recursive: true, force: true });
      }
    },
    400_000,
  );

inFolder('--once shows the whole life of a volume and exits', async (folder) => {
  // As root the tour also proves the driver's real file systems.
  const storage =
    process.getuid() === 0 && spawnSync('unshare', ['--mount', 'losetup', '--find']).status === 0 ? 'ext4' : 'folder';
  const { code, stdout, stderr } = await cli(['sandbox', '--once', `--storage=${storage}`], { TMPDIR: folder });
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  expect([...stdout.matchAll(/^(\w+) +\d+ ms/gm)].map(([, step]) => step)).toEqual(STEPS);
  expect(stdout).toMatch(/^ {2}\| .*writer/m);
  expect(stdout).toMatch(/^read .*hello from node-a/m);
});

inFolder('stays up for the examples until it is interrupted', async (folder) => {
  const sandbox = launch(process.execPath, [CLI, 'sandbox'], join(folder, 'output'), {
    ...process.env,
    TMPDIR: folder,
  });
  let api;
  try {
    await eventually('it is up', () => !sandbox.alive() || sandbox.output().includes('Ctrl-C'), 300);
    expect(sandbox.output()).toMatch(/kubectl apply -f .*examples\/app\.yaml/);
    const [, kubeconfig] = /KUBECONFIG=(\S+)/.exec(sandbox.output());
    const { clusters, users } = JSON.parse(readFileSync(kubeconfig, 'utf8'));
    const { server, 'certificate-authority': caFile } = clusters[0].cluster;
    api = apiOf({ port: new URL(server).port, token: users[0].user.token, caFile });
    const pod = (name, namespace = 'default') => ({ kind: 'Pod', metadata: { namespace, name } });
    const exampleFile = (name) => new URL(`../../examples/${name}.yaml`, import.meta.url);
    const runs = (name) =>
      eventually(`${name} runs`, async () => (await api.get(pod(name))).status.phase === 'Running');
    async function apply(name, namespace = 'default') {
      for (const object of loadAll(readFileSync(exampleFile(name), 'utf8')))
        await api.create({ ...object, metadata: { ...object.metadata, namespace } });
    }

    for (const name of ['app', 'block', 'shared']) await apply(name);
    for (const name of ['app', 'raw', 'shared-a', 'shared-b']) await runs(name);
    await apply('rival');
    const banner = sandbox.output().match(/^ {2}(export|volume-controllers) .*/gm);
    const inShell = (lines) => spawnSync('/bin/sh', ['-c', lines.join('\n')], { env: {}, encoding: 'utf8' });
    expect(inShell(banner)).toMatchObject({ status: 0, stdout: expect.stringContaining('Nothing blocks.') });
    const [example] = /volume-controllers explain .*/.exec(readFileSync(exampleFile('rival'), 'utf8'));
    await eventually('the example explains the wait', () =>
      inShell([...banner.slice(0, -1), example]).stdout.includes('AttachedElsewhere'),
    );

    const trial = await api.create({ kind: 'Namespace', metadata: { name: 'trial' } });
    await apply('app', 'trial');
    await eventually('it runs', async () => (await api.get(pod('app', 'trial'))).status.phase === 'Running');
    await api.remove(trial);
    await eventually('the namespace is gone', async () => !(await api.get(trial)), 120);

    await api.remove(pod('app'), 30);
    await runs('rival');
    await eventually('the Terminating pod is gone', async () => !(await api.get(pod('app'))));
    const node = { kind: 'Node', metadata: { name: 'node-a' } };
    await api.patchStatus(node, { conditions: [{ type: 'Ready', status: 'False' }] });
    await eventually(
      'the node is Ready again',
      async () => (await api.get(node)).status.conditions[0].status === 'True',
    );
    expect(await sandbox.stop('SIGINT')).toBe(0);
  } finally {
    api?.close();
    await sandbox.stop('SIGTERM');
  }
});
