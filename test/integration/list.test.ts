import { execFile } from 'node:child_process';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import stringWidth from 'string-width';
import { cli, CLI } from '../support/cluster.ts';
import { useCluster } from '../support/suite.ts';
import { GIB, populate, WIDE_NAME } from './list/populate.ts';

const suite = useCluster();
let gateway;
beforeAll(async () => void (gateway = await populate(suite.cluster)), 120_000);
afterAll(() => gateway?.close());

const list = (args, env) => cli(['list', ...args], { KUBECONFIG: gateway.kubeconfig, COLUMNS: '', ...env });
const json = async (args, env) => JSON.parse((await list([...args, '-o', 'json'], env)).stdout);
const names = async (...args) => (await json(args)).items.map(({ name }) => name);
const reader = (user, resources, namespace) =>
  suite.cluster.kubeconfigWith(user, [{ apiGroups: [''], resources, verbs: ['get', 'list'] }], namespace);

test.concurrent('shows every claim and unclaimed volume, with totals', async () => {
  const { items, totals, notes } = await json(['-A']);
  expect(items.map(({ namespace, name, status, finding }) => [namespace, name, status, finding?.reason])).toEqual([
    ['ci', 'artifacts', 'Pending', 'StorageClassMissing'],
    ['ci', 'cache', 'InUse', undefined],
    ['ci', 'old-builds', 'Idle', undefined],
    ['odd', 'sly', 'InUse', undefined],
    ['odd', 'wide', 'InUse', 'VolumeFull'],
    ['shop', 'data-postgres-0', 'InUse', undefined],
    ['shop', 'data-postgres-1', 'InUse', undefined],
    ['shop', 'search-index', 'InUse', 'MountFailed'],
    ['shop', 'uploads', 'InUse', undefined],
    ['shop', 'shop-redis', 'Released', undefined],
    ['shop', 'shop-reports', 'Kept', undefined],
    [undefined, 'node-spare', 'Available', undefined],
  ]);
  const item = (wanted) => items.find(({ name }) => name === wanted);
  expect(item('uploads')).toMatchObject({ workloads: ['deploy/web'], nodes: ['node-a'], usage: { percent: 12 } });
  expect(item('search-index').usage).toBeUndefined();
  expect(item('cache').usage.ofSharedDisk).toBe(true);
  expect((Date.now() - Date.parse(item('old-builds').idleSince)) / 86_400_000).toBeCloseTo(41, 1);
  expect((Date.parse(item('shop-reports').keptUntil) - Date.now()) / 3_600_000).toBeCloseTo(72, 0);
  const inGib = { sizeBytes: 1030, idleBytes: 200, releasedBytes: 8, keptBytes: 40, availableBytes: 500 };
  for (const [field, gib] of Object.entries(inGib)) expect([field, totals.all[field] / GIB]).toEqual([field, gib]);
  expect(totals.all.usedBytes / GIB).toBeCloseTo(84 + 61 + 2.4 + 0.95);
  expect(totals.byNamespace.map(({ name }) => name)).toEqual(['', 'shop', 'ci', 'odd']);
  expect(totals.byClass.find(({ name }) => name === 'ssd')).toMatchObject({ volumes: 6, sizeBytes: 260 * GIB });
  expect(notes).toEqual([]);
});

test.concurrent(
  "is a kubectl plugin that lists the context's namespace, with its deleted claims' volumes",
  async () => {
    const KUBECONFIG = suite.cluster.plane.writeKubeconfig('in-shop', { context: { namespace: 'shop' } });
    const args = [join(dirname(CLI), 'kubectl-volumes.js'), 'list', '-owide', '--no-headers'];
    const { stdout, stderr } = await promisify(execFile)(process.execPath, args, { env: { KUBECONFIG } });
    const rows = stdout
      .trimEnd()
      .split('\n')
      .map((line) => line.split(/ +/));
    expect(rows.map(([name, status]) => `${name} ${status}`).slice(3)).toEqual([
      'uploads InUse',
      'pv/shop-redis Released',
      'pv/shop-reports Kept',
    ]);
    expect(rows[0].join(' ')).toBe(
      'data-postgres-0 InUse sts/postgres ssd 100Gi - node-a - - - - RWO Retain shop-data-postgres-0 -',
    );
    expect(new Set(rows.map(({ length }) => length)).size).toBe(1);
    expect(stderr).toContain('No usage from nodes node-a, node-b');
  },
);

test.concurrent('selects by label and sorts as kubectl does', async () => {
  expect(await names('-A', '-lapp in (db)')).toEqual(['data-postgres-0', 'data-postgres-1', 'node-spare']);
  expect(await names('-n', 'ci', '--sort-by={.spec.resources.requests.storage}')).toEqual([
    'cache',
    'artifacts',
    'old-builds',
  ]);
  expect((await names('-A', '--sort-by=-used')).slice(0, 3)).toEqual(['wide', 'data-postgres-0', 'data-postgres-1']);
});

test.concurrent("a pipe gets whole names and no colour, and a tenant's text stays text", async () => {
  const { stdout, stderr, code } = await list(['-A']);
  expect(code).toBe(0);
  expect(stdout).toContain(`db/${WIDE_NAME}`);
  expect(stdout).toContain(String.raw`db/\u001b[2J\n\u202e`);
  expect(stdout).toMatch(/84% +█{8}░{2} /);
  expect((stdout + stderr).replaceAll('\n', '')).not.toMatch(/\p{Cc}/u);
  expect(stderr).toMatch(/^ +kubectl volumes explain pvc\/\S+ -n \w+$/m);
});

test.concurrent('fits 80 columns, with wide characters in line', async () => {
  const lines = (await list(['-A'], { COLUMNS: '80' })).stdout.split('\n');
  expect(Math.max(...lines.map((line) => stringWidth(line)))).toBeLessThanOrEqual(80);
  const starts = lines.filter((line) => / node-[ab]$/.test(line)).map((line) => stringWidth(line));
  expect(starts).toEqual(Array(7).fill(starts[0]));
  expect(lines).toContain(' └ MountFailed on pod/search-0');
});

test.concurrent('with few rights it says what it cannot see, and calls nothing idle on a guess', async () => {
  const [claimsOnly, tenant] = await Promise.all([
    reader('claims-only', ['persistentvolumeclaims'], 'ci'),
    reader('tenant', ['persistentvolumeclaims', 'pods', 'events'], 'shop'),
  ]);
  const blind = await json([], { KUBECONFIG: claimsOnly });
  expect(blind.items.map(({ status }) => status)).toEqual(['Pending', 'Bound', 'Idle']);
  expect(blind.notes).toEqual([
    expect.stringMatching(/may not read .*pods.*Not shown: volumes with no claim, workloads/),
  ]);

  const { stdout, stderr } = await list([], { KUBECONFIG: tenant });
  expect(stdout).toMatch(/search-index +InUse +sts\/search +ssd +50Gi +- +node-b +- +MountFailed/);
  expect(stderr).toMatch(/may not read .*persistentvolumes[^]*nodes\/proxy/);
  for (const flag of ['-A', '-nci'])
    expect(await list([flag], { KUBECONFIG: tenant })).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('forbidden'),
    });
});

test.concurrent('a volume whose claim is hidden is not called kept', async () => {
  const { items, notes } = await json(['-A'], { KUBECONFIG: await reader('volumes-only', ['persistentvolumes']) });
  expect(new Set(items.map(({ status }) => status))).toEqual(new Set(['Bound', 'Released', 'Available']));
  expect(notes[0]).toContain('Not shown: claims');
});

test.concurrent.each([
  [['-n', 'default'], 0, 'No claims or volumes found in namespace default'],
  [['-n', 'absent'], 2, 'Namespace "absent" not found'],
  [['-A', '-l', 'a b'], 2, 'unable to parse'],
  [['--sort-by=colour'], 2, '--sort-by: expected one of'],
])('%j prints no table, and says why', async (args, code, cause) =>
  expect(await list(args)).toEqual({ code, stdout: '', stderr: expect.stringContaining(cause) }),
);
