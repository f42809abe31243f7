import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { get } from 'node:https';
import { expect } from '@jest/globals';
import { freePort } from '../../pkg/sandbox/control-plane/child.ts';
import { chartOn } from '../support/chart.ts';
import { cli } from '../support/cluster.ts';
import { useCluster } from '../support/suite.ts';
import { eventually, inParallel, range } from '../support/wait.ts';

const suite = useCluster();

const tlsFlags = (cert, key) => [`--metrics-tls-cert-file=${cert}`, `--metrics-tls-private-key-file=${key}`];

suite.alone('over TLS, the metrics go only to a caller whom RBAC allows, and health to anyone', async (w, run) => {
  const { plane } = suite.cluster;
  async function tokenOf(name) {
    await w.api.create({ kind: 'ServiceAccount', metadata: { namespace: w.id, name } });
    return (await w.api.json('POST', `/api/v1/namespaces/${w.id}/serviceaccounts/${name}/token`, {})).status.token;
  }
  const [scraper, stranger] = [await tokenOf('scraper'), await tokenOf('stranger')];
  const rules = [{ nonResourceURLs: ['/metrics'], verbs: ['get'] }];
  await suite.cluster.kubeconfigWith(`system:serviceaccount:${w.id}:scraper`, rules);

  const chart = await chartOn(suite.cluster, w.id, { metrics: { tls: { enabled: true, secretName: 'tls' } } });
  const port = await freePort();
  const flags = [...tlsFlags(plane.caFile, plane.file('apiserver.key')), `--metrics-bind-address=127.0.0.1:${port}`];
  const ours = await run([...chart.flags, ...flags], { ready: false });
  async function ask(path, token) {
    const headers = token ? { authorization: `Bearer ${token}` } : {};
    const options = { host: '127.0.0.1', port, path, headers, ca: readFileSync(plane.caFile), agent: false };
    const [response] = await once(get(options), 'response');
    return [response.statusCode, Buffer.concat(await response.toArray()).toString()];
  }

  await eventually('it is ready', async () => (await ask('/readyz'))[0] === 200);
  expect(await ask('/metrics')).toEqual([401, 'unauthenticated\n']);
  expect(await ask('/metrics', 'made-up')).toEqual([401, 'unauthenticated\n']);
  expect(await ask('/metrics', stranger)).toEqual([403, 'forbidden\n']);
  expect(await ask('/metrics', scraper)).toEqual([200, expect.stringContaining('volume_controllers_build_info')]);
  await inParallel(range(110), 8, (index) => ask('/metrics', `made-up-${index}`));
  expect((await ask('/metrics', scraper))[0]).toBe(200);
  expect(ours.output()).not.toContain(scraper);
});

suite.alone('a certificate that cannot be used is refused by the name of its flag', async () => {
  const { caFile } = suite.cluster.plane;
  for (const [flags, cause] of [
    [[`--metrics-tls-cert-file=${caFile}`], /go together/],
    [tlsFlags(caFile, '/missing'), /--metrics-tls-private-key-file: ENOENT/],
    [tlsFlags(caFile, caFile), /--metrics-tls-private-key-file: /],
  ])
    expect(await cli(['run', ...flags])).toMatchObject({ code: 2, stderr: expect.stringMatching(cause) });
});
