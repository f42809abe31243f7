import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { request } from 'node:https';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { addFinalizer } from '../support/attacher.ts';
import { chartOn } from '../support/chart.ts';
import { UPSTREAM_VOLUME_CONTROLLERS } from '../support/cluster.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';
import { createWorld } from '../support/world.ts';

const suite = useCluster();

const SHARED = 'system:kube-controller-manager';
const account = (name) => `system:serviceaccount:kube-system:${name}`;
const [ATTACHER, BINDER, EXPANDER] = ['attachdetach-controller', 'persistent-volume-binder', 'expand-controller'].map(
  account,
);
const OTHERS = [account('node-controller'), 'system:node:a', 'alice'];
let w, chart, paths;

beforeAll(async () => {
  w = await createWorld(suite.cluster);
  await w.api.create({
    kind: 'ClusterRoleBinding',
    metadata: { name: 'everything' },
    roleRef: { kind: 'ClusterRole', name: 'cluster-admin' },
    subjects: [SHARED, ATTACHER, BINDER, EXPANDER, ...OTHERS].map((name) => ({ kind: 'User', name })),
  });
  chart = await chartOn(suite.cluster, w.id, { controllers: { 'pv-protection': { enabled: true } } });
  await chart.lock();
  const metadata = { finalizers: ['kubernetes.io/pv-protection', 'kubernetes.io/pvc-protection'] };
  const [node, volume, claim] = [await w.node('a'), await w.volume('a'), await w.claim('a', { size: '9Gi' })];
  await w.api.patchStatus(node, { volumesAttached: ['x', 'y'].map((name) => ({ name, devicePath: '' })) });
  for (const object of [volume, claim]) await w.api.patch(object, { metadata });
  const attachment = await w.requestAttach(volume, node);
  const namespace = `/api/v1/namespaces/${w.id}`;
  paths = {
    node: `/api/v1/nodes/${node.metadata.name}`,
    volume: `/api/v1/persistentvolumes/${volume.metadata.name}`,
    claim: `${namespace}/persistentvolumeclaims/a`,
    attachment: `/apis/storage.k8s.io/v1/volumeattachments/${attachment.metadata.name}`,
    pods: `${namespace}/pods`,
    events: '/api/v1/namespaces/default/events',
    leases: '/apis/coordination.k8s.io/v1/namespaces/default/leases',
  };
}, 120_000);

/** Tries a request such as `PATCH node/status` as a dry run. */
async function outcome(user, line, body) {
  const { port, token, caFile } = suite.cluster.plane;
  const [, method, target, rest] = /^(\w+) (\w+)(.*)/.exec(line);
  const headers = {
    authorization: `Bearer ${token}`,
    'impersonate-user': user,
    'content-type': method === 'PATCH' ? 'application/merge-patch+json' : 'application/json',
  };
  const path = `${paths[target]}${rest}?dryRun=All`;
  const sent = request({ host: '127.0.0.1', port, ca: readFileSync(caFile), method, path, headers, agent: false });
  const [response] = await once(sent.end(body && JSON.stringify(body)), 'response');
  const text = Buffer.concat(await response.toArray()).toString();
  if (response.statusCode < 300) return 'allowed';
  return text.includes("ValidatingAdmissionPolicy 'volume-controllers-") ? 'refused' : text;
}

const attached = (...names) => ({ status: { volumesAttached: names.map((name) => ({ name, devicePath: '' })) } });
const annotated = (key) => ({ metadata: { annotations: { [key]: 'x' } } });
const pod = (name) => ({ metadata: { name }, spec: { containers: [{ name: 'a', image: 'a' }] } });
const event = (component) => ({ metadata: { name: 'e' }, involvedObject: {}, source: { component } });

describe('the policies', () => {
  test.each([
    [ATTACHER, 'PATCH node/status', attached('x')],
    [ATTACHER, 'PATCH node/status', { status: { volumesAttached: null } }],
    [ATTACHER, 'DELETE attachment', undefined],
    [ATTACHER, 'POST events', event('attachdetach-controller')],
    [BINDER, 'PATCH volume', { spec: { claimRef: { namespace: 'a', name: 'a' } } }],
    [BINDER, 'PATCH volume/status', { status: { phase: 'Available' } }],
    [BINDER, 'DELETE volume', undefined],
    [BINDER, 'PATCH claim', { spec: { volumeName: 'a' } }],
    [BINDER, 'PATCH claim', annotated('volume.kubernetes.io/storage-provisioner')],
    [BINDER, 'PATCH claim/status', { status: { phase: 'Lost' } }],
    [BINDER, 'POST pods', pod('recycler-for-a')],
    [EXPANDER, 'PATCH claim/status', annotated('volume.kubernetes.io/storage-resizer')],
    [EXPANDER, 'PATCH volume', { spec: { capacity: { storage: '2Gi' } } }],
    [SHARED, 'PATCH volume', { metadata: { finalizers: ['kubernetes.io/pvc-protection'] } }],
  ])('refuse %s and the shared user, and nobody else, %s %j', async (owner, line, body) => {
    const outcomes = await Promise.all([owner, SHARED, ...OTHERS].map((user) => outcome(user, line, body)));
    expect(outcomes).toEqual(['refused', 'refused', ...OTHERS.map(() => 'allowed')]);
  });

  test.each([
    ['PATCH node/status', { status: { conditions: [{ type: 'Ready', status: 'Unknown' }] } }],
    ['PATCH node/status', attached('y', 'x')],
    ['PATCH node', { spec: { unschedulable: true } }],
    ['DELETE node', undefined],
    ['PATCH claim', { metadata: { finalizers: null } }],
    ['PATCH claim', { metadata: { ownerReferences: [{ apiVersion: 'v1', kind: 'Pod', name: 'a', uid: 'a' }] } }],
    ['PATCH claim/status', { status: { conditions: [{ type: 'Unused', status: 'True' }] } }],
    ['DELETE claim', undefined],
    ['POST pods', pod('web')],
    ['POST events', event('node-controller')],
  ])("leave the shared user its other controllers' %s %j", async (line, body) =>
    expect(await outcome(SHARED, line, body)).toBe('allowed'),
  );

  test('let the built-in controller wait for a detach that is under way', async () => {
    const volume = await w.volume('leaving');
    const attachment = await addFinalizer(w.api, await w.requestAttach(volume, await w.node('b')));
    const ownerReferences = [{ apiVersion: 'v1', kind: 'Node', name: 'b', uid: 'b' }];
    paths.leaving = `/apis/storage.k8s.io/v1/volumeattachments/${attachment.metadata.name}`;
    const outcomes = () => Promise.all([ATTACHER, SHARED].map((user) => outcome(user, 'DELETE leaving')));

    await w.api.patch(attachment, { metadata: { ownerReferences } });
    expect(await outcomes()).toEqual(['refused', 'allowed']);
    await w.api.patch(attachment, { metadata: { ownerReferences: null } });
    await w.api.remove(attachment);
    expect(await outcomes()).toEqual(['allowed', 'allowed']);
  });

  test("keep a tenant from holding a controller's Lease", async () => {
    await suite.cluster.kubeconfigWith('tenant', [{ apiGroups: ['*'], resources: ['*'], verbs: ['*'] }], 'default');
    const create = (user, name) => outcome(user, 'POST leases', { metadata: { name } });
    await eventually('the tenant has its rights', async () => (await create('tenant', 'own')) === 'allowed');
    expect(await create('tenant', 'volume-controllers-pv-binder')).toBe('refused');
    expect(await create('alice', 'volume-controllers-pv-binder')).toBe('allowed');
  });
});

suite.alone('kube-controller-manager under its one user changes nothing, and ours work beside it', async (own, run) => {
  const { plane } = suite.cluster;
  const kubeconfig = plane.writeKubeconfig('shared', { user: { token: plane.token, as: SHARED } });
  const upstream = await suite.cluster.runUpstream(
    [...UPSTREAM_VOLUME_CONTROLLERS, 'pvc-protection'],
    [`--kubeconfig=${kubeconfig}`, '--pvclaimbinder-sync-period=1s'],
  );
  try {
    const [node, volume, claim] = [await own.node('a'), await own.volume('data'), await own.claim('data')];
    await own.until(claim, 'is protected', ({ metadata }) => metadata.finalizers?.length);
    await consistently('it stays Pending', async () => (await own.phase(volume)) === 'Pending', 2);

    const first = await run(chart.flags);
    await own.reaches(claim, 'Bound');
    await first.stop('SIGTERM');
    await own.pod('app', node, [claim]);
    await eventually('its attach is refused', () => /runs attach-detach in place of/.test(upstream.output()));
    expect(await own.attachment(volume, node)).toBeUndefined();

    const ours = await run(chart.flags);
    await own.completeAttach(volume, node);
    await consistently('it stays reported', () => own.isReported(volume, node), 2);
    expect(await ours.metric('volume_controllers_foreign_writes_total')).toBe(0);
  } finally {
    await upstream.stop();
  }
});
