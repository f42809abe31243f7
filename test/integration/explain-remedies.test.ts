import { expect, jest } from '@jest/globals';
import { useCluster } from '../support/suite.ts';
import { range } from '../support/wait.ts';
import { explainer, nodeWithDriver, released, running, warn } from './explain/scenes.ts';

// Here the controllers act, so that each remedy is seen to work and not only to be accepted.
jest.setTimeout(400_000);
const suite = useCluster({ flags: ['--controllers=*,pvc-protection,pv-protection'] });
const { scenario } = suite;
const { run, explain, follow, mend } = explainer(suite);

const COMPLETED = { annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } };
const DELETE = { persistentVolumeReclaimPolicy: 'Delete' };
/** No kubelet runs, so a deleted pod goes only if it has no grace period. */
const AT_ONCE = { terminationGracePeriodSeconds: 0 };
const SELECTED_NODE = 'volume.kubernetes.io/selected-node';
const TEMPLATE = { metadata: { labels: { app: 'db' } }, spec: { containers: [{ name: 'app', image: 'app' }] } };

async function expectBound(w, claim, volume) {
  const now = await w.reaches(claim, 'Bound');
  expect(now.spec.volumeName).toBe(volume.metadata.name);
  return w.until(
    volume,
    'is bound',
    ({ spec, status }) => spec.claimRef.uid === now.metadata.uid && status.phase === 'Bound',
  );
}
const doctor = async (w, ...flags) =>
  JSON.parse((await run('doctor', '-n', w.id, '-o', 'json', ...flags)).stdout).findings;
const refuse = (w, pod, message) =>
  w.api.patchStatus(pod, { conditions: [{ type: 'PodScheduled', status: 'False', message }] });

scenario('a claimRef that loses its UID gets it back, and the claim is never Lost', async (w) => {
  const { volume, claim } = await w.bound('data');
  await w.api.patch(volume, { spec: { claimRef: { uid: null } } });
  await expectBound(w, claim, volume);
  expect((await w.api.get(claim)).metadata.resourceVersion).toBe(claim.metadata.resourceVersion);
});

scenario('a restored volume with the Delete policy is held, until the remedy binds it or its claim goes', async (w) => {
  const restore = async (name) => ({
    claim: await w.claim(name, { metadata: COMPLETED, volumeName: `${w.id}-${name}` }),
    volume: await w.volume(name, { ...DELETE, claimRef: { namespace: w.id, name, uid: 'old' } }),
  });
  const [kept, dropped] = await Promise.all([restore('kept'), restore('dropped')]);
  for (const { claim, volume } of [kept, dropped]) {
    await w.event(claim, 'HeldForRestoredClaim');
    expect(await w.phase(volume)).toBe('Pending');
  }
  await mend(w, 'pvc/kept', 'HeldForRestoredClaim');
  await expectBound(w, kept.claim, kept.volume);
  await w.api.remove(dropped.claim);
  await w.reaches(dropped.volume, 'Released');
});

scenario('a volume that was released before its claim was restored can still be saved', async (w) => {
  const volume = await released(w, 'data', DELETE);
  const claim = await w.claim('data', { volumeName: volume.metadata.name });
  expect(await mend(w, 'pvc/data', 'DataWillBeDeleted')).toMatchObject({ severity: 'critical' });
  expect((await expectBound(w, claim, volume)).spec.persistentVolumeReclaimPolicy).toBe('Retain');
});

scenario('a restore that gets a free volume is warned', async (w) => {
  await w.available('leftover');
  const dataSource = { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name: 'nightly' };
  const claim = await w.reaches(await w.claim('data', { dataSource }), 'Bound');
  await w.event(claim, 'DataSourceIgnored', /nightly/);
  expect(await explain(w, 'pvc/data')).toMatchObject({ code: 0, reasons: ['DataSourceIgnored'] });
});

scenario('a reinstall goes back to its retained volume, and keeps the new one and its labels', async (w) => {
  const [old, empty] = await Promise.all([released(w, 'data'), w.available('empty', DELETE)]);
  const claim = await w.reaches(await w.claim('data', { metadata: { labels: { app: 'db' } } }), 'Bound');
  const [retained] = (await explain(w, `pv/${old.metadata.name}`)).findings;
  expect((await mend(w, 'pvc/data', 'EarlierVolumeRetained')).steps).toEqual(retained.steps);
  await expectBound(w, claim, old);
  expect(await explain(w, 'pvc/data')).toMatchObject({ code: 0, reasons: [] });
  expect((await w.api.get(claim)).metadata.labels).toEqual({ app: 'db' });
  expect((await w.reaches(empty, 'Released')).spec.persistentVolumeReclaimPolicy).toBe('Retain');
});

const isProtected = ({ metadata }) => metadata.finalizers?.length;

scenario('a bound volume that was deleted by mistake is made again around the same disk', async (w) => {
  const { volume, claim } = await w.bound('data', DELETE);
  await w.api.remove(await w.until(volume, 'is protected', isProtected));
  await mend(w, 'pvc/data', 'StillInUse');
  const { metadata, spec } = await expectBound(w, claim, volume);
  expect(metadata.deletionTimestamp).toBeUndefined();
  expect(spec).toMatchObject({ csi: volume.spec.csi, persistentVolumeReclaimPolicy: 'Retain' });
});

scenario('a dead node is gauged, found once by doctor, fenced, emptied and unfenced', async (w) => {
  const node = await nodeWithDriver(w, 'a');
  const { claim } = await w.bound('data', { source: { nfs: { server: 'nfs.invalid', path: '/' } } });
  await Promise.all(range(5).map(async (index) => running(w, await w.pod(`app-${index}`, node, [claim], AT_ONCE))));
  await w.setReady(node, false);
  expect(await doctor(w)).toMatchObject([
    { reason: 'NodeNotReady', object: { kind: 'node', name: node.metadata.name }, affected: { length: 5 } },
  ]);
  expect(
    await suite.controllers.metric('volume_controllers_pods_on_not_ready_nodes', { node: node.metadata.name }),
  ).toBe(5);
  await mend(w, 'pod/app-0', 'NodeNotReady');
  await mend(w, 'pod/app-0', 'PodOnFencedNode');
  await w.setReady(node, true);
  await mend(w, `node/${node.metadata.name}`, 'NodeStillFenced');
});

scenario('a running pod whose node was deleted is deleted too', async (w) => {
  const [node, { claim }] = await Promise.all([w.node('a'), w.bound('data')]);
  await running(w, await w.pod('app', node, [claim], AT_ONCE));
  await w.api.remove(node);
  await mend(w, 'pod/app', 'NodeMissing');
});

scenario('the cordoned node of a local volume is uncordoned', async (w) => {
  const labels = { 'kubernetes.io/hostname': `${w.id}-a` };
  await w.node('a', { metadata: { labels }, unschedulable: true });
  const matchExpressions = Object.entries(labels).map(([key, value]) => ({ key, operator: 'In', values: [value] }));
  await w.volume('data', {
    source: { local: { path: '/mnt' } },
    nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions }] } },
  });
  const claim = await w.reaches(await w.claim('data'), 'Bound');
  await refuse(w, await w.pod('app', undefined, [claim]), '1 node(s) were unschedulable');
  await mend(w, 'pod/app', 'VolumeNodeUnavailable');
});

scenario('a claim is freed from a selected node that is gone, and one without a snapshot is told', async (w) => {
  await w.storageClass({ volumeBindingMode: 'WaitForFirstConsumer' });
  const selecting = (node) => ({ annotations: { [SELECTED_NODE]: node } });
  await w.event(await w.claim('data', { metadata: selecting('scaled-down') }), 'ExternalProvisioning');
  expect((await mend(w, 'pvc/data', 'ExternalProvisioning')).message).toContain('scaled-down, which no longer exists');

  const dataSource = { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name: 'nightly' };
  const metadata = selecting((await w.node('a')).metadata.name);
  await w.event(await w.claim('restore', { metadata, dataSource }), 'ExternalProvisioning');
  expect((await explain(w, 'pvc/restore')).findings[0].message).toContain('VolumeSnapshot nightly, does not exist');
});

scenario('an owner is explained by its pods, and by the claim that it may not create', async (w) => {
  const create = (apiVersion, kind, spec) =>
    w.api.create({ apiVersion, kind, metadata: { name: 'db', namespace: w.id }, spec });
  const selector = { matchLabels: TEMPLATE.metadata.labels };
  const set = await create('apps/v1', 'StatefulSet', { selector, template: TEMPLATE });
  await create('apps/v1', 'Deployment', { selector, template: TEMPLATE });
  await create('batch/v1', 'Job', { template: { spec: { ...TEMPLATE.spec, restartPolicy: 'Never' } } });
  await warn(
    w,
    set,
    'FailedCreate',
    'create Claim data-db-0 for Pod db-0 in StatefulSet db failed error: exceeded quota',
  );
  await w.pod('db-x', undefined, [{ persistentVolumeClaim: { claimName: 'typo' } }], { metadata: TEMPLATE.metadata });
  await w.bound('idle');
  const reasonsOf = async (target) => (await explain(w, target)).reasons.sort();
  expect(await Promise.all(['sts/db', 'deploy/db', 'job/db', `ns/${w.id}`].map(reasonsOf))).toEqual([
    ['ClaimMissing', 'CreateRefused'],
    ['ClaimMissing'],
    [],
    ['ClaimMissing', 'CreateRefused'],
  ]);
  const tenant = await suite.cluster.kubeconfigWith(
    w.id,
    [{ apiGroups: ['*'], resources: ['*'], verbs: ['get', 'list'] }],
    w.id,
  );
  const [own, all] = await Promise.all([doctor(w, `--kubeconfig=${tenant}`), run('doctor')]);
  expect(own.map(({ reason }) => reason).sort()).toEqual([
    'ClaimMissing',
    'ClaimUnused',
    'CreateRefused',
    'NotVisible',
  ]);
  expect(all.stdout).toContain(`CreateRefused (blocking)  statefulset/db -n ${w.id}\n`);
  expect(all.stdout).toMatch(new RegExp(`^ClaimUnused  pvc/idle -n ${w.id}  .* 1Gi, created \\w+ ago$`, 'm'));
});

scenario('the status that an old kubelet left is cleared for external-resizer', async (w) => {
  await w.storageClass({ allowVolumeExpansion: true });
  const { claim } = await w.bound('data');
  await w.api.patch(claim, { spec: { resources: { requests: { storage: '2Gi' } } } });
  const { status } = await w.api.patchStatus(claim, {
    allocatedResources: { storage: '1Gi' },
    allocatedResourceStatuses: { storage: 'NodeResizePending' },
  });
  const [finding] = (await explain(w, 'pvc/data')).findings;
  // Servers before Kubernetes 1.32 drop the status, so none can be left.
  expect(finding.message.includes('old kubelet')).toBe(status.allocatedResourceStatuses !== undefined);
  await follow(finding);
  expect((await explain(w, 'pvc/data')).findings[0].message).toContain('has not started');
});

suite.alone('the only class is made the default', async (w) => {
  for (const other of await w.api.list('StorageClass')) await w.api.remove(other);
  await w.storageClass();
  await w.claim('data', { storageClassName: undefined });
  await mend(w, 'pvc/data', 'NoMatchingVolume');
});
