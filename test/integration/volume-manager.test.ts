import { existsSync, lstatSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { sha256 } from '../../pkg/sandbox/csi-driver/backend.ts';
import { GI, startRig } from '../csi/harness.ts';
import { crashAfterWrite } from '../support/crash-proxy.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';
import { attachmentRef, diskOf, MANAGED } from '../support/world.ts';

const [STAGE, UNSTAGE, PUBLISH, UNPUBLISH, EXPAND] = ['Stage', 'Unstage', 'Publish', 'Unpublish', 'Expand'].map(
  (verb) => `Node${verb}Volume`,
);
const suite = useCluster({ flags: ['--controllers=attach-detach'] });

/** A node with a driver of its own. `start` runs its manager, by default together with an attacher. */
const onNode = (name, driverOptions, body) =>
  test.concurrent(
    name,
    async () => {
      const rig = await startRig(suite.cluster, { nodeId: 'id', ...driverOptions });
      const w = await rig.world();
      const node = await w.node('a', { metadata: { annotations: {} } });
      const root = suite.cluster.plane.file(`${w.id}-root`);
      const started = [];
      const flags = [
        ...[...rig.flags, '--controllers=volume-manager,csi-attacher', '--backoff-initial=50ms', '--backoff-max=500ms'],
        ...[`--node-name=${node.metadata.name}`, `--root-dir=${root}`, '--leader-elect-lease-duration=1h'],
        '--leader-elect-renew-deadline=10m',
      ];
      const pathOf = (pod, volume) =>
        join(root, 'pods', pod.metadata.uid, 'volumes/kubernetes.io~csi', volume.metadata.name, 'mount');
      const inUse = async () => (await w.api.get(node)).status.volumesInUse ?? [];
      Object.assign(w, {
        start: async (more = [], options) =>
          started[started.push(await suite.cluster.run([...flags, ...more], options)) - 1],
        pathOf,
        inUse,
        mounted: (pod, volume) => eventually('the volume is mounted', () => existsSync(pathOf(pod, volume))),
        released: () => eventually('no volume is in use', async () => (await inUse()).length === 0),
        steps: (volume) => w.calls(volume).flatMap(({ method }) => (method.startsWith('Node') ? method : [])),
        records: () =>
          readdirSync(join(root, 'volume-manager/records')).map((file) => join(root, 'volume-manager/records', file)),
      });
      try {
        await body(w, node, root);
        w.expectNoBreach();
      } finally {
        await Promise.all(started.map((child) => child.stop()));
        rig.stop();
      }
    },
    240_000,
  );

const handOver = async (w, { volume, claim }, storage) => {
  await w.api.patch(volume, { spec: { capacity: { storage } } });
  w.backend.resize(w.backend.volume(volume.spec.csi.volumeHandle), parseInt(storage) * GI);
  const status = { allocatedResources: { storage }, allocatedResourceStatuses: { storage: 'NodeResizePending' } };
  await w.api.patchStatus(claim, { ...status, conditions: [{ type: 'FileSystemResizePending', status: 'True' }] });
};
const keepsResizeStatus = () => suite.cluster.minor >= 32;
const grown = (w, claim, size) => w.until(claim, `has ${size}`, ({ status }) => status.capacity.storage === size);

describe('mounting', () => {
  onNode('registers, lists the volume first, and mounts only once the node reports it', {}, async (w, node, root) => {
    await w.csiDriver({ podInfoOnMount: true });
    await w.csiNode(node, [
      { name: 'other', nodeID: 'x' },
      { name: w.driver, nodeID: 'outdated' },
    ]);
    const csi = {
      fsType: 'ext4',
      volumeAttributes: { tier: 'gold' },
      nodeStageSecretRef: await w.secret('stage', { key: 's' }),
      nodePublishSecretRef: await w.secret('publish', { key: 'p' }),
    };
    const { volume, claim } = await w.pair({ csi, mountOptions: ['noatime'] });
    const attach = w.inject(volume, 'ControllerPublishVolume', { action: 'hang' });
    await w.start();
    await w.until(
      { kind: 'CSINode', metadata: node.metadata },
      'has the driver',
      ({ spec }) =>
        expect(spec.drivers).toMatchObject([{ name: 'other' }, { nodeID: 'id', allocatable: { count: 1024 } }]) ?? true,
    );
    const one = await w.pod('one', node, [claim], { securityContext: { fsGroup: 7 }, serviceAccountName: 'app' });
    await eventually('it is in use', async () => (await w.inUse()).includes(diskOf(volume)));
    await w.called(volume, 'ControllerPublishVolume');
    expect(w.steps(volume)).toEqual([]);
    attach();
    await w.mounted(one, volume);
    writeFileSync(join(w.pathOf(one, volume), 'file'), 'kept');
    const two = await w.pod('two', node, [{ persistentVolumeClaim: { claimName: 'data', readOnly: true } }]);
    await w.mounted(two, volume);

    const shared = {
      publishContext: { attachment: `${w.id}-data@id` },
      stagingTargetPath: join(root, 'plugins/kubernetes.io/csi', w.driver, sha256(`${w.id}-data`), 'globalmount'),
      volumeCapability: { mount: { fsType: 'ext4', mountFlags: ['noatime'], volumeMountGroup: '7' } },
    };
    const volumeContext = {
      tier: 'gold',
      'csi.storage.k8s.io/pod.name': 'one',
      'csi.storage.k8s.io/serviceAccount.name': 'app',
    };
    expect(await w.called(volume, STAGE)).toMatchObject([{ ...shared, secrets: { key: sha256('s') } }]);
    expect(await w.called(volume, PUBLISH)).toMatchObject([
      { ...shared, volumeContext, secrets: { key: sha256('p') }, targetPath: w.pathOf(one, volume) },
      { readonly: true },
    ]);
    expect(statSync(w.pathOf(one, volume)).gid).toBe(process.getgid());

    await w.api.remove(one);
    await w.called(volume, UNPUBLISH);
    expect(readFileSync(join(w.pathOf(two, volume), 'file'), 'utf8')).toBe('kept');
    await w.api.remove(two);
    await w.gone(attachmentRef(volume, node));
    expect(w.steps(volume)).toEqual([STAGE, PUBLISH, PUBLISH, UNPUBLISH, UNPUBLISH, UNSTAGE]);
    expect([readdirSync(join(root, 'pods')), w.records()]).toEqual([[], []]);
  });

  onNode('serves a block volume to one pod at a time, whatever its handle', {}, async (w, node, root) => {
    const volumeHandle = '../../../outside^/x';
    w.backend.create(volumeHandle, { block: true });
    const { volume, claim } = await w.pair({
      volumeMode: 'Block',
      accessModes: ['ReadWriteOncePod'],
      csi: { volumeHandle },
    });
    const device = ({ metadata }) =>
      join(root, 'pods', metadata.uid, 'volumeDevices/kubernetes.io~csi', volume.metadata.name);
    await w.start();
    const one = await w.pod('one', node, [claim]);
    await eventually('the device is there', () => existsSync(device(one)));
    const two = await w.pod('two', node, [claim]);
    await w.event(two, 'FailedMount', /ReadWriteOncePod/);
    await w.api.remove(one);
    await eventually('the device has moved', () => existsSync(device(two)));
    expect(lstatSync(device(one), { throwIfNoEntry: false })).toBeUndefined();
    const devices = join(root, 'plugins/kubernetes.io/csi/volumeDevices');
    expect((await w.called(volume, PUBLISH))[1]).toMatchObject({
      stagingTargetPath: join(devices, 'staging', volume.metadata.name),
      targetPath: join(devices, 'publish', volume.metadata.name, two.metadata.uid),
      volumeCapability: { block: {}, accessMode: { mode: 'SINGLE_NODE_SINGLE_WRITER' } },
    });
  });

  onNode(
    'only publishes for a driver that neither attaches nor stages',
    { without: ['attach', 'stage'] },
    async (w, node) => {
      await w.csiDriver({ attachRequired: false });
      const { volume, claim } = await w.pair();
      await w.start();
      const pod = await w.pod('app', node, [claim]);
      await w.mounted(pod, volume);
      expect(await w.inUse()).toEqual([]);
      await w.api.patchStatus(pod, { phase: 'Succeeded' });
      await eventually('nothing is recorded', () => w.records().length === 0);
      expect(w.steps(volume)).toEqual([PUBLISH, UNPUBLISH]);
    },
  );

  onNode('makes and deletes the attachment on an unmanaged node', {}, async (w, node) => {
    const { volume, claim } = await w.pair();
    await w.start(['--enable-controller-attach-detach=false']);
    const pod = await w.pod('app', node, [claim]);
    await w.mounted(pod, volume);
    expect((await w.api.get(node)).metadata.annotations[MANAGED]).toBeUndefined();
    await w.api.remove(pod);
    await w.released();
    expect(await w.attachment(volume, node)).toBeUndefined();
    expect(w.calls(volume).at(-1).method).toBe('ControllerUnpublishVolume');
  });
});

describe('uncertain outcomes', () => {
  onNode('keeps a volume in use through them, and lets other pods pass', {}, async (w, node) => {
    const [{ volume, claim }, other] = [await w.pair(), await w.pair({}, 'other')];
    await w.start();
    const lost = w.inject(volume, STAGE, { action: 'lose-reply', code: 'Internal' });
    const stuck = w.inject(volume, UNSTAGE, { action: 'lose-reply', code: 'DeadlineExceeded' });
    const one = await w.pod('one', node, [claim]);
    await w.event(one, 'FailedMount', /MountVolume.MountDevice failed/);
    await w.api.remove(one);
    await w.called(volume, UNSTAGE, 2);
    expect([await w.inUse(), w.calls(volume, PUBLISH)]).toEqual([[diskOf(volume)], []]);
    lost();
    const two = await w.pod('two', node, [claim]);
    await w.mounted(two, volume);
    expect(w.steps(volume).slice(-3)).toEqual([UNSTAGE, STAGE, PUBLISH]);

    const hung = w.inject(volume, UNPUBLISH, { action: 'hang', times: 1 });
    await w.api.remove(two);
    await w.called(volume, UNPUBLISH);
    const three = await w.pod('three', node, [claim, other.claim]);
    await w.mounted(three, volume);
    await w.mounted(three, other.volume);
    await w.api.remove(three);
    await eventually('only the hanging one is in use', async () => (await w.inUse()).join() === diskOf(volume));
    stuck();
    hung();
    await w.released();
  });

  onNode(
    'survives a kill after each call, and cleans up without the pod, claim or volume',
    {},
    async (w, node, root) => {
      const pair = await w.pair();
      const { volume, claim } = pair;
      const isDone = {
        [STAGE]: ({ staged }) => staged,
        [PUBLISH]: ({ targets }) => Object.keys(targets).length,
        [EXPAND]: () => true,
        [UNPUBLISH]: ({ targets }) => !Object.keys(targets).length,
        [UNSTAGE]: ({ staged }) => !staged,
      };
      async function killAfter(method) {
        const clear = w.inject(volume, method, { action: 'lose-reply' });
        const child = await w.start([], { ready: false });
        await eventually(
          method,
          () => w.calls(volume, method).length && isDone[method](w.backend.onNode(`${w.id}-data`, 'id')),
        );
        await child.stop('SIGKILL');
        clear();
        expect(await w.inUse()).toEqual([diskOf(volume)]);
      }
      const pod = await w.pod('app', node, [claim]);
      await killAfter(STAGE);
      await killAfter(PUBLISH);
      writeFileSync(join(w.pathOf(pod, volume), 'file'), 'kept');
      await handOver(w, pair, '2Gi');
      await killAfter(EXPAND);
      expect((await w.api.get(claim)).status.capacity.storage).toBe('1Gi');
      const child = await w.start();
      await grown(w, claim, '2Gi');
      await child.stop('SIGKILL');
      for (const object of [pod, claim, volume]) await w.api.remove(object);
      await w.api.patch(volume, { metadata: { finalizers: null } });
      await killAfter(UNPUBLISH);
      await killAfter(UNSTAGE);
      await w.start();
      await w.gone(attachmentRef(volume, node));
      expect([readdirSync(join(root, 'pods')), w.records()]).toEqual([[], []]);
      expect(readFileSync(join(w.backend.dataPath(`${w.id}-data`), 'file'), 'utf8')).toBe('kept');
    },
  );

  onNode('survives a kill after each write to the API', {}, async (w, node) => {
    const pair = await w.pair();
    const pod = await w.pod('app', node, [pair.claim]);
    const attacher = await w.start([
      '--controllers=csi-attacher,volume-manager',
      '--node-name=elsewhere',
      `--root-dir=${suite.cluster.plane.file('elsewhere')}`,
    ]);
    const flags = ['--controllers=volume-manager', '--enable-controller-attach-detach=false'];
    async function killAfterWrites(count) {
      for (let left = count; left > 0; left--)
        await crashAfterWrite(suite.cluster, (flag) => w.start([flag, ...flags], { ready: false }));
    }
    await handOver(w, pair, '2Gi');
    // The Node's annotation, the CSINode, volumesInUse, the attachment, and the claim's two states.
    await killAfterWrites(keepsResizeStatus() ? 6 : 5);
    await grown(w, pair.claim, '2Gi');
    await w.api.remove(pod);
    await killAfterWrites(2);
    expect([await w.inUse(), await w.attachment(pair.volume, node), attacher.alive()]).toEqual([[], undefined, true]);
  });

  onNode('reports a damaged record and removes nothing', {}, async (w, node) => {
    const [{ volume, claim }, other] = [await w.pair(), await w.pair({}, 'other')];
    const first = await w.start();
    const pod = await w.pod('app', node, [claim, other.claim]);
    await w.mounted(pod, volume);
    await w.mounted(pod, other.volume);
    await first.stop('SIGKILL');
    writeFileSync(join(w.pathOf(pod, volume), 'file'), 'kept');
    const outside = suite.cluster.plane.file('outside');
    mkdirSync(outside);
    for (const file of w.records().filter((each) => each.includes(sha256(`${w.id}-data`)))) {
      const record = JSON.parse(readFileSync(file, 'utf8'));
      writeFileSync(file, record.podUid ? '{"vers' : JSON.stringify({ ...record, stagingPath: '../outside' }));
    }
    await w.api.remove(pod);
    const manager = await w.start();
    await w.event(node, 'DamagedVolumeRecord', /not in the folder for staging/);
    await eventually('only the damaged one is in use', async () => (await w.inUse()).join() === diskOf(volume));
    expect(await manager.metric('volume_controllers_damaged_records')).toBe(2);
    expect([w.steps(volume), existsSync(outside)]).toEqual([[STAGE, PUBLISH], true]);
    expect(readFileSync(join(w.pathOf(pod, volume), 'file'), 'utf8')).toBe('kept');
  });
});

describe('expanding on the node', () => {
  onNode('waits for the hand-over, reports an infeasible size, and follows other nodes', {}, async (w, node) => {
    const nodeExpandSecretRef = await w.secret('grow', { key: 'g' });
    const pair = await w.pair({ accessModes: ['ReadWriteMany'], csi: { nodeExpandSecretRef } });
    const { volume, claim } = pair;
    await w.start();
    const pod = await w.pod('app', node, [claim]);
    await w.mounted(pod, volume);
    await w.api.patch(volume, { spec: { capacity: { storage: '2Gi' } } });
    await consistently('a larger volume alone starts nothing', () => !w.calls(volume, EXPAND).length, 0.5);
    w.inject(volume, EXPAND, { action: 'fail', code: 'OutOfRange', times: 1 });
    await handOver(w, pair, '2Gi');
    await w.event(claim, 'VolumeResizeFailed', /OutOfRange/);
    if (keepsResizeStatus()) {
      await w.until(
        claim,
        'is infeasible',
        ({ status }) => status.allocatedResourceStatuses.storage === 'NodeResizeInfeasible',
      );
      await handOver(w, pair, '2Gi');
    }
    const { status } = await grown(w, claim, '2Gi');
    expect([status.allocatedResourceStatuses, status.conditions]).toEqual([undefined, undefined]);
    await w.event(pod, 'FileSystemResizeSuccessful');

    w.backend.resize(w.backend.volume(`${w.id}-data`), 3 * GI);
    await w.api.patch(volume, { spec: { capacity: { storage: '3Gi' } } });
    await w.api.patchStatus(claim, { capacity: { storage: '3Gi' } });
    expect((await w.called(volume, EXPAND, 3))[2]).toMatchObject({
      capacityRange: { requiredBytes: `${3 * GI}` },
      volumePath: w.pathOf(pod, volume),
      secrets: { key: sha256('g') },
    });
  });
});

describe('exclusion', () => {
  onNode('runs only while no kubelet is alive, and one at a time', {}, async (w, node) => {
    const lease = { kind: 'Lease', metadata: { namespace: 'kube-node-lease', name: node.metadata.name } };
    const renewed = (time) => ({ spec: { renewTime: new Date(time).toISOString().replace('Z', '000Z') } });
    await w.api.create({ ...lease, spec: { ...renewed(Date.now()).spec, leaseDurationSeconds: 600 } });
    const refused = await w.start([], { ready: false });
    expect(await refused.exited).toBe(1);
    expect(refused.output()).toMatch(/has a live kubelet/);
    expect(await w.api.get({ kind: 'CSINode', metadata: node.metadata })).toBeUndefined();

    await w.api.patch(lease, renewed(Date.now() - 3_600_000));
    const leads = (child) => child.metric('leader_election_master_status');
    const first = await w.start();
    await eventually('the first leads', () => leads(first));
    const second = await w.start();
    await consistently('the second stands by', async () => (await leads(second)) === 0, 0.5);
    await first.stop('SIGTERM');
    await eventually('the second leads', () => leads(second));
    await w.api.patch(lease, renewed(Date.now()));
    expect(await second.exited).toBe(1);
  });
});
