import { expect } from '@jest/globals';
import { refuse } from '../support/admission.ts';
import { cli } from '../support/cluster.ts';
import { reportReady } from '../support/kubelet.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';

// Default settings, under which silence alone takes no disk from a node that could go on writing.
const suite = useCluster({ flags: ['--unhealthy-node-threshold=off'] });
const { scenario, alone } = suite;

const SAFE_TO_DETACH = 'volume-controllers/safe-to-detach';
const annotate = (w, object, annotations) => w.api.patch(object, { metadata: { annotations } });
const iscsiOf = ({ id }) => ({ iscsi: { targetPortal: 'san.invalid', iqn: `iqn.2030-01.com.example:${id}`, lun: 0 } });

async function explain(target) {
  const { stdout } = await cli(['explain', target, '-o', 'json', `--kubeconfig=${suite.cluster.kubeconfig}`]);
  return JSON.parse(stdout).findings;
}

async function strand(w, options) {
  const workload = await w.workload(options);
  await w.setInUse(workload.node, workload.volume);
  await w.setReady(workload.node, false);
  await w.api.remove(workload.pod);
  return workload;
}

scenario(
  'a disk of an unknown driver waits for a fence, says so, and explain then tells of the forced detach',
  async (w) => {
    const { node, volume } = await strand(w);
    const target = `pv/${volume.metadata.name}`;
    await w.event(volume, 'WaitingForFence', new RegExp(`kubectl taint node ${node.metadata.name} `));
    const waiting = () => suite.controllers.metric('volume_controllers_awaiting_fence', { node: node.metadata.name });
    expect(await waiting()).toBe(1);
    await w.until(await w.attachment(volume, node), 'has a clock', (now) => /strandedSince/.test(JSON.stringify(now)));
    const [finding] = await explain(target);
    expect(finding.reason).toBe('NodeUnreachable');
    expect(finding).not.toHaveProperty('deadline');

    await w.fence(node);
    await w.completeDetach(volume, node);
    await w.event(volume, 'ForceDetach');
    expect(await explain(target)).toMatchObject([
      { reason: 'ForcedDetach', severity: 'warning', message: expect.stringContaining('may still be writing') },
    ]);
    expect(await waiting()).toBeFalsy();
  },
);

scenario('a cloud disk gets a deadline', async (w) => {
  const { node, volume } = await strand(w, { source: { csi: { driver: 'ebs.csi.aws.com', volumeHandle: w.id } } });
  await w.until(await w.attachment(volume, node), 'has a clock', (now) => /strandedSince/.test(JSON.stringify(now)));
  const [{ deadline }] = await explain(`pv/${volume.metadata.name}`);
  expect(Math.round((Date.parse(deadline) - Date.now()) / 120_000)).toBe(3);
});

scenario('volumes are attached and detached although admission refuses our annotations', async (w) => {
  const probe = await w.node('probe');
  const isOwn = `(object.kind == 'VolumeAttachment' ? object.spec.nodeName : object.metadata.name).startsWith('${w.id}-')`;
  const expression = `!${isOwn} || object.metadata.?annotations.orValue({}).all(key, !key.startsWith('volume-controllers/'))`;
  const resources = ['volumeattachments', 'persistentvolumes', 'nodes', 'nodes/status'];
  const attempt = () => annotate(w, probe, { [SAFE_TO_DETACH]: String(Math.random()) });
  await refuse(w, resources, expression, attempt, ['CREATE', 'UPDATE']);
  const { node, volume, pod, attachment } = await w.workload();
  const legacy = await w.bound('legacy', { source: iscsiOf(w) });
  const second = await w.pod('legacy', node, [legacy.claim]);
  await eventually('both are listed', async () => (await w.reported(node)).length === 2);
  await Promise.all([attachment, node, legacy.volume].map((object) => w.event(object, 'RecordNotStored')));
  await Promise.all([w.api.remove(pod), w.api.remove(second)]);
  await w.detachRequested(volume, node);
  await eventually('nothing is listed', async () => (await w.reported(node)).length === 0);
});

alone(
  "a restart keeps what a deleted Node or someone else's attachment holds, and drops an old declaration",
  async (w, run) => {
    const [a, b, legacy, lent] = await Promise.all([
      w.node('gone'),
      w.node('b'),
      w.bound('legacy', { source: iscsiOf(w) }),
      w.bound('lent'),
    ]);
    const pod = await w.pod('first', a, [legacy.claim]);
    await w.setInUse(a, await eventually('the iSCSI disk is listed', async () => (await w.reported(a))[0]));

    const foreign = await w.requestAttach(lent.volume, a, { metadata: { name: `${w.id}-backup` } });
    await w.until(foreign, 'names its disk', ({ metadata }) => metadata.annotations?.['volume-controllers/disk']);

    const db = await w.workload();
    await w.setInUse(db.node, db.volume);
    await reportReady(w.api, db.node, false, { lastTransitionTime: '2020-01-01T00:00:00Z' });
    await annotate(w, db.attachment, { [SAFE_TO_DETACH]: 'true' });
    await w.until(db.attachment, 'has it on record', (now) =>
      /declared/.test(JSON.stringify(now.metadata.annotations)),
    );

    await suite.controllers.stop();
    await Promise.all([a, pod, db.pod, lent.volume].map((object) => w.api.remove(object)));
    await w.api.patch(lent.volume, { metadata: { finalizers: null } }).catch(() => undefined);
    // The node has recovered and died again, by a clock that is slow.
    await reportReady(w.api, db.node, false, { lastTransitionTime: '2021-01-01T00:00:00Z' });
    await run();

    const again = await w.bound('again', { source: { csi: lent.volume.spec.csi } });
    await w.event(await w.pod('second', b, [legacy.claim]), 'FailedAttachVolume', /attached to deleted node/);
    await w.event(await w.pod('third', b, [again.claim]), 'FailedAttachVolume', /Multi-Attach/);
    await w.event(db.attachment, 'SafeToDetachRevoked');
    await consistently(
      'nothing moves',
      async () => (await w.isHeld(db.volume, db.node)) && !(await w.reported(b)).length,
      1,
    );

    await annotate(w, legacy.volume, { [SAFE_TO_DETACH]: a.metadata.name });
    await eventually('the iSCSI disk moves', async () => (await w.reported(b)).length);
  },
);
