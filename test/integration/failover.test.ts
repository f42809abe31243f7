import { createServer } from 'node:https';
import { expect } from '@jest/globals';
import { serve, tlsOf } from '../support/proxy.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';
import { createWorld, diskOf } from '../support/world.ts';

const POLICY = 'volume-controllers/force-detach-after';
const SAFE_TO_DETACH = 'volume-controllers/safe-to-detach';
const FORCED = 'attach_detach_controller_attachdetach_controller_forced_detaches';
const suite = useCluster({ flags: ['--force-detach-timeout=2s', '--unhealthy-node-threshold=off'] });
const { scenario, alone } = suite;

const annotate = (w, object, annotations) => w.api.patch(object, { metadata: { annotations } });
const recordOf = ({ metadata }) => JSON.parse(metadata.annotations['volume-controllers/attachment']);
const recorded = async (w, attachment, what, holds) =>
  recordOf(await w.until(attachment, what, (now) => holds(recordOf(now))));

/** A workload whose volume is mounted, in a class with this policy. */
async function mounted(w, policy) {
  const storageClass = await w.storageClass({ metadata: { annotations: { [POLICY]: policy } } });
  const workload = await w.workload();
  const { volume, node, attachment } = workload;
  await w.setInUse(node, volume);
  await recorded(w, attachment, 'knows the policy', (record) => record.forceDetachAfter === policy);
  return {
    ...workload,
    world: w,
    storageClass,
    clockRuns: async () =>
      Date.parse((await recorded(w, attachment, 'has a clock', (record) => record.strandedSince)).strandedSince),
    clockStops: () => recorded(w, attachment, 'has no clock', (record) => !record.strandedSince),
    stays: (seconds = 3) =>
      consistently(
        'it stays',
        async () => (await w.isHeld(volume, node)) && (!(await w.api.get(node)) || w.isReported(volume, node)),
        seconds,
      ),
    isForced: async (cause) => {
      await w.detachRequested(volume, node);
      expect(await w.event(volume, 'ForceDetach', cause)).toMatchObject({
        type: 'Warning',
        count: 1,
        message: expect.stringContaining(node.metadata.name),
      });
    },
  };
}

/** Its node has died and its pod was force-deleted. */
async function stranded(w, policy) {
  const it = await mounted(w, policy);
  await w.setReady(it.node, false);
  await w.api.remove(it.pod);
  return { ...it, since: await it.clockRuns() };
}

scenario("forces a detach after the flag's timeout, and counts it", async (w) => {
  const it = await stranded(w, undefined);
  await it.isForced(/timeout/);
  expect(Date.now()).toBeGreaterThanOrEqual(it.since + 2000);
  expect(await w.reported(it.node)).toEqual([]);
  expect(await suite.controllers.metric(FORCED, { reason: 'timeout' })).toBeGreaterThan(0);
});

scenario("waits out a class's longer timeout", async (w) => {
  const it = await stranded(w, '5s');
  await w.detachRequested(it.volume, it.node);
  expect(Date.now()).toBeGreaterThanOrEqual(it.since + 5000);
});

scenario('with never, yields only to the out-of-service taint', async (w) => {
  const it = await stranded(w, 'never');
  await it.stays();
  await w.fence(it.node);
  await it.isForced(/out-of-service/);
  expect(await suite.controllers.metric(FORCED, { reason: 'out-of-service' })).toBeGreaterThan(0);
});

scenario('takes an unreadable value for never, says so, and heeds a correction at once', async (w) => {
  const it = await stranded(w, '5 minutes');
  expect(await w.event(it.storageClass, 'InvalidForceDetachPolicy', /5 minutes/)).toMatchObject({ type: 'Warning' });
  await it.stays();
  await annotate(w, it.storageClass, { [POLICY]: '1s' });
  await it.isForced(/timeout/);
});

scenario('never applies a timeout to a Ready node', async (w) => {
  const it = await mounted(w, '0s');
  await w.api.remove(it.pod);
  await it.stays();
});

scenario('starts the clock afresh when the node recovers or a pod returns', async (w) => {
  const it = await stranded(w, '1h');
  await w.setReady(it.node, true);
  await it.clockStops();
  await w.setReady(it.node, false);
  const second = await it.clockRuns();
  const pod = await w.pod('back', it.node, [it.claim]);
  await it.clockStops();
  await w.api.remove(pod);
  expect(second).toBeGreaterThan(it.since);
  expect(await it.clockRuns()).toBeGreaterThan(second);
});

const RUNNING = {
  phase: 'Running',
  containerStatuses: [{ name: 'app', image: 'app', imageID: '', ready: true, restartCount: 0, state: { running: {} } }],
};
for (const [remedy, cause] of [
  ['force-deleted', /timeout/],
  ['fenced', /out-of-service/],
]) {
  scenario(`a running, Terminating pod holds its volume on a dead node until it is ${remedy}`, async (w) => {
    const it = await mounted(w, '1s');
    await w.api.patchStatus(it.pod, RUNNING);
    await w.setReady(it.node, false);
    await w.api.remove(it.pod, 1);
    await it.stays();
    await it.clockStops();
    await (remedy === 'fenced' ? w.fence(it.node) : w.api.remove(it.pod));
    await it.isForced(cause);
  });
}

scenario('an evicted pod with no running container lets the timeout run', async (w) => {
  const it = await mounted(w, '1s');
  await w.setReady(it.node, false);
  await w.api.remove(it.pod, 1);
  await it.isForced(/timeout/);
});

scenario('releases a volume from a deleted Node when an operator declares it safe', async (w) => {
  const it = await stranded(w, 'never');
  await w.api.remove(it.node);
  await recorded(w, it.attachment, 'knows of the deletion', (record) => record.nodeLastSeen === 'in-use');
  await it.stays();
  await annotate(w, it.attachment, { [SAFE_TO_DETACH]: 'true' });
  await it.isForced(/safe-to-detach/);
});

scenario('takes back a declaration of safety when the node is Ready', async (w) => {
  const it = await mounted(w, 'never');
  await annotate(w, it.attachment, { [SAFE_TO_DETACH]: 'true' });
  await w.event(it.attachment, 'SafeToDetachRevoked');
  await w.setReady(it.node, false);
  await w.api.remove(it.pod);
  await it.clockRuns();
  await it.stays(1);
});

scenario('detaches at once from a Node that was deleted with the volume not in use', async (w) => {
  const it = await mounted(w, 'never');
  await w.setInUse(it.node);
  await w.api.remove(it.node);
  await w.api.remove(it.pod);
  await w.detachRequested(it.volume, it.node);
  expect(await w.events(it.volume, 'ForceDetach')).toEqual([]);
});

for (const [remedy, apply] of [
  ['fenced', (w, node) => w.fence(node)],
  ['deleted for the whole timeout', (w, node) => w.api.remove(node)],
]) {
  scenario(`attaches past a failing detach only once the old node is ${remedy}`, async (w) => {
    const it = await stranded(w, '1s');
    await it.isForced(/timeout/);
    await w.api.patchStatus(it.attachment, { detachError: { message: 'unreachable' } });
    const other = await w.node('b');
    await w.event(await w.pod('second', other, [it.claim]), 'FailedAttachVolume', /failing to detach.*unreachable/);
    await consistently('no second attachment', async () => !(await w.attachment(it.volume, other)), 2);
    await apply(w, it.node);
    await w.attachRequested(it.volume, other);
  });
}

scenario('applies the policy to an iSCSI disk, with the clock on the Node', async (w) => {
  const storageClass = await w.storageClass({ metadata: { annotations: { [POLICY]: 'never' } } });
  const source = { iscsi: { targetPortal: '192.0.2.1', iqn: `iqn.2030-01.com.example:${w.id}`, lun: 0 } };
  const [node, other, { volume, claim }] = await Promise.all([w.node('a'), w.node('b'), w.bound('data', { source })]);
  const pod = await w.pod('app', node, [claim]);
  const disk = await eventually('it is reported', async () => (await w.reported(node))[0]);
  await w.setInUse(node, disk);
  await w.setReady(node, false);
  await w.api.remove(pod);
  await w.event(await w.pod('second', other, [claim]), 'FailedAttachVolume', /Multi-Attach/);
  await w.until(node, 'has the clock', ({ metadata }) =>
    /strandedSince/.test(metadata.annotations['volume-controllers/attachments']),
  );
  await annotate(w, storageClass, { [POLICY]: '1s' });
  await w.event(volume, 'ForceDetach');
  await eventually('it moves', () => w.isReported(disk, other));
  expect(await w.reported(node)).toEqual([]);
});

scenario('keeps the timer in memory, and says so, if a webhook strips its records', async (w) => {
  const tls = tlsOf(suite.cluster.plane);
  const webhook = await serve(
    createServer(tls, async (incoming, reply) => {
      const { request, ...review } = JSON.parse(Buffer.concat(await incoming.toArray()));
      const { annotations = {} } = request.object.metadata;
      const removals = Object.keys(annotations)
        .filter((key) => key.startsWith('volume-controllers/'))
        .map((key) => ({ op: 'remove', path: `/metadata/annotations/${key.replace('/', '~1')}` }));
      const response = {
        uid: request.uid,
        allowed: true,
        patchType: 'JSONPatch',
        patch: btoa(JSON.stringify(removals)),
      };
      reply.setHeader('content-type', 'application/json').end(JSON.stringify({ ...review, response }));
    }),
  );
  const resources = ['volumeattachments', 'nodes', 'nodes/status'];
  const configuration = await w.api.create({
    kind: 'MutatingWebhookConfiguration',
    metadata: { name: w.id },
    webhooks: [
      {
        name: 'strip.example.com',
        rules: [{ apiGroups: ['*'], apiVersions: ['v1'], operations: ['CREATE', 'UPDATE'], resources }],
        matchConditions: [
          {
            name: 'own',
            expression: `(has(object.spec.nodeName) ? object.spec.nodeName : object.metadata.name).startsWith('${w.id}-')`,
          },
        ],
        clientConfig: { url: `https://127.0.0.1:${webhook.port}`, caBundle: tls.cert.toString('base64') },
        sideEffects: 'None',
        admissionReviewVersions: ['v1'],
      },
    ],
  });
  try {
    const probe = await w.node('probe');
    const isStripped = async () => !(await annotate(w, probe, { [POLICY]: '1s' })).metadata.annotations[POLICY];
    await eventually('the webhook is in force', isStripped);
    const { node, volume, pod, attachment } = await w.workload();
    const source = { iscsi: { targetPortal: 'san.invalid', iqn: `iqn.2030-01.com.example:${w.id}`, lun: 0 } };
    const inline = await w.pod('inline', node, [source]);
    await Promise.all([w.event(attachment, 'RecordNotStored'), w.event(node, 'RecordNotStored')]);
    await w.setInUse(node, ...(await w.reported(node)));
    await w.setReady(node, false);
    await Promise.all([w.api.remove(pod), w.api.remove(inline)]);
    await w.detachRequested(volume, node);
    await eventually('nothing is listed', async () => (await w.reported(node)).length === 0);
  } finally {
    await w.api.remove(configuration);
    webhook.close();
  }
});

alone(
  "keeps a deleted class's policy across a restart, and neither a deleted Node's taint nor unwatched time",
  async (w, run) => {
    await suite.controllers.stop();
    const first = await run();
    const it = await stranded(w, '1h');
    const [never, fenced] = await Promise.all(
      [1, 2].map(async () => mounted(await createWorld(suite.cluster), 'never')),
    );
    await w.api.remove(never.storageClass);
    await w.fence(fenced.node);
    await w.api.remove(fenced.node);
    await recorded(w, fenced.attachment, 'knows of the taint', (record) => record.nodeLastSeen === 'fenced');
    await first.stop();

    await w.setReady(never.node, false);
    await Promise.all([never.pod, fenced.pod].map((pod) => w.api.remove(pod)));
    await run(['--force-detach-timeout=0s']);
    // Another Node of that name may have had the disk meanwhile.
    await Promise.all([never.clockRuns(), fenced.clockRuns()]);
    await Promise.all([never.stays(1), fenced.stays(1)]);
    // The time in which nobody led does not count.
    await recorded(w, it.attachment, 'has a new clock', (record) => Date.parse(record.strandedSince) > it.since);

    await w.setInUse(never.node);
    await w.completeDetach(never.volume, never.node);
    await never.world.pod('next', it.node, [never.claim]);
    const next = await w.attachRequested(never.volume, it.node);
    expect(recordOf(next)).toMatchObject({ volume: diskOf(never.volume), forceDetachAfter: 'never' });
  },
  240_000,
);

alone('--disable-force-detach-on-timeout overrides the class, and leaves the taint', async (w, run) => {
  await suite.controllers.stop();
  await run(['--disable-force-detach-on-timeout']);
  const it = await stranded(w, '0s');
  await it.stays(1);
  await w.fence(it.node);
  await it.isForced(/out-of-service/);
});
