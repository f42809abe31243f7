import { describe, expect, test } from '@jest/globals';
import { loadControllers, selectControllers } from '../../cmd/run/selection.ts';
import { Table } from '../../controllers/diagnosis/snapshot.ts';
import { API_ROWS } from '../../controllers/registry.ts';
import { projectClaim } from '../../pkg/model/claim.ts';
import { Claims } from '../../pkg/model/kinds.ts';
import { wire } from '../support/objects.ts';
import { ago, attachment, findingsOf, MOUNTED, node, pod } from '../support/snapshot.ts';

test.each(API_ROWS)('$name has the name of its row, and the right to watch its caches', async (row) => {
  const { name, watches } = await row.load({});
  const host = API_ROWS.find((each) => each.name === row.companion?.host);
  const watchable = [row.rights, host?.rights ?? {}, ...Object.values(row.roles ?? {}).map(({ rights }) => rights)]
    .flatMap(Object.entries)
    .filter(([, verbs]) => verbs.includes('list') && verbs.includes('watch'))
    .map(([resource]) => resource.split('.')[0]);
  expect(name).toBe(row.name);
  expect(watchable).toEqual(expect.arrayContaining(watches.map(({ resource }) => resource.plural)));
});

test('a companion runs only beside its host, and only by its flag', async () => {
  const running = async (names, args) => (await loadControllers(names, args)).core.map(({ name }) => name);
  expect(await running(['attach-detach'], {})).toEqual(['attach-detach']);
  expect(await running(['attach-detach'], { 'enable-failover': true })).toEqual(['attach-detach', 'failover']);
  expect(await running(['expand'], { 'enable-failover': true })).toEqual(['expand']);
  expect(() => selectControllers('failover')).toThrow('unknown controller');
});

test('a bad flag of a controller that does not run is refused', () =>
  expect(loadControllers(['expand'], { 'worker-threads': '0' })).rejects.toThrow('--worker-threads'));

test("a cached claim keeps our annotations, and no other program's", () => {
  const ours = { 'volume-controllers/example': 'a' };
  const metadata = { annotations: { ...ours, 'example.com/large': 'b' } };
  expect(projectClaim(wire.claim('c', { metadata })).annotations).toEqual(ours);
});

test.each([
  ['never asked for', () => undefined, false],
  ['read by name', (table) => table.fetch(['ns/c']), true],
  ['another was read by name', (table) => table.fetch(['ns/other']), false],
  ['one of very many that were read', (table) => table.fetch(['ns/c', ...Array(300).keys()].map(String)), true],
  ['its namespace was listed', (table) => table.list({ namespace: 'ns' }), true],
  ['another namespace was listed', (table) => table.list({ namespace: 'other' }), false],
  ['all were listed', (table) => table.list(), true],
  ['a selector was listed', (table) => table.list({ fieldSelector: 'a=b' }), false],
  ['a list was filtered', (table) => table.list({}, () => false), false],
])('whether an object is known to be missing: %s', async (_, read, isKnown) => {
  const table = new Table(Claims, { get: async () => undefined, each: async () => undefined });
  await read(table);
  expect(table.lacks('ns/c')).toBe(isKnown);
});

const reasonsOf = (target, changes) =>
  findingsOf(target, changes).map(({ reason, severity }) => [reason, severity].filter(Boolean).join(' '));

describe("csi-attacher's explainer", () => {
  const { attacher } = attachment('a').spec;
  const finalizers = [`external-attacher/${attacher.replaceAll('.', '-')}`];
  const onId = (id) => ({
    attachments: [
      attachment('a', { attached: true }, { finalizers, annotations: { 'csi.alpha.kubernetes.io/node-id': id } }),
    ],
    csiNodes: [wire.csiNode('a', { drivers: [{ name: attacher, nodeID: 'new' }] })],
  });

  test.each(['pod/app', 'pv/data', 'node/a'])('tells %s of a volume that is published to an old ID', (target) => {
    expect(reasonsOf(target, onId('old'))).toEqual(['NodeIdChanged warning']);
    expect(reasonsOf(target, onId('new'))).toEqual([]);
  });

  test('names a wait only if the attacher has reported it', () => {
    const failing = (message) => ({
      pods: [],
      nodes: [node('a')],
      attachments: [
        attachment('a', { attached: true, detachError: { message } }, { finalizers, deletionTimestamp: ago(1) }),
      ],
    });
    const refusal = `driver ${attacher} no longer offers to unpublish volumes`;
    expect(reasonsOf('pv/data', failing(refusal))).toContain('DriverCannotDetach');
    expect(reasonsOf('pv/data', failing('busy'))).toEqual(['DetachFailed']);
  });
});

describe("volume-manager's explainer", () => {
  const lease = (name, minutesAgo) => ({
    metadata: { namespace: 'kube-node-lease', name },
    spec: { holderIdentity: 'x', renewTime: ago(minutesAgo), leaseDurationSeconds: 15 },
  });
  const MANAGER = 'volume-controllers-volume-manager-a';
  const notInUse = { volumesAttached: MOUNTED.volumesAttached };

  test.each([
    ['a node with no manager', [], notInUse, []],
    ['a manager that has stopped', [lease(MANAGER, 5)], notInUse, ['ControllerDown']],
    ['a kubelet that has replaced it', [lease(MANAGER, 5), lease('a', 0)], notInUse, []],
    ['a manager that has not taken the volume up', [lease(MANAGER, 0)], notInUse, ['NotReportedInUse']],
    ['a manager that is mounting', [lease(MANAGER, 0)], MOUNTED, []],
  ])('%s', (_, leases, status, expected) => {
    const pods = [pod('app', 'a', { status: { phase: 'Pending' } })];
    expect(reasonsOf('pod/app', { pods, leases, nodes: [node('a', status)] })).toEqual(expected);
  });
});
