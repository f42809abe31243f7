import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { findPrograms } from '../../pkg/sandbox/control-plane/programs.ts';
import { ETCD_VERSION } from '../../pkg/sandbox/control-plane/releases.ts';

const ETCD_FOLDER = `etcd-${ETCD_VERSION}-linux-${process.arch === 'x64' ? 'amd64' : process.arch}`;
const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');
let folder, server, requests, tamper, find, progress;

function script(path, body = '') {
  mkdirSync(dirname(join(folder, path)), { recursive: true });
  writeFileSync(join(folder, path), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  return join(folder, path);
}

/** Plays both release sites. */
beforeEach(async () => {
  folder = mkdtempSync(join(tmpdir(), 'programs-'));
  script(`${ETCD_FOLDER}/etcd`, 'echo etcd');
  const archive = execFileSync('tar', ['-cz', '-C', folder, ETCD_FOLDER]);
  const program = (name) => `#!/bin/sh\necho ${name}\n`;
  const contentOf = (name) => {
    if (name.startsWith('stable-')) return `v${name.slice('stable-'.length, -'.txt'.length)}.3\n`;
    if (name === 'SHA256SUMS') return `${'0'.repeat(64)}  other.zip\n${sha256(archive)}  ${ETCD_FOLDER}.tar.gz\n`;
    if (name.endsWith('.sha256')) return sha256(program(basename(name, '.sha256')));
    return name.endsWith('.tar.gz') ? archive : program(name);
  };
  [requests, progress, tamper] = [[], [], undefined];
  server = createServer(({ url }, response) => {
    requests.push(url);
    response.end(basename(url) === tamper ? 'tampered' : contentOf(basename(url)));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const site = `http://127.0.0.1:${server.address().port}`;
  find = (env) =>
    findPrograms(['etcd', 'kube-apiserver'], {
      env: { PATH: join(folder, 'bin'), XDG_CACHE_HOME: join(folder, 'cache'), ...env },
      sites: { kubernetes: site, etcd: site },
      progress: (line) => progress.push(line),
    });
});

afterEach(() => {
  server.close().closeAllConnections();
  rmSync(folder, { recursive: true });
});

test('takes KUBEBUILDER_ASSETS before PATH, and installs nothing', async () => {
  const expected = { etcd: script('assets/etcd'), 'kube-apiserver': script('bin/kube-apiserver') };
  script('bin/etcd');
  expect(await find({ KUBEBUILDER_ASSETS: join(folder, 'assets') })).toEqual(expected);
  expect(requests).toEqual([]);
});

test('downloads the releases once, with progress', async () => {
  const paths = await find();
  expect(Object.values(paths).map((path) => execFileSync(path).toString())).toEqual(['etcd\n', 'kube-apiserver\n']);
  expect(progress.join('\n')).toMatch(/Downloading .*v1\.36\.3\/bin\/linux\/.*\/kube-apiserver\n {2}100%/);
  requests.length = 0;
  expect([await find(), requests]).toEqual([paths, []]);
});

test.each(['kube-apiserver', `${ETCD_FOLDER}.tar.gz`])(
  'refuses a %s that fails its checksum, and keeps nothing',
  async (name) => {
    tamper = name;
    await expect(find()).rejects.toThrow(/SHA-256 checksum of .* but the release says/);
    expect(readdirSync(join(folder, 'cache', 'volume-controllers'))).toEqual([]);
  },
);

test('prefers conda-forge, with no other channel', async () => {
  script(
    'bin/mamba',
    `PATH=/usr/bin:/bin; echo "$@" > "${folder}/args"; mkdir -p "$4/bin"; cp "$0" "$4/bin/etcd"; cp "$0" "$4/bin/kube-apiserver"`,
  );
  expect((await find({ KUBERNETES_MINOR: '1.31' })).etcd).toBe(
    join(folder, 'cache/volume-controllers/kubernetes-1.31/bin/etcd'),
  );
  expect(readFileSync(join(folder, 'args'), 'utf8')).toMatch(
    /--override-channels --channel conda-forge kubernetes-server=1\.31 /,
  );
  expect(requests).toEqual([]);
});

test('falls back to the releases when conda fails', async () => {
  script('bin/conda', 'exit 1');
  const { etcd } = await find();
  expect([etcd, execFileSync(etcd).toString()]).toEqual([expect.stringContaining('/kubernetes-1.36/'), 'etcd\n']);
});

test('asks conda-forge for the newest release that it has', async () => {
  script('bin/mamba', `PATH=/usr/bin:/bin; mkdir -p "$4/bin"; cp "$0" "$4/bin/etcd"; cp "$0" "$4/bin/kube-apiserver"`);
  expect([(await find()).etcd, requests]).toEqual([expect.stringContaining('/kubernetes-1.34/'), []]);
});
