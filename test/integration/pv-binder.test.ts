import { existsSync, mkdirSync } from 'node:fs';
import { expect } from '@jest/globals';
import { useCluster } from '../support/suite.ts';
import { eventually, range } from '../support/wait.ts';

const suite = useCluster({ flags: ['--controllers=pv-binder'] });
const { scenario } = suite;

const BY_CONTROLLER = 'pv.kubernetes.io/bound-by-controller';
const NFS = { nfs: { server: 'nfs.invalid', path: '/share' } };
const volumeOf = async (w, claim) => (await w.reaches(claim, 'Bound')).spec.volumeName;
const recyclerOf = (volume) => ({
  kind: 'Pod',
  metadata: { namespace: 'default', name: `recycler-for-${volume.metadata.name}` },
});

async function released(w, options) {
  const volume = await w.available('data', options);
  await w.api.remove(await w.reaches(await w.claim('data'), 'Bound'));
  return volume;
}

scenario('binds the best volume, as the official client sees it', async (w) => {
  await Promise.all([w.available('small'), w.available('fit', { size: '3Gi' }), w.available('large', { size: '9Gi' })]);
  await w.reaches(await w.claim('data', { size: '2Gi' }), 'Bound');
  const { CoreV1Api, KubeConfig } = await import('@kubernetes/client-node');
  const config = new KubeConfig();
  config.loadFromFile(suite.cluster.kubeconfig);
  const core = config.makeApiClient(CoreV1Api);
  const claim = await core.readNamespacedPersistentVolumeClaim({ namespace: w.id, name: 'data' });
  expect(claim).toMatchObject({
    metadata: { annotations: { [BY_CONTROLLER]: 'yes', 'pv.kubernetes.io/bind-completed': 'yes' } },
    status: { capacity: { storage: '3Gi' }, accessModes: ['ReadWriteOnce'] },
  });
  expect(await core.readPersistentVolume({ name: claim.spec.volumeName })).toMatchObject({
    metadata: { name: `${w.id}-fit`, annotations: { [BY_CONTROLLER]: 'yes' } },
    spec: {
      claimRef: {
        kind: 'PersistentVolumeClaim',
        apiVersion: 'v1',
        namespace: w.id,
        name: 'data',
        uid: claim.metadata.uid,
      },
    },
    status: { phase: 'Bound' },
  });
  expect(await suite.controllers.metric('pv_collector_bound_pv_count', { storage_class: w.id })).toBe(1);
  expect(await suite.controllers.metric('pv_collector_unbound_pv_count', { storage_class: w.id })).toBe(2);
});

scenario('shares out volumes that arrive together with more claims than they can serve', async (w) => {
  await Promise.all([
    ...range(30).map((index) => w.claim(`c${index}`)),
    ...range(20).map((index) => w.volume(`v${index}`)),
  ]);
  const bound = await eventually('20 claims are bound', async () => {
    const claims = (await w.api.list('PersistentVolumeClaim', { namespace: w.id })).filter(
      ({ status }) => status.phase === 'Bound',
    );
    return claims.length >= 20 && claims;
  });
  expect(bound.map(({ spec }) => spec.volumeName).sort()).toEqual(
    range(20)
      .map((index) => `${w.id}-v${index}`)
      .sort(),
  );
});

scenario('says once why a claim waits, and binds it when a volume comes', async (w) => {
  const claim = await w.claim('data');
  await w.event(claim, 'ProvisioningFailed', /not found/);
  await w.api.patch(claim, { metadata: { labels: { touched: 'yes' } } });
  await w.available('tiny', { size: '1Mi' });
  const volume = await w.volume('late');
  expect(await volumeOf(w, claim)).toBe(volume.metadata.name);
  expect((await w.events(claim)).map(({ count }) => count)).toEqual([1]);
});

scenario('honours pre-binding from either side without claiming to have chosen', async (w) => {
  const reserved = await w.available('reserved', { size: '9Gi', claimRef: { namespace: w.id, name: 'owner' } });
  const named = await w.claim('named', { volumeName: `${w.id}-later` });
  await w.event(await w.claim('stranger', { size: '5Gi' }), 'ProvisioningFailed');
  await w.volume('later');
  expect((await w.reaches(named, 'Bound')).metadata.annotations).not.toHaveProperty([BY_CONTROLLER]);
  expect(await volumeOf(w, await w.claim('owner'))).toBe(reserved.metadata.name);
  expect((await w.api.get(reserved)).metadata.annotations).toBeUndefined();
});

scenario('tells both values when a named volume does not suit, and binds once it does', async (w) => {
  const volume = await w.available('data');
  const claim = await w.claim('data', { size: '2Gi', volumeName: volume.metadata.name });
  await w.event(claim, 'VolumeMismatch', /too small.*1Gi.*2Gi/);
  await w.api.patch(volume, { spec: { capacity: { storage: '2Gi' } } });
  await w.reaches(claim, 'Bound');
  expect((await w.event(await w.claim('second', { volumeName: volume.metadata.name }), 'FailedBinding')).type).toBe(
    'Warning',
  );
});

scenario('hands a migrated class to its CSI driver, and leaves deletion to it', async (w) => {
  const claim = await w.claim('data');
  await w.storageClass({ provisioner: 'kubernetes.io/aws-ebs' });
  await w.event(claim, 'ExternalProvisioning', /ebs\.csi\.aws\.com/);
  expect((await w.api.get(claim)).metadata.annotations).toMatchObject({
    'volume.kubernetes.io/storage-provisioner': 'ebs.csi.aws.com',
    'volume.beta.kubernetes.io/storage-provisioner': 'ebs.csi.aws.com',
  });
  const volume = await w.volume('made', {
    metadata: { annotations: { 'pv.kubernetes.io/provisioned-by': 'kubernetes.io/aws-ebs' } },
    source: { awsElasticBlockStore: { volumeID: 'vol-1' } },
    persistentVolumeReclaimPolicy: 'Delete',
    claimRef: { namespace: w.id, name: 'data', uid: claim.metadata.uid },
  });
  await w.api.remove(await w.reaches(claim, 'Bound'));
  expect((await w.reaches(volume, 'Released')).metadata.annotations['pv.kubernetes.io/migrated-to']).toBe(
    'ebs.csi.aws.com',
  );
  expect(
    await suite.controllers.metric('volume_operation_total_seconds_count', {
      operation_name: 'provision',
      plugin_name: 'ebs.csi.aws.com',
    }),
  ).toBe(1);
});

scenario('gives a waiting claim the default class that comes later', async (w) => {
  const [open, classless] = await Promise.all([
    w.claim('open', { storageClassName: undefined }),
    w.claim('none', { storageClassName: '' }),
  ]);
  await w.event(open, 'FailedBinding');
  await w.storageClass({ metadata: { annotations: { 'storageclass.kubernetes.io/is-default-class': 'true' } } });
  await w.event(open, 'ExternalProvisioning');
  expect([(await w.api.get(open)).spec.storageClassName, (await w.api.get(classless)).spec.storageClassName]).toEqual([
    w.id,
    '',
  ]);
});

scenario('marks a claim Lost with its volume, and revives it', async (w) => {
  const { volume, claim } = await w.bound('data');
  await w.api.remove(volume);
  await w.event(claim, 'ClaimLost');
  expect((await w.api.get(claim)).status).toEqual({ phase: 'Lost' });
  await w.volume('data');
  expect(await volumeOf(w, claim)).toBe(volume.metadata.name);
});

scenario('marks a claim Lost when its volume is given to another', async (w) => {
  const { volume, claim } = await w.bound('data');
  await w.api.patch(volume, { spec: { claimRef: { name: 'other', uid: null } } });
  await w.event(claim, 'ClaimMisbound');
  expect(await w.phase(claim)).toBe('Lost');
});

scenario("keeps a retained volume from its claim's namesake", async (w) => {
  const volume = await w.reaches(await released(w), 'Released');
  const namesake = await w.claim('data');
  await w.event(namesake, 'ProvisioningFailed');
  await w.api.patch(volume, { spec: { claimRef: null } });
  expect(await volumeOf(w, namesake)).toBe(volume.metadata.name);
});

scenario('frees a volume whose claim took another', async (w) => {
  const { claim } = await w.bound('data');
  const spare = await w.volume('spare', {
    metadata: { annotations: { [BY_CONTROLLER]: 'yes' } },
    claimRef: { namespace: w.id, name: 'data', uid: claim.metadata.uid },
  });
  expect((await w.reaches(spare, 'Available')).spec.claimRef).toBeUndefined();
});

scenario('never deletes a hostPath volume from its own host', async (w) => {
  const path = suite.cluster.plane.file('host-data');
  mkdirSync(path);
  const volume = await released(w, { source: { hostPath: { path } }, persistentVolumeReclaimPolicy: 'Delete' });
  await w.event(volume, 'VolumeFailedDelete', /never deletes files on its own host/);
  expect([await w.phase(volume), existsSync(path)]).toEqual(['Failed', true]);
});

scenario('recycles through a scrubber pod, and removes the pod', async (w) => {
  const volume = await released(w, { source: NFS, size: '20Gi', persistentVolumeReclaimPolicy: 'Recycle' });
  const pod = await w.reaches(recyclerOf(volume), 'Pending');
  expect(pod.spec).toMatchObject({ activeDeadlineSeconds: 600, restartPolicy: 'Never', volumes: [NFS] });
  await w.api.patchStatus(pod, { phase: 'Succeeded' });
  await w.event(volume, 'VolumeRecycled');
  expect((await w.reaches(volume, 'Available')).spec.claimRef).toBeUndefined();
  await w.gone(pod);
});

scenario('fails a volume whose scrub fails, and tries again later', async (w) => {
  const volume = await released(w, { source: NFS, persistentVolumeReclaimPolicy: 'Recycle' });
  const first = await w.api.patchStatus(await w.reaches(recyclerOf(volume), 'Pending'), {
    phase: 'Failed',
    message: 'stale handle',
  });
  await w.event(volume, 'VolumeFailedRecycle', /stale handle/);
  expect(await w.phase(volume)).toBe('Failed');
  await w.api.patchStatus(
    await w.until(first, 'is made again', ({ metadata }) => metadata.uid !== first.metadata.uid),
    { phase: 'Succeeded' },
  );
  await w.reaches(volume, 'Available');
});

scenario('goes on past objects that it cannot read or address', async (w) => {
  await w.volume('absurd', { size: '1e200' });
  const odd = await w.volume('odd', { claimRef: { namespace: '..', name: '../../secrets?x', uid: 'u' } });
  await w.reaches(odd, 'Released');
  await w.bound('data');
  expect(await suite.controllers.metric('volume_controllers_malformed_objects_total')).toBeGreaterThan(0);
});

scenario('lets the real scheduler choose the volume of a WaitForFirstConsumer claim', async (w) => {
  await suite.cluster.plane.startScheduler();
  await w.storageClass({ provisioner: 'kubernetes.io/no-provisioner', volumeBindingMode: 'WaitForFirstConsumer' });
  for (const [zone, size] of [
    ['east', '1Gi'],
    ['west', '5Gi'],
  ]) {
    await w.node(zone, { metadata: { labels: { zone } }, status: { allocatable: { pods: '10' } } });
    const nodeAffinity = {
      required: { nodeSelectorTerms: [{ matchExpressions: [{ key: 'zone', operator: 'In', values: [zone] }] }] },
    };
    await w.available(zone, { size, source: { local: { path: '/data' } }, nodeAffinity });
  }
  const claim = await w.claim('data');
  await w.event(claim, 'WaitForFirstConsumer');
  const pod = await w.pod('app', undefined, [claim], { nodeSelector: { zone: 'west' } });
  expect(await volumeOf(w, claim)).toBe(`${w.id}-west`);
  await w.until(pod, 'is scheduled', ({ spec }) => spec.nodeName === `${w.id}-west`);
});
