import { cpSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect } from '@jest/globals';
import { GI, startRig } from '../../csi/harness.ts';
import { cli } from '../../support/cluster.ts';
import { useCluster } from '../../support/suite.ts';
import { eventually } from '../../support/wait.ts';
import { createWorld } from '../../support/world.ts';
import { fixture, fixturePath } from './released.ts';

// Each test plants what release 0.1.0 stored before it starts a process, as in an upgrade. It leaves out the objects
// from which a record could be rebuilt, or a reader that ignores the record would pass.
const suite = useCluster();
const { alone } = suite;

const RECORD = 'volume-controllers/attachment';
const RECORDS = 'volume-controllers/attachments';
const ATTACH_DETACH = ['--controllers=attach-detach'];
const ATTACHMENTS = fixture('attachments.yaml');

const replacing = (stored, ...change) => JSON.parse(JSON.stringify(stored).replaceAll(...change));
const recordIn = ({ metadata }, key = RECORD) => JSON.parse(metadata.annotations[key]);
const withPolicy = (w, policy) =>
  w.storageClass({ metadata: { annotations: { 'volume-controllers/force-detach-after': policy } } });

/** Moves every time to a moment ago, and keeps its format. */
const recent = (stored) =>
  replacing(stored, /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d/g, new Date(Date.now() - 1000).toISOString().slice(0, 19));

/** These records do not say how much of a timeout was watched, so its clock starts again. */
const withNewClock = (record) => (record.strandedSince ? { ...record, strandedSince: expect.any(String) } : record);

async function plant({ status, ...object }) {
  const { api } = suite.cluster;
  return api.patchStatus(await api.create(object), status);
}

/** Plays the binder. */
async function bind(w, name, { size = '1Gi', request = size, source, ...shared } = {}) {
  const volume = await w.volume(name, { size, source, ...shared });
  const claim = await w.claim(name, { size: request, volumeName: volume.metadata.name, ...shared });
  await w.api.patch(volume, { spec: { claimRef: { namespace: w.id, name, uid: claim.metadata.uid } } });
  return { volume, claim: await w.api.patchStatus(claim, { phase: 'Bound', capacity: { storage: size } }) };
}

/** A pod whose claim was made again and is unbound, so that only a record of its UID ties it to the old disk. */
const formerUser = async (w, claimName) =>
  w.pod('app', { metadata: { name: `${w.id}-a` } }, [await w.claim(claimName)]);

describe('the record on a VolumeAttachment', () => {
  const scene = (id, name, body) =>
    alone(name, async (_, run) => {
      const stored = recent(ATTACHMENTS[id]);
      const w = await createWorld(suite.cluster, { id });
      const volume = { spec: { csi: { driver: w.driver, volumeHandle: 'data' } } };
      const node = { kind: 'Node', metadata: { name: stored.spec.nodeName } };
      const mountedOn = (ready) => {
        const { volume: name } = recordIn(stored);
        const conditions = [{ type: 'Ready', status: ready }];
        return w.node('a', {
          status: { conditions, volumesInUse: [name], volumesAttached: [{ name, devicePath: '' }] },
        });
      };
      await body({ w, stored, volume, node, mountedOn, run: () => run(ATTACH_DETACH) });
    });

  /** A changed policy makes the controller write the record again, with every field that it has read. */
  async function expectCarriedOver({ w, stored, volume, node, run }) {
    await withPolicy(w, '2h');
    await plant(stored);
    await run();
    const rewritten = await w.until(stored, 'has the new policy', (now) => recordIn(now).forceDetachAfter === '2h');
    expect(recordIn(rewritten)).toMatchObject({ ...withNewClock(recordIn(stored)), forceDetachAfter: '2h' });
    expect(await w.isHeld(volume, node)).toBe(true);
  }

  scene('held', 'volume, claims and pods keep a disk for its user', async ({ w, stored, volume, node, run }) => {
    await w.node('a');
    const pod = await formerUser(w, 'data');
    await plant(replacing(stored, recordIn(stored).pods[0], pod.metadata.uid));
    await run();
    await eventually('the node reports the disk', () => w.isReported(volume, node));
    expect(await w.isHeld(volume, node)).toBe(true);
    await w.api.remove(pod);
    await w.detachRequested(volume, node);
  });

  scene('shared', 'manyNodes lets a second node attach', async ({ w, stored, volume, node, mountedOn, run }) => {
    await mountedOn('True');
    await plant(stored);
    const other = await w.node('b');
    const { claim } = await bind(w, 'again', { source: volume.spec, accessModes: ['ReadWriteMany'] });
    await w.pod('second', other, [claim]);
    await run();
    await w.attachRequested(volume, other);
    expect(await w.isHeld(volume, node)).toBe(true);
  });

  scene('stranded', 'class is carried over, and the clock of strandedSince runs on', async (it) => {
    await it.mountedOn('Unknown');
    await expectCarriedOver(it);
  });

  scene('never', 'forceDetachAfter outlives its class', async ({ w, stored, volume, node, mountedOn, run }) => {
    await mountedOn('Unknown');
    await plant(stored);
    await run();
    const args = ['explain', `node/${node.metadata.name}`, '-o', 'json', `--kubeconfig=${suite.cluster.kubeconfig}`];
    const { findings } = JSON.parse((await cli(args)).stdout);
    expect(findings.find(({ reason }) => reason === 'NodeUnreachable')).not.toHaveProperty('deadline');
    await w.setReady(node, true);
    const rewritten = await w.until(stored, 'has no clock', (now) => !recordIn(now).strandedSince);
    expect(recordIn(rewritten).forceDetachAfter).toBe('never');
    expect(await w.isHeld(volume, node)).toBe(true);
  });

  scene('in-use', 'nodeDeletedAt and nodeLastSeen in-use keep a disk on a deleted node', expectCarriedOver);

  for (const lastSeen of ['unused', 'fenced']) {
    scene(lastSeen, `nodeLastSeen ${lastSeen} holds once a detach has begun`, async ({ w, stored, run }) => {
      await withPolicy(w, '2h');
      await plant({ ...stored, metadata: { ...stored.metadata, finalizers: ['external-attacher/test'] } });
      await w.api.remove(stored);
      const { deletionTimestamp } = (await w.api.get(stored)).metadata;
      const { annotations } = replacing(stored, recordIn(stored).nodeDeletedAt, deletionTimestamp).metadata;
      await w.api.patch(stored, { metadata: { annotations } });
      await run();
      const rewritten = await w.until(stored, 'has the new policy', (now) => recordIn(now).forceDetachAfter === '2h');
      expect(recordIn(rewritten)).toMatchObject({ nodeLastSeen: lastSeen, detaching: true });
    });
  }
});

alone('the records on a Node are carried over whole', async (_, run) => {
  const w = await createWorld(suite.cluster, { id: 'direct' });
  await withPolicy(w, '2h');
  const pod = await formerUser(w, 'fc');
  const stored = recent(fixture('node.yaml'));
  const node = await w.api.create(replacing(stored, recordIn(stored, RECORDS)[1].pods[0], pod.metadata.uid));
  await run(ATTACH_DETACH);
  const rewritten = await w.until(node, 'has the new policy', (now) =>
    recordIn(now, RECORDS).every(({ forceDetachAfter }) => forceDetachAfter === '2h'),
  );
  const [iscsi, fc] = recordIn(node, RECORDS);
  const recordOf = ({ volume }) => recordIn(rewritten, RECORDS).find((record) => record.volume === volume);
  for (const record of [iscsi, fc])
    expect(recordOf(record)).toMatchObject({ ...withNewClock(record), forceDetachAfter: '2h' });
  expect(recordOf(fc)).not.toHaveProperty('strandedSince');
  expect((await w.reported(node)).sort()).toEqual([fc.volume, iscsi.volume]);
});

alone("a recycler pod's success counts for its own scrub, and for no other", async (_, run) => {
  const w = await createWorld(suite.cluster, { id: 'recycle' });
  const stored = { ...fixture('recycler-pod.yaml'), status: { phase: 'Succeeded' } };
  const [volumeUid, claimUid] = stored.metadata.annotations['volume-controllers/recycles'].split('/');
  async function scrubbed(name, uid) {
    const volume = await w.volume(name, {
      source: { nfs: stored.spec.volumes[0].nfs },
      persistentVolumeReclaimPolicy: 'Recycle',
      claimRef: { namespace: w.id, name, uid },
    });
    await w.api.patchStatus(volume, { phase: 'Released' });
    const pod = replacing(replacing(stored, volumeUid, volume.metadata.uid), 'recycle-data', volume.metadata.name);
    return { volume, pod: await plant(pod) };
  }
  const own = await scrubbed('data', claimUid);
  const later = await scrubbed('later', 'a-later-claim');
  await run(['--controllers=pv-binder']);
  await w.reaches(own.volume, 'Available');
  await w.gone(own.pod);
  await w.until(later.pod, 'is replaced', ({ metadata }) => metadata.uid !== later.pod.metadata.uid);
  expect(await w.phase(later.volume)).toBe('Released');
});

describe('with a CSI driver', () => {
  let rig, w;
  beforeAll(async () => {
    rig = await startRig(suite.cluster, { name: 'sidecar.csi.example.com', nodeId: 'i-0abc' });
    w = await createWorld(suite.cluster, { id: 'sidecar' });
    await w.storageClass({ allowVolumeExpansion: true });
  });
  afterAll(() => rig?.stop());

  const requests = (volumeId, method) =>
    rig.backend.calls().flatMap((call) => (call.volumeId === volumeId && call.method === method ? call.request : []));
  const firstRequest = (volumeId, method) => eventually(method, () => requests(volumeId, method)[0]);

  alone('csi-attacher detaches by its annotations alone, and takes off its finalizers', async (_, run) => {
    const { attachment, volumeFinalizers } = fixture('csi-attacher.yaml');
    await w.api.create({ kind: 'Secret', metadata: { name: 'publish', namespace: w.id }, stringData: { key: 'p' } });
    const volume = await w.volume('deleted', { metadata: { finalizers: volumeFinalizers } });
    await w.api.remove(volume);
    await w.api.remove(await plant(attachment));
    await run([...rig.flags, '--controllers=csi-attacher']);
    await w.gone(attachment);
    await w.gone(volume);
    expect(requests('files', 'ControllerUnpublishVolume')).toMatchObject([
      { nodeId: 'i-0abc', secrets: { key: expect.any(String) } },
    ]);
  });

  alone("the resizer takes up each stage from a claim's conditions", async (_, run) => {
    const conditions = recent(fixture('resizing.yaml'));
    for (const [stage, request, size] of [
      ['progress', '3Gi', '1Gi'],
      ['infeasible', '2Gi', '1Gi'],
      ['pending', '3Gi', '2Gi'],
    ]) {
      rig.backend.create(stage, { bytes: GI });
      const { volume, claim } = await bind(w, stage, { request });
      await w.api.patch(volume, { spec: { capacity: { storage: size } } });
      await w.api.patchStatus(claim, { conditions: conditions[stage] });
    }
    const resizer = await run([...rig.flags, '--controllers=expand']);
    // The size under way is finished first, although the claim now asks for more.
    const { capacityRange } = await firstRequest('progress', 'ControllerExpandVolume');
    expect(Number(capacityRange.requiredBytes)).toBe(2 * GI);
    const waiting = (reason) => resizer.metric('volume_controllers_waiting', { reason });
    await eventually(
      'all three wait',
      async () => (await waiting('NodeResizePending')) === 2 && (await waiting('ResizeInfeasible')) === 1,
    );
    expect(['infeasible', 'pending'].flatMap((stage) => requests(stage, 'ControllerExpandVolume'))).toEqual([]);
  });

  alone('the volume manager undoes and resumes what its files record', async (_, run) => {
    const root = suite.cluster.plane.file('root');
    const folder = join(root, 'volume-manager/records');
    cpSync(fixturePath('records'), folder, { recursive: true });
    const podUid = readdirSync(folder)
      .map((name) => name.split('.'))
      .find((parts) => parts.length > 2)[1];
    rig.backend.create('files', { bytes: 2 * GI });
    rig.backend.create('block', { bytes: GI, block: true });
    const node = await w.node('a');
    // The claim has grown past the recorded `bytes`, which is all that tells this node to expand.
    const { claim } = await bind(w, 'files', { size: '2Gi', accessModes: ['ReadWriteMany'] });
    const pod = await w.pod('app', node, [claim]);
    const letUnstage = rig.backend.inject({ volumeId: 'block', method: 'NodeUnstageVolume', action: 'hang' });
    const manager = await run([
      ...rig.flags,
      '--controllers=attach-detach,csi-attacher,volume-manager',
      `--node-name=${node.metadata.name}`,
      `--root-dir=${root}`,
    ]);

    const devices = join(root, 'plugins/kubernetes.io/csi/volumeDevices');
    expect(await firstRequest('files', 'NodeUnpublishVolume')).toMatchObject({
      targetPath: join(root, 'pods', podUid, 'volumes/kubernetes.io~csi/sidecar-files/mount'),
    });
    expect(await firstRequest('block', 'NodeUnpublishVolume')).toMatchObject({
      targetPath: join(devices, 'publish/sidecar-block', podUid),
    });
    expect(await firstRequest('block', 'NodeUnstageVolume')).toMatchObject({
      stagingTargetPath: join(devices, 'staging/sidecar-block'),
    });
    expect(Number((await firstRequest('files', 'NodeExpandVolume')).capacityRange.requiredBytes)).toBe(2 * GI);
    // Only `attachable` lists a volume that no pod wants.
    expect((await w.api.get(node)).status.volumesInUse).toContain(`kubernetes.io/csi/${w.driver}^block`);
    expect(await manager.metric('volume_controllers_damaged_records')).toBe(0);

    letUnstage();
    await w.api.remove(pod);
    await eventually('no record is left', () => readdirSync(folder).length === 0);
  });
});
