import { expect } from '@jest/globals';
import { lacksAnnotation, refuse } from '../support/admission.ts';
import { cli } from '../support/cluster.ts';
import { useCluster } from '../support/suite.ts';
import { eventually, range } from '../support/wait.ts';
import { createWorld } from '../support/world.ts';

const suite = useCluster({ flags: ['--force-detach-timeout=2s', '--controllers=*,vac-protection'] });
const { scenario } = suite;
const NFS = { nfs: { server: 'nfs.invalid', path: '/share' } };
const iscsi = (w, name) => ({
  iscsi: { targetPortal: 'san.invalid', iqn: `iqn.2030-01.com.example:${w.id}-${name}`, lun: 0 },
});
const diskOf = ({ iscsi: { targetPortal, iqn, lun } }) => `kubernetes.io/iscsi/${targetPortal}:${iqn}:${lun}`;

scenario('a volume is recycled although admission refuses the annotation of its recycler', async (w) => {
  const { volume, claim } = await w.bound('data', { source: NFS, persistentVolumeReclaimPolicy: 'Recycle' });
  const recycler = { kind: 'Pod', metadata: { namespace: 'default', name: `recycler-for-${volume.metadata.name}` } };
  const annotation = 'volume-controllers/recycles';
  let probes = 0;
  const probe = () => w.pod(`${w.id}-${++probes}`, undefined, [], { metadata: { annotations: { [annotation]: 'a' } } });
  await refuse(w, 'pods', lacksAnnotation(`object.metadata.name.contains('${w.id}-')`, annotation), probe, ['CREATE']);
  await w.api.remove(claim);
  await w.api.patchStatus(await w.reaches(recycler, 'Pending'), { phase: 'Succeeded' });
  await w.reaches(volume, 'Available');
  await w.gone(recycler);
});

scenario("a pod with a recycler's name and annotation is left alone, and is not taken for the recycler", async (w) => {
  const { volume, claim } = await w.bound('data', { source: NFS, persistentVolumeReclaimPolicy: 'Recycle' });
  const name = `recycler-for-${volume.metadata.name}`;
  const annotations = { 'volume-controllers/recycles': `${volume.metadata.uid}/${claim.metadata.uid}` };
  const forgeries = await Promise.all([
    w.pod(name, undefined, [NFS], { metadata: { annotations } }),
    w.pod(name, undefined, [], { metadata: { annotations, namespace: 'default' } }),
  ]);
  for (const pod of forgeries) await w.api.patchStatus(pod, { phase: 'Succeeded' });
  await w.api.remove(claim);
  const own = await eventually('a real recycler starts', async () =>
    (await w.api.list('Pod', { namespace: 'default' })).find(({ metadata }) => metadata.generateName === `${name}-`),
  );
  expect(await w.phase(volume)).toBe('Released');
  await w.api.patchStatus(own, { phase: 'Succeeded' });
  await w.reaches(volume, 'Available');
  await w.gone(own);
  expect(await Promise.all(forgeries.map(w.phase))).toEqual(['Succeeded', 'Succeeded']);
});

scenario(
  'a volume that is made again waits while a forged claim has as good a right, until the remedy is run',
  async (w) => {
    const { volume, claim } = await w.bound('data');
    const tenant = await createWorld(suite.cluster);
    await w.api.remove(volume);
    const metadata = { annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } };
    const forged = await tenant.claim('mine', { metadata, volumeName: volume.metadata.name });
    await Promise.all([w.reaches(claim, 'Lost'), w.reaches(forged, 'Lost')]);
    const remade = await w.volume('data');
    await w.event(claim, 'FailedBinding', /More than one claim/);
    await w.event(forged, 'FailedBinding', /More than one claim/);
    expect((await w.api.get(remade)).spec.claimRef).toBeUndefined();

    const { stdout } = await cli(['explain', 'pvc/data', '-n', w.id, '-o', 'json'], {
      KUBECONFIG: suite.cluster.kubeconfig,
    });
    const [{ reason, remedy }] = JSON.parse(stdout).findings;
    expect(reason).toBe('VolumeContested');
    await w.api.patch(remade, JSON.parse(/-p '(.*)'/.exec(remedy)[1]));
    await w.reaches(claim, 'Bound');
  },
);

scenario('an entry that the server refuses holds up no other entry of its node', async (w) => {
  const node = await w.node('a');
  const [bad, ...good] = ['cursed', 'b', 'c', 'd'].map((name) => iscsi(w, name));
  const expression = `!has(object.status.volumesAttached) || object.status.volumesAttached.all(v, !v.name.contains('cursed'))`;
  await refuse(w, 'nodes/status', expression, () =>
    w.api.patchStatus(node, { volumesAttached: [{ name: `cursed-${Math.random()}`, devicePath: '' }] }),
  );
  await w.api.patchStatus(node, { volumesAttached: null });
  const long = { iscsi: { ...bad.iscsi, targetPortal: 'a'.repeat(270_000) } };
  const pod = await w.pod('app', node, [bad, long, ...good]);
  await eventually('the others are listed', async () => (await w.reported(node)).length === 3);
  expect((await w.reported(node)).sort()).toEqual(good.map(diskOf));
  await w.event(pod, 'FailedAttachVolume', /not this one/);
  await w.event(pod, 'FailedAttachVolume', /limit of 512 bytes/);
});

scenario('a Node with too long a list is refused, and other nodes are served', async (w) => {
  const volumesAttached = range(10_001).map((index) => ({ name: `kubernetes.io/csi/d^${index}`, devicePath: '' }));
  await w.node('odd', { status: { volumesAttached } });
  await w.workload();
  expect(await suite.controllers.metric('volume_controllers_malformed_objects_total', { resource: 'nodes' })).toBe(1);
});

scenario('a NotReady Node that registers again holds the iSCSI disk that it reports, for the timeout', async (w) => {
  const source = iscsi(w, 'data');
  const [other, { claim }] = await Promise.all([w.node('b'), w.bound('data', { source })]);
  const began = Date.now();
  const status = { conditions: [{ type: 'Ready', status: 'Unknown' }], volumesInUse: [diskOf(source)] };
  await w.node('a', { status });
  // The same watch brings this Node later, so the controller knows of node a once it has served this one.
  const marker = await w.node('marker');
  await w.pod('marker', marker, [iscsi(w, 'marker')]);
  await eventually('the marker is served', async () => (await w.reported(marker)).length);
  await w.pod('next', other, [claim]);
  await eventually('it moves', () => w.isReported(diskOf(source), other));
  expect(Date.now() - began).toBeGreaterThanOrEqual(2000);
});

scenario('an unreadable safe-to-detach gets an event, with no control character in it', async (w) => {
  const { attachment } = await w.workload();
  await w.api.patch(attachment, { metadata: { annotations: { 'volume-controllers/safe-to-detach': 'yes\u009b' } } });
  expect((await w.event(attachment, 'InvalidSafeToDetach')).message).toContain('"yes\\u009b"');
});

scenario('what a tenant writes on a claim is neither a lasting label nor evidence of two writers', async (w) => {
  const annotations = { 'volume.kubernetes.io/storage-provisioner': 'tenant-chosen' };
  const claim = await w.claim('data', { metadata: { annotations } });
  await w.event(claim, 'ProvisioningFailed');
  const forged = {
    'volume.kubernetes.io/storage-provisioner': 'tenant-chosen-2',
    'volume.kubernetes.io/storage-resizer': 'x',
  };
  await w.api.json(
    'PATCH',
    `/api/v1/namespaces/${w.id}/persistentvolumeclaims/data?fieldManager=kube-controller-manager`,
    { metadata: { annotations: forged }, spec: { volumeName: `${w.id}-data` } },
    'application/merge-patch+json',
  );
  await w.volume('data');
  await w.reaches(claim, 'Bound');
  expect(await suite.controllers.metrics()).not.toContain('tenant-chosen');
  expect(await suite.controllers.metric('volume_controllers_foreign_writes_total')).toBe(0);
});

scenario('a claim that cannot be read holds only the VolumeAttributesClass that it names', async (w) => {
  if (suite.cluster.minor < 34) return;
  const [named, free] = await Promise.all(
    ['named', 'free'].map(async (name) => {
      const metadata = { name: `${w.id}-${name}` };
      const made = await w.api.create({
        kind: 'VolumeAttributesClass',
        metadata,
        driverName: w.driver,
        parameters: { a: 'b' },
      });
      return w.until(made, 'is protected', (now) => now.metadata.finalizers?.length);
    }),
  );
  await w.claim('absurd', { size: '1e200', volumeAttributesClassName: named.metadata.name });
  await Promise.all([w.api.remove(named), w.api.remove(free)]);
  await w.gone(free);
  await eventually('it says why', () => suite.controllers.output().includes('absurd names the class'));
  expect(await w.api.get(named)).toBeDefined();
});

scenario('every command refuses words after --', async () => {
  for (const command of ['run', 'doctor', 'preflight', 'sandbox', 'explain'])
    expect(await cli([command, '--', '--dry-run'])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('--dry-run'),
    });
});
