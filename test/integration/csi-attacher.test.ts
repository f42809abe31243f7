import { describe, expect, test } from '@jest/globals';
import { sha256 } from '../../pkg/sandbox/csi-driver/backend.ts';
import { startRig, useRig } from '../csi/harness.ts';
import { lacksAnnotation, refuse } from '../support/admission.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually, inParallel, range } from '../support/wait.ts';

const PUBLISH = 'ControllerPublishVolume';
const UNPUBLISH = 'ControllerUnpublishVolume';
const ATTACHER = '--controllers=csi-attacher';
const suite = useCluster();
const shared = useRig(suite, [ATTACHER, '--default-fstype=xfs', '--reconcile-sync=300ms', '--max-entries=2']);
const scenario = (name, body) => test.concurrent(name, async () => body(await shared.rig.world()));

/** With a driver and a process of its own. */
const separately = (name, driverOptions, flags, body) =>
  test.concurrent(
    name,
    async () => {
      const rig = await startRig(suite.cluster, driverOptions);
      const controllers = await suite.cluster.run([ATTACHER, ...rig.flags, ...flags]);
      try {
        await body(await rig.world(), { rig, controllers });
      } finally {
        await controllers.stop();
        await rig.stop();
      }
    },
    240_000,
  );

const finalizerOf = (w) => `external-attacher/${w.driver.replaceAll('.', '-')}`;

async function registered(w, name = 'a') {
  const node = { metadata: { name: `${w.id}-${name}` } };
  await w.csiNode(node, [{ name: w.driver, nodeID: `id-${name}` }]);
  return node;
}

const request = (w, volume, node, { source, ...metadata } = {}) => w.requestAttach(volume, node, { source, metadata });
const attached = (w, attachment) => w.until(attachment, 'is attached', ({ status }) => status.attached);
const says = (w, attachment, field, pattern) =>
  w.until(attachment, `has ${field} ${pattern}`, ({ status }) => pattern.test(status[field]?.message ?? ''));

async function attach(w, options) {
  const [volume, node] = await Promise.all([w.disk('data', options), registered(w)]);
  return { volume, node, attachment: await attached(w, await request(w, volume, node)) };
}

async function detach(w, attachment) {
  await w.api.remove(attachment);
  await w.gone(attachment);
}

async function destroy(w, volume) {
  await w.api.remove(volume);
  await w.api.patch(volume, { metadata: { finalizers: null } });
}

describe('csi-attacher', () => {
  scenario('publishes and unpublishes with the finalizers, annotation and context of the sidecar', async (w) => {
    const controllerPublishSecretRef = await w.secret('key', { password: 'hunter2' });
    const csi = { volumeAttributes: { tier: 'gold' }, readOnly: true, controllerPublishSecretRef };
    const { volume, attachment } = await attach(w, { csi, mountOptions: ['noatime'] });
    const call = { volumeId: `${w.id}-data`, nodeId: 'id-a', secrets: { password: sha256('hunter2') } };
    expect(await w.called(volume, PUBLISH)).toEqual([
      {
        ...call,
        readonly: true,
        volumeContext: { tier: 'gold' },
        volumeCapability: {
          accessMode: { mode: 'SINGLE_NODE_MULTI_WRITER' },
          mount: { fsType: 'xfs', mountFlags: ['noatime'] },
        },
      },
    ]);
    expect(attachment.status).toEqual({ attached: true, attachmentMetadata: { attachment: `${w.id}-data@id-a` } });
    expect(attachment.metadata.finalizers).toEqual([finalizerOf(w)]);
    expect(attachment.metadata.annotations['csi.alpha.kubernetes.io/node-id']).toBe('id-a');

    await w.api.remove(volume);
    await consistently('the attachment keeps its volume', () => w.api.get(volume), 0.3);
    await detach(w, attachment);
    expect(await w.called(volume, UNPUBLISH)).toEqual([call]);
    await w.gone(volume);
    w.expectNoBreach();
  });

  scenario('publishes a block volume for many nodes', async (w) => {
    const { volume } = await attach(w, { volumeMode: 'Block', accessModes: ['ReadWriteMany'] });
    await attached(w, await request(w, volume, await registered(w, 'b')));
    const [{ volumeCapability }] = await w.called(volume, PUBLISH, 2);
    expect(volumeCapability).toEqual({ block: {}, accessMode: { mode: 'MULTI_NODE_MULTI_WRITER' } });
  });

  scenario('reports the refusal of a second node, and attaches when the first has let go', async (w) => {
    const { volume, attachment } = await attach(w);
    const second = await request(w, volume, await registered(w, 'b'));
    await says(w, second, 'attachError', /^rpc error: code = FailedPrecondition desc = .*already published/);
    expect(w.backend.breaches()).toContainEqual(expect.objectContaining({ rule: 'second-attach' }));
    await detach(w, attachment);
    expect((await attached(w, second)).status.attachError).toBeUndefined();
  });

  scenario('says what is missing, and goes on when it appears', async (w) => {
    const planned = { metadata: { name: `${w.id}-data` }, spec: { csi: { volumeHandle: 'x', driver: w.driver } } };
    const attachment = await request(w, planned, { metadata: { name: `${w.id}-a` } });
    await says(w, attachment, 'attachError', /not found/);
    await w.disk('data', { csi: { controllerPublishSecretRef: { name: 'late', namespace: w.id } } });
    await says(w, attachment, 'attachError', new RegExp(`CSINode ${w.id}-a does not contain driver`));
    await registered(w);
    await says(w, attachment, 'attachError', /Secret .*late does not exist/);
    await w.secret('late', {});
    await attached(w, attachment);
  });

  scenario('refuses a volume that is being deleted, and modes that CSI cannot express', async (w) => {
    const node = await registered(w);
    const dying = await w.disk('dying', { metadata: { finalizers: ['example.com/hold'] } });
    await w.api.remove(dying);
    const mixed = await w.disk('mixed', { accessModes: ['ReadWriteOnce', 'ReadOnlyMany'] });
    await says(w, await request(w, mixed, node), 'attachError', /ReadOnlyMany and ReadWriteOnce/);
    await says(w, await request(w, dying, node), 'attachError', /is marked for deletion/);
    expect([...w.calls(dying), ...w.calls(mixed)]).toEqual([]);
  });

  scenario('detaches, with its secret, when the volume and the CSINode are gone', async (w) => {
    const controllerPublishSecretRef = await w.secret('key', { token: 't' });
    const { volume, node, attachment } = await attach(w, { csi: { controllerPublishSecretRef } });
    await destroy(w, volume);
    await w.api.remove({ kind: 'CSINode', ...node });
    await detach(w, attachment);
    expect(await w.called(volume, UNPUBLISH)).toMatchObject([{ nodeId: 'id-a', secrets: { token: sha256('t') } }]);
  });

  scenario('detaches the volume that it attached, not a later one of the same name', async (w) => {
    const { volume, attachment } = await attach(w);
    await destroy(w, volume);
    await w.disk('data', { csi: { volumeHandle: `${w.id}-other` } });
    await detach(w, attachment);
    expect(w.calls(volume, UNPUBLISH)).toHaveLength(1);
    expect(w.calls(`${w.id}-other`)).toEqual([]);
  });

  scenario('keeps the finalizer of an attachment that nothing identifies', async (w) => {
    const unknown = { metadata: { name: 'gone' }, spec: { csi: { volumeHandle: 'gone', driver: w.driver } } };
    const attachment = await request(w, unknown, await registered(w), { finalizers: [finalizerOf(w)] });
    await w.api.remove(attachment);
    await says(w, attachment, 'detachError', /nothing records its volume handle/);
  });

  scenario('unpublishes after a publish whose reply was lost', async (w) => {
    const [volume, node] = await Promise.all([w.disk('data'), registered(w)]);
    w.inject(volume, PUBLISH, { action: 'lose-reply', code: 'Unavailable' });
    const attachment = await request(w, volume, node);
    await says(w, attachment, 'attachError', /Unavailable/);
    await detach(w, attachment);
    expect(w.backend.volume(`${w.id}-data`).attached).toEqual({});
  });

  scenario('keeps a failing detach, and keeps a quoted secret out of status and log', async (w) => {
    const controllerPublishSecretRef = await w.secret('key', { password: 'opensesame' });
    const { volume, attachment } = await attach(w, { csi: { controllerPublishSecretRef } });
    const message = `bad password opensesame ${'x'.repeat(2000)}`;
    const clear = w.inject(volume, UNPUBLISH, { action: 'fail', code: 'NotFound', message });
    await w.api.remove(attachment);
    await says(w, attachment, 'detachError', /code = NotFound desc = bad password \*\*\* x/);
    await w.called(volume, UNPUBLISH, 2);
    expect(shared.controllers.output()).not.toContain('opensesame');
    clear();
    await w.gone(attachment);
  });

  scenario('says detached when another finalizer keeps the attachment', async (w) => {
    const [volume, node] = await Promise.all([w.disk('data'), registered(w)]);
    const attachment = await attached(w, await request(w, volume, node, { finalizers: ['example.com/hold'] }));
    await w.api.remove(attachment);
    const left = await w.until(attachment, 'is let go', ({ metadata }) => metadata.finalizers.length === 1);
    expect(left.status).toEqual({ attached: false });
  });

  scenario('publishes again what no page of ListVolumes shows, and nothing else', async (w) => {
    const node = await registered(w);
    const volumes = await Promise.all(range(5).map((index) => w.disk(`v${index}`)));
    await Promise.all(volumes.map(async (volume) => attached(w, await request(w, volume, node))));
    w.backend.save({ ...w.backend.volume(`${w.id}-v3`), attached: {} });
    await eventually('it is published again', () => w.backend.volume(`${w.id}-v3`).attached['id-a']);
    expect(volumes.map((volume) => w.calls(volume, PUBLISH).length)).toEqual([1, 1, 1, 2, 1]);
    expect(w.backend.calls().some(({ request }) => request.startingToken === '4')).toBe(true);
  });

  scenario(
    'reports a new ID of the node, and unpublishes from the old one only when the attachment is deleted',
    async (w) => {
      const { node, volume, attachment } = await attach(w);
      await w.api.remove({ kind: 'CSINode', ...node });
      await w.csiNode(node, [{ name: w.driver, nodeID: 'reborn' }]);
      await w.event(attachment, 'NodeIdChanged', /"reborn"/);
      expect(w.calls(volume, 'ControllerUnpublishVolume')).toEqual([]);
      await detach(w, attachment);
      expect(w.backend.volume(`${w.id}-data`).attached).toEqual({});
      w.expectNoBreach();
    },
  );

  scenario("moves an unfinished attach to the node's new ID, but only once the old ID has let go", async (w) => {
    const [volume, node] = await Promise.all([w.disk('data'), registered(w)]);
    const answerPublish = w.inject(volume, PUBLISH, { action: 'lose-reply', code: 'Unavailable' });
    const answerUnpublish = w.inject(volume, UNPUBLISH, { action: 'fail', code: 'Internal', message: 'busy' });
    const attachment = await request(w, volume, node);
    await says(w, attachment, 'attachError', /Unavailable/);
    await w.api.remove({ kind: 'CSINode', ...node });
    await w.csiNode(node, [{ name: w.driver, nodeID: 'reborn' }]);
    await says(w, attachment, 'attachError', /busy/);
    answerPublish();
    await w.called(volume, UNPUBLISH, 2);
    const publishedTo = () => Object.keys(w.backend.volume(`${w.id}-data`).attached);
    expect(publishedTo()).toEqual(['id-a']);
    answerUnpublish();
    await attached(w, attachment);
    expect(publishedTo()).toEqual(['reborn']);
    w.expectNoBreach();
  });

  scenario('attaches and detaches although admission refuses its annotation', async (w) => {
    const annotation = 'volume-controllers/published';
    const spec = { attacher: 'nobody', nodeName: `${w.id}-a`, source: { persistentVolumeName: 'none' } };
    const probe = await w.api.create({ kind: 'VolumeAttachment', metadata: { name: w.id }, spec });
    await refuse(w, 'volumeattachments', lacksAnnotation(`object.spec.nodeName == '${w.id}-a'`, annotation), () =>
      w.api.patch(probe, { metadata: { annotations: { [annotation]: '' } } }),
    );
    const { attachment } = await attach(w);
    expect(attachment.metadata.annotations).toEqual({ 'csi.alpha.kubernetes.io/node-id': 'id-a' });
    await detach(w, attachment);
    expect(w.backend.volume(`${w.id}-data`).attached).toEqual({});
  });

  scenario('detaches although admission has begun to refuse the annotation that it wrote earlier', async (w) => {
    const { attachment } = await attach(w);
    const rule = lacksAnnotation(`object.spec.nodeName == '${w.id}-a'`, 'volume-controllers/published');
    let probes = 0;
    await refuse(w, 'volumeattachments', rule, () =>
      w.api.patch(attachment, { metadata: { labels: { probe: `${++probes}` } } }),
    );
    await detach(w, attachment);
  });

  separately('attaches migrated and inline volumes', { name: 'ebs.csi.aws.com' }, [], async (w) => {
    const node = await registered(w);
    const named = (volumeHandle, name) => ({ metadata: { name }, spec: { csi: { driver: w.driver, volumeHandle } } });
    for (const id of ['vol-1', 'vol-2']) w.backend.create(id);
    const source = { awsElasticBlockStore: { volumeID: 'aws://us-east-1a/vol-1', fsType: 'ext3' } };
    const metadata = { annotations: { 'pv.kubernetes.io/migrated-to': w.driver } };
    const volume = await w.volume('old', { source, metadata });
    const inlineVolumeSpec = { ...named('vol-2').spec, accessModes: ['ReadWriteOnce'] };
    const attachments = [
      await attached(w, await request(w, named('vol-1', volume.metadata.name), node)),
      await attached(w, await request(w, named('vol-2'), node, { source: { inlineVolumeSpec } })),
    ];
    expect(await w.called('vol-1', PUBLISH)).toMatchObject([
      { volumeContext: { partition: '0' }, volumeCapability: { mount: { fsType: 'ext3' } } },
    ]);
    for (const attachment of attachments) await detach(w, attachment);
    expect(w.backend.volumes().map((each) => each.attached)).toEqual([{}, {}]);
  });

  separately('only marks attached for a driver that does not publish', { without: ['attach'] }, [], async (w) => {
    const { volume, attachment } = await attach(w);
    expect(attachment.metadata.finalizers).toBeUndefined();
    expect((await w.api.get(volume)).metadata.finalizers).toBeUndefined();
    expect(w.calls(volume)).toEqual([]);
  });

  separately(
    'asks nothing of the node service, which a controller plugin may lack',
    {},
    [],
    async (w, { rig, controllers }) => {
      w.backend.inject({ method: 'NodeGetCapabilities', action: 'fail' });
      await rig.stop();
      await rig.restart({ without: ['readonly', 'multi-writer'] });
      await eventually('it reconnects', () => controllers.logs().filter(({ message }) => /is ready/.test(message))[1]);
      const { volume } = await attach(w, { csi: { readOnly: true } });
      const [{ readonly, volumeCapability }] = await w.called(volume, PUBLISH);
      expect([readonly, volumeCapability.accessMode.mode]).toEqual([undefined, 'SINGLE_NODE_WRITER']);
    },
  );

  const patient = ['--retry-interval-start=1h', '--timeout=1s'];
  separately(
    'retries after its backoff or a restart of the driver only',
    {},
    patient,
    async (w, { rig, controllers }) => {
      const [volume, node] = await Promise.all([w.disk('data'), registered(w)]);
      const clear = w.inject(volume, PUBLISH, { action: 'hang' });
      const attachment = await request(w, volume, node);
      await says(w, attachment, 'attachError', /DeadlineExceeded/);
      await consistently('its own write causes no retry', () => w.calls(volume).length <= 1);
      clear();
      rig.stop();
      await eventually('it is not ready', async () =>
        /CSI driver/.test(await (await controllers.http('/readyz')).text()),
      );
      expect((await controllers.http('/healthz')).status).toBe(200);
      await rig.restart();
      await attached(w, attachment);
    },
  );

  separately(
    'attaches and detaches elsewhere while 500 detaches hang',
    {},
    ['--timeout=1h'],
    async (w, { controllers }) => {
      const dead = await registered(w, 'dead');
      w.backend.inject({ method: UNPUBLISH, nodeId: 'id-dead', action: 'hang' });
      await inParallel(range(500), 16, async (index) => {
        const spec = { csi: { driver: w.driver, volumeHandle: `stuck-${index}` }, accessModes: ['ReadWriteOnce'] };
        const held = { source: { inlineVolumeSpec: spec }, finalizers: [finalizerOf(w)] };
        await w.api.remove(await request(w, { spec }, dead, held));
      });
      const queue = { name: 'csi-attacher-va' };
      await eventually('they queue', async () => (await controllers.metric('workqueue_depth', queue)) === 490);
      await detach(w, (await attach(w)).attachment);
      expect(await controllers.metric('workqueue_oldest_wait_seconds', queue)).toBeGreaterThan(0);
      expect(
        w.backend.calls().filter(({ method, nodeId }) => method === UNPUBLISH && nodeId === 'id-dead'),
      ).toHaveLength(10);
    },
  );
});
