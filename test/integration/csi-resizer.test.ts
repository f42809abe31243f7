import { describe, expect, test } from '@jest/globals';
import * as model from '../../pkg/model/resize.ts';
import { projectClaim } from '../../pkg/model/claim.ts';
import { sha256 } from '../../pkg/sandbox/csi-driver/backend.ts';
import { GI, startRig, useRig } from '../csi/harness.ts';
import { crashAfterWrite } from '../support/crash-proxy.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';

const EXPAND = 'ControllerExpandVolume';
const MODIFY = 'ControllerModifyVolume';
const PRE_RESIZE = 'volume.alpha.kubernetes.io/pre-resize-capacity';
const NOT_REQUIRED = 'volume.kubernetes.io/node-expansion-not-required';
const RESIZER = '--controllers=expand';
const suite = useCluster();
const shared = useRig(suite, [RESIZER, '--extra-modify-metadata']);
const scenario = (name, body) => test.concurrent(name, async () => body(await shared.rig.world()));

/** With a driver of its own, and whatever processes it starts. */
const separately = (name, driverOptions, body) =>
  test.concurrent(
    name,
    async () => {
      const rig = await startRig(suite.cluster, driverOptions);
      const started = [];
      const run = async (flags = [], options) =>
        started[started.push(await suite.cluster.run([RESIZER, ...rig.flags, ...flags], options)) - 1];
      try {
        await body(await rig.world(), run, rig);
      } finally {
        await Promise.all(started.map((child) => child.stop()));
        await rig.stop();
      }
    },
    240_000,
  );

/** From Kubernetes 1.32 a claim keeps its resize status, and its request may be lowered. */
const recovers = () => suite.cluster.minor >= 32;
const typesOf = ({ status }) => (status.conditions ?? []).map(({ type }) => type);
function resizeOf(wire) {
  const claim = projectClaim(wire);
  const { stage, size } = model.resizeOf(claim);
  return recovers() || stage === 'None' ? claim : { ...claim, resizeStatus: stage, allocated: size };
}
const stateOf = (claim) => resizeOf(claim).resizeStatus;
const reaches = (w, claim, state, size) =>
  w.until(claim, `is ${state}`, (now) => stateOf(now) === state && resizeOf(now).allocated.text === size);
const finished = (w, claim, size) => w.until(claim, `has ${size}`, ({ status }) => status.capacity.storage === size);
const sizeOf = async (w, volume) => (await w.api.get(volume)).spec.capacity.storage;
const sizesAsked = (w, volume) =>
  w.calls(volume, EXPAND).map(({ request }) => request.capacityRange.requiredBytes / GI);
const nodeFinishes = (w, claim, storage) =>
  w.api.patchStatus(claim, { capacity: { storage }, allocatedResourceStatuses: null, conditions: null });

describe('expanding', () => {
  scenario('marks the claim, grows the volume, and hands over to the node', async (w) => {
    const controllerExpandSecretRef = await w.secret('key', { password: 'p' });
    const { volume, claim } = await w.pair({ volumeMode: 'Block', csi: { controllerExpandSecretRef } });
    await w.api.patchStatus(claim, { conditions: [{ type: 'Foreign', status: 'True' }] });
    const release = w.inject(volume, EXPAND, { action: 'hang' });
    await w.grow(claim, '2Gi');
    expect(await w.called(volume, EXPAND)).toMatchObject([
      {
        capacityRange: { requiredBytes: `${2 * GI}` },
        volumeCapability: { block: {} },
        secrets: { password: sha256('p') },
      },
    ]);
    const marked = await w.api.get(claim);
    expect([stateOf(marked), typesOf(marked)]).toEqual(['ControllerResizeInProgress', ['Foreign', 'Resizing']]);
    expect(await sizeOf(w, volume)).toBe('1Gi');

    release();
    const pending = await reaches(w, claim, 'NodeResizePending', '2Gi');
    expect(typesOf(pending)).toEqual(['Foreign', 'Resizing', 'FileSystemResizePending']);
    expect(pending.status.capacity.storage).toBe('1Gi');
    expect(await w.api.get(volume)).toMatchObject({
      metadata: { annotations: { [PRE_RESIZE]: '1Gi' } },
      spec: { capacity: { storage: '2Gi' } },
    });
    expect((await w.event(claim, 'FileSystemResizeRequired')).source.component).toBe(`external-resizer ${w.driver}`);
    await nodeFinishes(w, claim, '2Gi');
    await w.until(volume, 'forgets its old size', ({ metadata }) => !metadata.annotations?.[PRE_RESIZE]);
    expect(sizesAsked(w, volume)).toEqual([2]);
  });

  scenario('finishes by itself, at the size that the driver gave, when no node is needed', async (w) => {
    const { volume, claim } = await w.pair();
    w.inject(volume, EXPAND, { action: 'reply', reply: { capacityBytes: 3 * GI }, times: 1 });
    await w.grow(claim, '2500M');
    const done = await finished(w, claim, '3Gi');
    expect([stateOf(done), typesOf(done), done.metadata.annotations[NOT_REQUIRED]]).toEqual([undefined, [], 'true']);
    await w.event(claim, 'VolumeResizeSuccessful');
    await w.grow(claim, '4Gi');
    expect((await reaches(w, claim, 'NodeResizePending', '4Gi')).metadata.annotations?.[NOT_REQUIRED]).toBeUndefined();
  });

  scenario('finishes the first size before a request that was raised meanwhile', async (w) => {
    const { volume, claim } = await w.pair();
    const release = w.inject(volume, EXPAND, { action: 'hang' });
    await w.grow(claim, '2Gi');
    await w.called(volume, EXPAND);
    await w.grow(claim, '3Gi');
    release();
    await reaches(w, claim, 'NodeResizePending', '2Gi');
    await nodeFinishes(w, claim, '2Gi');
    await reaches(w, claim, 'NodeResizePending', '3Gi');
    expect(sizesAsked(w, volume)).toEqual([2, 3]);
    expect((await w.api.get(volume)).metadata.annotations[PRE_RESIZE]).toBe('2Gi');
  });

  scenario('marks an impossible size infeasible, asks once, and recovers when the request is lowered', async (w) => {
    const { volume, claim } = await w.pair();
    await w.grow(claim, '500Gi');
    expect(typesOf(await reaches(w, claim, 'ControllerResizeInfeasible', '500Gi'))).toContain('ControllerResizeError');
    await w.event(claim, 'VolumeResizeFailed', /OutOfRange/);
    await consistently('it is not asked again', () => w.calls(volume).length === 1);
    if (!recovers()) return;
    await w.grow(claim, '5Gi');
    expect(typesOf(await reaches(w, claim, 'NodeResizePending', '5Gi'))).not.toContain('ControllerResizeError');
    expect(sizesAsked(w, volume)).toEqual([500, 5]);
  });

  scenario('keeps to a size whose outcome is uncertain, and leaves one that was refused', async (w) => {
    const { volume, claim } = await w.pair();
    const clear = w.inject(volume, EXPAND, { action: 'fail', code: 'Aborted' });
    const second = recovers() ? '2Gi' : '12Gi';
    await w.grow(claim, '9Gi');
    await w.called(volume, EXPAND);
    await w.grow(claim, second);
    await w.called(volume, EXPAND, w.calls(volume).length + 2);
    expect(new Set(sizesAsked(w, volume))).toEqual(new Set([9]));
    expect(typesOf(await w.api.get(claim))).toEqual(['Resizing']);
    w.inject(volume, EXPAND, { action: 'fail', code: 'Internal', times: 1 });
    clear();
    await reaches(w, claim, 'NodeResizePending', second);
  });

  for (const capacityBytes of [0, 1.5 * GI]) {
    scenario(`does not write a reply of ${capacityBytes} bytes`, async (w) => {
      const { volume, claim } = await w.pair();
      const clear = w.inject(volume, EXPAND, { action: 'reply', reply: { capacityBytes } });
      await w.grow(claim, '2Gi');
      await w.until(claim, 'shows the error', (now) => typesOf(now).includes('ControllerResizeError'));
      expect(await sizeOf(w, volume)).toBe('1Gi');
      clear();
      await reaches(w, claim, 'NodeResizePending', '2Gi');
    });
  }

  separately('grows the file system under the next claim of a retained volume', {}, async (w, run) => {
    const { volume, claim } = await w.pair();
    await run();
    const release = w.inject(volume, EXPAND, { action: 'hang' });
    await w.grow(claim, '2Gi');
    await w.called(volume, EXPAND);
    await w.api.remove(claim);
    release();
    const grown = await w.until(volume, 'has grown', ({ spec }) => spec.capacity.storage === '2Gi');
    // As the binder does, the next claim starts at the annotation's size.
    const next = await w.bind(volume, 'next', { storage: grown.metadata.annotations[PRE_RESIZE] });
    expect((await reaches(w, next, 'NodeResizePending', '2Gi')).status.capacity.storage).toBe('1Gi');
  });

  separately(
    'waits for the pod to go when the driver grows only offline',
    { without: ['online-expand'] },
    async (w, run) => {
      const { volume, claim } = await w.pair();
      const stored = w.backend.volume(`${w.id}-data`);
      w.backend.save({ ...stored, attached: { a: { shared: false } } });
      const pod = await w.pod('app', { metadata: { name: 'a' } }, [claim]);
      await run(['--retry-interval-start=1h']);
      await w.grow(claim, '2Gi');
      await w.event(claim, 'VolumeResizeFailed', /only supports offline expansion/);
      w.backend.save(stored);
      await w.api.remove(pod);
      await reaches(w, claim, 'NodeResizePending', '2Gi');
      expect(sizesAsked(w, volume)).toEqual([2, 2]);
    },
  );

  const nodeOnly = { name: 'ebs.csi.aws.com', without: ['controller'] };
  separately('makes no call for a node-only driver, here of a migrated volume', nodeOnly, async (w, run) => {
    const volume = await w.volume('old', { source: { awsElasticBlockStore: { volumeID: 'vol-1' } } });
    const claim = await w.bind(volume);
    await run();
    await w.grow(claim, '2Gi');
    const { metadata } = await reaches(w, claim, 'NodeResizePending', '2Gi');
    expect(metadata.annotations['volume.kubernetes.io/storage-resizer']).toBe(w.driver);
    expect([await sizeOf(w, volume), w.backend.calls()]).toEqual(['2Gi', []]);
  });

  for (const needsNode of [true, false]) {
    const options = { without: needsNode ? [] : ['node-expand'] };
    separately(
      `survives a kill after each write, ${needsNode ? 'with' : 'without'} a node`,
      options,
      async (w, run) => {
        const { volume, claim } = await w.pair();
        async function oneWrite() {
          await crashAfterWrite(suite.cluster, (flag) => run([flag], { ready: false }));
          const now = await w.api.get(claim);
          return [stateOf(now), now.status.capacity.storage, await sizeOf(w, volume)];
        }
        await w.grow(claim, '2Gi');
        expect(await oneWrite()).toEqual(['ControllerResizeInProgress', '1Gi', '1Gi']);
        expect(await oneWrite()).toEqual(['ControllerResizeInProgress', '1Gi', '2Gi']);
        await w.grow(claim, '3Gi');
        expect(await oneWrite()).toEqual(needsNode ? ['NodeResizePending', '1Gi', '2Gi'] : [undefined, '2Gi', '2Gi']);
        if (needsNode) await nodeFinishes(w, claim, '2Gi');
        await run();
        if (needsNode) await nodeFinishes(w, await reaches(w, claim, 'NodeResizePending', '3Gi'), '3Gi');
        const done = await finished(w, claim, '3Gi');
        expect([stateOf(done), typesOf(done), sizesAsked(w, volume)]).toEqual([undefined, [], [2, 2, 3]]);
        await w.until(volume, 'has no annotation', ({ metadata }) => !metadata.annotations?.[PRE_RESIZE]);
      },
    );
  }
});

describe('modifying', () => {
  const makeClass = (w, name, parameters) =>
    w.api.create({
      kind: 'VolumeAttributesClass',
      metadata: { name: `${w.id}-${name}` },
      driverName: w.driver,
      parameters,
    });
  const ask = (w, claim, name) =>
    w.api.patch(claim, { spec: { volumeAttributesClassName: name && `${w.id}-${name}` } });
  const shows = (w, claim, state) =>
    w.until(claim, `is ${state}`, ({ status }) => status.modifyVolumeStatus?.status === state);
  const has = (w, claim, name) =>
    w.until(claim, `has ${name}`, ({ status }) => status.currentVolumeAttributesClassName === `${w.id}-${name}`);
  // The API is on by default from Kubernetes 1.34.
  const withClasses = (name, body) =>
    scenario(name, async (w) => {
      if (suite.cluster.minor >= 34) await body(w);
      else await expect(makeClass(w, 'any', { iops: '1' })).rejects.toThrow(/could not find/);
    });

  withClasses('waits for the class, applies it, and writes it to the volume and the claim', async (w) => {
    const { volume, claim } = await w.pair();
    await ask(w, claim, 'fast');
    await shows(w, claim, 'Pending');
    await makeClass(w, 'fast', { iops: '900' });
    const done = await has(w, claim, 'fast');
    expect([done.status.modifyVolumeStatus, typesOf(done)]).toEqual([undefined, []]);
    expect((await w.api.get(volume)).spec.volumeAttributesClassName).toBe(`${w.id}-fast`);
    expect(await w.called(volume, MODIFY)).toMatchObject([
      { mutableParameters: { iops: '900', 'csi.storage.k8s.io/pvc/name': 'data' } },
    ]);
    await w.event(claim, 'VolumeModifySuccessful');
  });

  withClasses('asks once for what is infeasible, and can be called off', async (w) => {
    const [{ volume, claim }] = await Promise.all([w.pair(), makeClass(w, 'bad', { colour: 'red' })]);
    await ask(w, claim, 'bad');
    expect(typesOf(await shows(w, claim, 'Infeasible'))).toEqual(['ModifyingVolume', 'ModifyVolumeError']);
    await consistently('it is not asked again', () => w.calls(volume).length === 1);
    await ask(w, claim, null);
    expect(typesOf(await shows(w, claim, undefined))).toEqual([]);
    await w.event(claim, 'VolumeModifyCanceled');
  });

  withClasses('finishes an uncertain change before the next, while a resize goes ahead', async (w) => {
    const { volume, claim } = await w.pair();
    await Promise.all([makeClass(w, 'one', { iops: '1' }), makeClass(w, 'two', { iops: '2' })]);
    const clear = w.inject(volume, MODIFY, { action: 'fail', code: 'Unavailable' });
    await ask(w, claim, 'one');
    await w.called(volume, MODIFY);
    await ask(w, claim, 'two');
    await w.grow(claim, '2Gi');
    await reaches(w, claim, 'NodeResizePending', '2Gi');
    expect(w.backend.volume(`${w.id}-data`).parameters).toBeUndefined();
    clear();
    await has(w, claim, 'two');
    const asked = (await w.called(volume, MODIFY)).map(({ mutableParameters }) => mutableParameters.iops);
    expect(asked.join('')).toMatch(/^11+2$/);
  });
});

describe('standing in for the sidecars', () => {
  const SIDECAR_LINE = [
    ...['--controllers=expand,csi-attacher', '--v=5', '-leader-election', '--leader-election-namespace=kube-public'],
    ...['--feature-gates=RecoverVolumeExpansionFailure=true', '--resync=10m', '--workers=5', '--worker-threads=5'],
  ];

  separately("waits for a late driver, then for the sidecar's Lease, and gives it back", {}, async (w, run, rig) => {
    const driver = w.driver.replaceAll('.', '-');
    const lease = (name) => ({ kind: 'Lease', metadata: { namespace: 'kube-public', name: `${name}-${driver}` } });
    const holder = async (name) => (await w.api.get(lease(name)))?.spec.holderIdentity;
    await w.api.create({ ...lease('external-resizer'), spec: { holderIdentity: 'go', leaseDurationSeconds: 3600 } });
    const { volume, claim } = await w.pair();
    await w.grow(claim, '2Gi');
    rig.stop();
    const controllers = await run([...SIDECAR_LINE, `--csi-address=unix://${rig.socket}`], { ready: false });
    await eventually('it says why it waits', async () =>
      /CSI driver/.test(await (await controllers.http('/readyz')).text()),
    );
    await rig.restart();
    await eventually('the attacher leads', () => holder('external-attacher-leader'));
    await consistently('the resizer stands by', () => w.calls(volume).length === 0);

    await w.api.patch(lease('external-resizer'), { spec: { holderIdentity: '' } });
    await reaches(w, claim, 'NodeResizePending', '2Gi');
    const call = { method_name: `/csi.v1.Controller/${EXPAND}`, grpc_status_code: 'OK', driver_name: w.driver };
    expect(await controllers.metric('csi_sidecar_operations_seconds_count', call)).toBe(1);
    // What the two Go sidecars hold together.
    expect(await controllers.metric('process_resident_memory_bytes')).toBeLessThan(104 * 2 ** 20);
    expect(await controllers.stop('SIGTERM')).toBe(0);
    expect([await holder('external-resizer'), await holder('external-attacher-leader')]).toEqual(['', '']);
  });

  separately('stops on SIGTERM while it waits for the driver', {}, async (w, run, rig) => {
    rig.stop();
    const controllers = await run([], { ready: false });
    await eventually('it is alive', async () => (await controllers.http('/healthz')).ok);
    expect(await controllers.stop('SIGTERM')).toBe(0);
  });
});
