import { readFileSync, writeFileSync } from 'node:fs';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { sha256 } from '../../pkg/sandbox/csi-driver/backend.ts';
import { GI, startRig } from '../csi/harness.ts';
import {
  cloneOf,
  installSnapshots,
  PROVISIONER,
  provisioning,
  restoreOf,
  SELECTED,
  ZONE,
} from '../csi/provisioning.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';

const PREFIX = 'csi.storage.k8s.io/';
const suite = useCluster({ flags: ['--controllers=pv-binder'] });
const { scenario, separately, shared } = provisioning(suite, ['--extra-create-metadata', '--default-fstype=ext4']);
beforeAll(() => installSnapshots(suite.cluster.api), 60_000);

describe('a volume', () => {
  scenario(
    'is made from its class, with its secrets, and deleted after the class and the secret are gone',
    async (w) => {
      const parameters = {
        tier: 'gold',
        [`${PREFIX}provisioner-secret-name`]: "${pvc.annotations['example.com/key']}",
        [`${PREFIX}provisioner-secret-namespace`]: '${pvc.namespace}',
      };
      const storageClass = await w.storageClass({ parameters });
      const claim = await w.claim('data', { metadata: { annotations: { 'example.com/key': 'team' } } });
      await w.event(claim, 'ProvisioningFailed', /Secret .*team does not exist/);
      expect((await w.api.get(claim)).metadata.finalizers).toBeUndefined();
      await w.secret('team', { password: 'open-sesame' });
      const volume = await w.provisioned(claim);
      expect(w.calls(volume, 'CreateVolume')[0].request).toMatchObject({
        capacityRange: { requiredBytes: String(GI) },
        parameters: { tier: 'gold', [`${PREFIX}pvc/name`]: 'data' },
        secrets: { password: sha256('open-sesame') },
      });
      expect(volume.spec.csi.fsType).toBe('ext4');
      await w.event(claim, 'ProvisioningSucceeded');
      await w.until(claim, 'is let go', ({ metadata }) => !metadata.finalizers);

      await w.api.remove(storageClass);
      await w.api.remove({ kind: 'Secret', metadata: { namespace: w.id, name: 'team' } });
      await w.api.remove(claim);
      await w.gone(volume);
      expect(w.diskOf(claim)).toBeUndefined();
      const count = (name) => shared.controllers.metric(`controller_${name}_total`, { class: w.id });
      expect(await count('persistentvolumeclaim_provision')).toBe(1);
      expect(await count('persistentvolumeclaim_provision_failed')).toBeGreaterThan(0);
      await eventually('the deletion is counted', async () => (await count('persistentvolume_delete')) === 1);
    },
  );

  scenario('is a block device with the parameters of its attributes class', async (w) => {
    await w.storageClass();
    const claim = await w.claim('raw', { volumeMode: 'Block', volumeAttributesClassName: w.id });
    if (!claim.spec.volumeAttributesClassName) return;
    await w.event(claim, 'ProvisioningFailed', /VolumeAttributesClass .* does not exist/);
    const parameters = { iops: '9' };
    await w.api.create({ kind: 'VolumeAttributesClass', metadata: { name: w.id }, driverName: w.driver, parameters });
    const { spec } = await w.provisioned(claim);
    expect([spec.volumeMode, spec.csi.fsType, spec.volumeAttributesClassName]).toEqual(['Block', undefined, w.id]);
    expect(w.diskOf(claim)).toMatchObject({ block: true, parameters });
  });

  scenario('is not made of a disk that is too small, which is deleted', async (w) => {
    const claim = await w.claim('data');
    const reply = { volume: { volumeId: w.nameOf(claim), capacityBytes: '5' } };
    w.inject(w.nameOf(claim), 'CreateVolume', { action: 'reply', reply, times: 1 });
    await w.storageClass();
    await w.event(claim, 'ProvisioningFailed', /5 bytes/);
    const volume = await w.provisioned(claim);
    expect(w.calls(volume).map(({ method }) => method)).toEqual(['CreateVolume', 'DeleteVolume', 'CreateVolume']);
  });

  scenario('that the driver calls invalid is asked for again only with another class', async (w) => {
    const claim = await w.claim('data');
    w.inject(w.nameOf(claim), 'CreateVolume', { action: 'fail', code: 'InvalidArgument', times: 1 });
    const storageClass = await w.storageClass();
    await w.event(claim, 'ProvisioningFailed', /InvalidArgument/);
    await consistently('there is one call', () => w.calls(w.nameOf(claim)).length === 1);
    expect((await w.api.get(claim)).metadata.finalizers).toBeUndefined();
    await w.api.remove(storageClass);
    await w.storageClass();
    await w.provisioned(claim);
  });

  separately('of an in-tree class is written in the in-tree form', { name: 'ebs.csi.aws.com' }, async (w, run) => {
    await w.storageClass({ provisioner: 'kubernetes.io/aws-ebs', parameters: { fsType: 'xfs' } });
    const provisioner = await run();
    const claim = await w.claim('data');
    const volume = await w.provisioned(claim);
    expect(volume.spec.awsElasticBlockStore).toEqual({ volumeID: w.nameOf(claim), fsType: 'xfs' });
    await w.api.remove(claim);
    await w.gone(volume);
    expect(w.backend.volumes()).toEqual([]);
    expect(await provisioner.metric('csi_sidecar_operations_seconds_count', { migrated: 'true' })).toBe(2);
  });
});

describe('a source', () => {
  scenario('that is deleted stays until its clone is made', async (w) => {
    await w.storageClass();
    const source = await w.claim('source');
    const original = await w.provisioned(source);
    writeFileSync(`${w.backend.dataPath(w.nameOf(source))}/row`, 'copied');
    await w.claim('too-small', { size: '1Mi', ...cloneOf(source) });
    const copy = await w.claim('copy', { storageClassName: `${w.id}-copy`, ...cloneOf(source) });
    const heal = w.inject(w.nameOf(copy), 'CreateVolume', { action: 'fail', code: 'Internal' });
    await w.storageClass({ metadata: { name: `${w.id}-copy` } });
    await w.called(w.nameOf(copy), 'CreateVolume');
    await w.api.remove(source);
    expect(await w.explain(source)).toMatch(/FinalizerHeld[^]*copy/);
    heal();
    await w.provisioned(copy);
    expect(readFileSync(`${w.backend.dataPath(w.nameOf(copy))}/row`, 'utf8')).toBe('copied');
    await w.gone(original);
  });

  scenario('snapshot that is deleted stays until the last of two restores is made', async (w) => {
    const snapshot = await w.snapshot('snap');
    const [quick, slow] = [await w.claim('quick', restoreOf(snapshot)), await w.claim('slow', restoreOf(snapshot))];
    const heal = w.inject(w.nameOf(slow), 'CreateVolume', { action: 'fail', code: 'Internal' });
    await w.storageClass();
    await w.provisioned(quick);
    await w.api.remove(snapshot);
    await w.called(w.nameOf(slow), 'CreateVolume', w.calls(w.nameOf(slow)).length + 1);
    heal();
    await w.provisioned(slow);
    await w.gone(snapshot);
  });
});

describe('topology', () => {
  separately('a claim leaves a node that is full or gone', { topology: true }, async (w, run) => {
    await w.storageClass({ volumeBindingMode: 'WaitForFirstConsumer' });
    const [a, b, c] = await Promise.all(['a', 'b', 'c'].map(w.zonedNode));
    await run(['--strict-topology']);
    const claim = await w.claim('data');
    const select = (node) => w.api.patch(claim, { metadata: { annotations: { [SELECTED]: node.metadata.name } } });
    const isLetGo = () => w.until(claim, 'has no node', ({ metadata }) => !metadata.annotations[SELECTED]);
    w.inject(w.nameOf(claim), 'CreateVolume', { action: 'fail', code: 'ResourceExhausted', times: 1 });
    await select(a);
    await isLetGo();

    // The disk is made in zone b, whose only node goes, though not its CSINode, before the reply has come.
    const heal = w.inject(w.nameOf(claim), 'CreateVolume', { action: 'lose-reply', code: 'Unavailable' });
    await select(b);
    await eventually('the disk exists', () => w.diskOf(claim));
    await w.api.remove(b);
    await isLetGo();
    await select(c);
    await w.event(claim, 'ProvisioningFailed', /exists somewhere else/);
    heal();
    const [term] = (await w.provisioned(claim)).spec.nodeAffinity.required.nodeSelectorTerms;
    expect(term.matchExpressions).toEqual([{ key: ZONE, operator: 'In', values: ['c'] }]);
  });

  separately('capacities follow classes, nodes and disks', { topology: true }, async (w, run) => {
    const storageClass = await w.storageClass({ volumeBindingMode: 'WaitForFirstConsumer' });
    await w.storageClass({ metadata: { name: `${w.id}-immediate` } });
    const [a, b] = await Promise.all(['a', 'b'].map(w.zonedNode));
    const owner = { apiVersion: 'apps/v1', kind: 'StatefulSet', name: 'driver', uid: 'owner', controller: true };
    await w.pod('driver-0', undefined, [], { metadata: { ownerReferences: [owner] } });
    const provisioner = await run(['--enable-capacity'], { env: { NAMESPACE: w.id, POD_NAME: 'driver-0' } });
    const list = async () =>
      (await w.api.json('GET', `/apis/storage.k8s.io/v1/namespaces/${w.id}/csistoragecapacities`)).items;
    const shows = (expected) =>
      eventually(expected.join(), async () => {
        const rows = (await list()).map(
          ({ nodeTopology, capacity }) => `${nodeTopology.matchLabels[ZONE]} ${capacity}`,
        );
        return expect(rows.sort()).toEqual(expected) ?? true;
      });
    await shows(['a 100Gi', 'b 100Gi']);
    expect((await list())[0]).toMatchObject({
      metadata: { ownerReferences: [owner], labels: { [`${PREFIX}drivername`]: w.driver } },
      storageClassName: w.id,
      maximumVolumeSize: '100Gi',
    });
    expect(await provisioner.metric('csistoragecapacities_desired_goal')).toBe(2);
    const claim = await w.claim('data', { metadata: { annotations: { [SELECTED]: a.metadata.name } } });
    await shows(['a 99Gi', 'b 100Gi']);
    await w.provisioned(claim);
    await w.api.remove(claim);
    await w.api.remove(b);
    await shows(['a 100Gi']);
    await w.api.remove(storageClass);
    await shows([]);
  });
});

describe('the process', () => {
  separately("needs only external-provisioner's rights, and takes its Lease", {}, async (w, run) => {
    const rule = (apiGroups, resources, ...verbs) => ({ apiGroups: [apiGroups], resources, verbs });
    const read = ['get', 'list', 'watch'];
    const kubeconfig = await suite.cluster.kubeconfigWith(w.id, [
      rule('', ['persistentvolumes'], ...read, 'create', 'patch', 'delete'),
      rule('', ['persistentvolumeclaims'], ...read, 'update'),
      rule('', ['events'], 'create', 'patch'),
      rule('storage.k8s.io', ['storageclasses', 'volumeattachments'], ...read),
      rule('snapshot.storage.k8s.io', ['volumesnapshots', 'volumesnapshotcontents'], 'get', 'list'),
      rule('coordination.k8s.io', ['leases'], ...read, 'create', 'update'),
    ]);
    await w.storageClass();
    await run([`--kubeconfig=${kubeconfig}`, '--leader-election', `--leader-election-namespace=${w.id}`]);
    const restored = await w.claim('restored', restoreOf(await w.snapshot('snap')));
    await w.provisioned(restored);
    const claims = [restored, await w.claim('copy', cloneOf(restored))];
    const volumes = await Promise.all(claims.map(w.provisioned));
    const leases = await w.api.list('Lease', { namespace: w.id });
    expect(leases.map(({ metadata }) => metadata.name)).toEqual([w.driver.replaceAll('.', '-')]);
    await Promise.all(claims.map((claim) => w.api.remove(claim)));
    await Promise.all(volumes.map(w.gone));
  });

  separately('calls no driver and writes nothing in a dry run', {}, async (w, run) => {
    await w.storageClass();
    const { volume, claim } = await w.bound('old', { persistentVolumeReclaimPolicy: 'Delete' });
    await w.api.remove(claim);
    const [released, pending] = [await w.reaches(volume, 'Released'), await w.claim('new')];
    const { logs } = await run(['--dry-run']);
    const planned = () => logs().flatMap(({ message, action }) => (message === 'would act' ? action : []));
    await eventually('both steps are logged', () => expect(planned().sort()).toEqual(['create', 'delete']) ?? true);
    expect([w.backend.calls(), await w.api.get(volume)]).toEqual([[], released]);
    expect((await w.api.get(pending)).metadata.finalizers).toBeUndefined();
  });

  test.concurrent.each([
    ['--node-deployment', /--node-deployment: not supported/],
    ['--feature-gates=CrossNamespaceVolumeDataSource=true', /CrossNamespaceVolumeDataSource is not supported/],
    ['--feature-gates CrossNamespaceVolumeDataSource=true -feature-gates=Topology=true', /is not supported/],
    ['--enable-capacity', /needs the environment variable NAMESPACE/],
  ])('refuses %s', async (flags, message) => {
    const rig = await startRig(suite.cluster);
    await expect(suite.cluster.run([PROVISIONER, ...rig.flags, ...flags.split(' ')]))
      .rejects.toThrow(message)
      .finally(rig.stop);
  });
});
