import { expect } from '@jest/globals';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually, range } from '../support/wait.ts';
import { attachmentRef, diskOf } from '../support/world.ts';

const suite = useCluster({ flags: ['--log-level=debug'] });
const { scenario } = suite;

const csi = (driver, volumeHandle) => ({ spec: { csi: { driver, volumeHandle } } });
const waitsFor = (reason, node) =>
  eventually(`a wait for ${reason}`, () =>
    suite.controllers.logs().some((line) => line.reason === reason && line.key?.startsWith(`${node.metadata.name} `)),
  );

scenario('reports a volume once the attacher confirms it, and not before', async (w) => {
  const [node, { volume, claim }] = await Promise.all([w.node('a'), w.bound('data')]);
  const pod = await w.pod('app', node, [claim]);
  const attachment = await w.attachRequested(volume, node);
  expect(attachment.spec).toEqual({
    attacher: w.driver,
    nodeName: node.metadata.name,
    source: { persistentVolumeName: volume.metadata.name },
  });
  await w.api.patchStatus(attachment, { attached: false, attachError: { message: 'no free slot' } });
  await w.event(pod, 'FailedAttachVolume', /^AttachVolume.Attach failed.*no free slot/);
  expect(await w.reported(node)).toEqual([]);
  await w.completeAttach(volume, node);
  expect((await w.api.get(node)).status.volumesAttached).toEqual([{ name: diskOf(volume), devicePath: '' }]);
  expect((await w.event(pod, 'SuccessfulAttachVolume')).source.component).toBe('attachdetach-controller');
  const plugin = `kubernetes.io/csi:${w.driver}`;
  const { metric } = suite.controllers;
  expect(await metric('storage_count_attachable_volumes_in_use', { volume_plugin: plugin })).toBe(1);
  expect(
    await metric('attachdetach_controller_total_volumes', { plugin_name: plugin, state: 'actual_state_of_world' }),
  ).toBe(1);
  expect(await metric('storage_operation_duration_seconds_count', { volume_plugin: plugin, status: 'success' })).toBe(
    1,
  );
});

scenario('moves a single-node volume only after the unmount and the detach', async (w) => {
  const { node, volume, claim, pod } = await w.workload();
  const other = await w.node('b');
  await w.setInUse(node, volume);
  await w.event(await w.pod('next', other, [claim]), 'FailedAttachVolume', /^Multi-Attach error.*pod\(s\) app/);
  await w.api.remove(pod);
  await waitsFor('WaitingForUnmount', node);
  expect([await w.isHeld(volume, node), await w.isReported(volume, node)]).toEqual([true, true]);
  await w.setInUse(node);
  await w.detachRequested(volume, node);
  expect([await w.reported(node), await w.attachment(volume, other)]).toEqual([[], undefined]);
  await w.completeDetach(volume, node);
  await w.completeAttach(volume, other);
});

scenario('attaches a shared volume to every node that wants it', async (w) => {
  const { node, volume, claim } = await w.workload({ accessModes: ['ReadWriteMany'] });
  const other = await w.node('b');
  await w.pod('second', other, [claim]);
  await w.completeAttach(volume, other);
  expect(await w.isReported(volume, node)).toBe(true);
});

scenario('gives a volume that many nodes want at once to one of them', async (w) => {
  const nodes = await Promise.all(range(6).map((index) => w.node(`n${index}`)));
  const claim = await w.claim('data');
  await Promise.all(nodes.map((node, index) => w.pod(`app${index}`, node, [claim])));
  const volume = await w.volume('data');
  const told = async () =>
    new Set(
      (await w.api.list('Event', { namespace: w.id, fieldSelector: 'reason=FailedAttachVolume' })).map(
        ({ involvedObject }) => involvedObject.name,
      ),
    );
  await eventually('five pods are told', async () => (await told()).size === 5);
  expect((await Promise.all(nodes.map((node) => w.attachment(volume, node)))).filter(Boolean)).toHaveLength(1);
});

scenario('lets go when the last pod has finished, also after a failed attach', async (w) => {
  const [node, { volume, claim }] = await Promise.all([w.node('a'), w.bound('data')]);
  const pods = await Promise.all(['one', 'two'].map((name) => w.pod(name, node, [claim])));
  await w.api.patchStatus(await w.attachRequested(volume, node), { attached: false, attachError: { message: 'busy' } });
  await w.api.remove(pods[0]);
  await consistently('the other pod holds it', () => w.isHeld(volume, node));
  await w.api.patchStatus(pods[1], { phase: 'Succeeded' });
  await w.gone(attachmentRef(volume, node));
});

scenario("attaches a generic ephemeral volume only for the claim's owner", async (w) => {
  const node = await w.node('a');
  const spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
  const pod = await w.pod('app', node, [{ ephemeral: { volumeClaimTemplate: { spec } } }]);
  const { volume, claim } = await w.bound('app-v0');
  await consistently("a stranger's claim is not attached", async () => !(await w.attachment(volume, node)));
  await w.api.patch(claim, {
    metadata: {
      ownerReferences: [{ apiVersion: 'v1', kind: 'Pod', name: 'app', uid: pod.metadata.uid, controller: true }],
    },
  });
  await w.completeAttach(volume, node);
});

scenario('leaves alone a driver that needs no attach, an inline CSI volume and an unmanaged node', async (w) => {
  await w.csiDriver({ attachRequired: false });
  const [node, unmanaged] = await Promise.all([w.node('a'), w.node('b', { metadata: { annotations: {} } })]);
  const [plain, elsewhere, control] = await Promise.all([
    w.bound('plain'),
    ...['elsewhere', 'control'].map((volumeHandle) =>
      w.bound(volumeHandle, { source: { csi: { driver: `other.${w.driver}`, volumeHandle } } }),
    ),
  ]);
  await w.pod('own', unmanaged, [elsewhere.claim]);
  await w.pod('app', node, [plain.claim, { csi: { driver: `other.${w.driver}` } }, control.claim]);
  await w.completeAttach(control.volume, node);
  const ours = (await w.api.list('VolumeAttachment')).filter(
    ({ spec }) => spec.attacher.endsWith(w.driver) && spec.nodeName.startsWith(`${w.id}-`),
  );
  expect(ours.map(({ spec }) => spec.source.persistentVolumeName)).toEqual([control.volume.metadata.name]);
});

scenario('reports iSCSI and Fibre Channel disks, with no attacher, to one node at a time', async (w) => {
  const [node, other] = await Promise.all([w.node('a'), w.node('b')]);
  const { claim } = await w.bound('data', {
    source: { iscsi: { targetPortal: 'portal.invalid:3260', iqn: 'iqn.2001-04.com.example:a', lun: 2 } },
  });
  const [iscsi, fc] = [
    'kubernetes.io/iscsi/portal.invalid:3260:iqn.2001-04.com.example:a:2',
    'kubernetes.io/fc/[aa bb]:0',
  ];
  const pod = await w.pod('app', node, [claim, { fc: { targetWWNs: ['aa', 'bb'], lun: 0 } }]);
  await eventually('both are reported', async () => (await w.reported(node)).sort().join() === [fc, iscsi].join());
  await w.setInUse(node, iscsi);
  await w.event(await w.pod('next', other, [claim]), 'FailedAttachVolume', /Multi-Attach error/);
  await w.api.remove(pod);
  await eventually('only the mounted one stays', async () => (await w.reported(node)).join() === iscsi);
  expect(await w.reported(other)).toEqual([]);
  await w.setInUse(node);
  await eventually('it moves', () => w.isReported(iscsi, other));
  expect((await w.api.get(node)).metadata.annotations).not.toHaveProperty(['volume-controllers/attachments']);
});

const AZURE_DISK = '/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/d';
for (const [source, driver, handle] of [
  [{ awsElasticBlockStore: { volumeID: 'aws://us-east-1a/vol-1' } }, 'ebs.csi.aws.com', () => 'vol-1'],
  [
    { gcePersistentDisk: { pdName: 'pd' } },
    'pd.csi.storage.gke.io',
    () => 'projects/UNSPECIFIED/zones/UNSPECIFIED/disks/pd',
  ],
  [{ azureDisk: { diskName: 'd', diskURI: AZURE_DISK, kind: 'Managed' } }, 'disk.csi.azure.com', () => AZURE_DISK],
  [
    { azureFile: { secretName: 'azure-storage-account-acct-secret', shareName: 'share' } },
    'file.csi.azure.com',
    (w, name) => `#acct#share#${name}#${w.id}`,
  ],
  [{ cinder: { volumeID: 'c1' } }, 'cinder.csi.openstack.org', () => 'c1'],
  [{ vsphereVolume: { volumePath: '[store] a/b.vmdk' } }, 'csi.vsphere.vmware.com', () => '[store] a/b.vmdk'],
  [{ portworxVolume: { volumeID: 'px' } }, 'pxd.portworx.com', () => 'px'],
]) {
  scenario(`attaches ${Object.keys(source)} through ${driver}, from a claim and inline`, async (w) => {
    const [node, { volume, claim }] = await Promise.all([w.node('a'), w.bound('data', { source })]);
    const pod = await w.pod('claimed', node, [claim]);
    const translated = csi(driver, handle(w, volume.metadata.name));
    expect((await w.completeAttach(translated, node)).spec.source).toEqual({
      persistentVolumeName: volume.metadata.name,
    });
    await w.api.remove(pod);
    await w.completeDetach(translated, node);
    await w.pod('inline', node, [source]);
    const inline = csi(driver, handle(w, 'v0'));
    expect((await w.completeAttach(inline, node)).spec.source.inlineVolumeSpec).toMatchObject({
      ...inline.spec,
      volumeMode: 'Filesystem',
    });
  });
}

scenario('tells a pod that its flexVolume is unsupported', async (w) => {
  const source = { flexVolume: { driver: 'example.com/flex' } };
  const [node, { claim }] = await Promise.all([w.node('a'), w.bound('data', { source })]);
  for (const pod of [await w.pod('inline', node, [source]), await w.pod('claimed', node, [claim])]) {
    expect((await w.event(pod, 'FailedAttachVolume', /unsupported.*flexVolume/)).type).toBe('Warning');
  }
});
