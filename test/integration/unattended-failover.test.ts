import { expect } from '@jest/globals';
import { failDetach } from '../support/attacher.ts';
import { cli } from '../support/cluster.ts';
import { reportReady } from '../support/kubelet.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';
import { createWorld } from '../support/world.ts';

const FLAGS = ['--enable-failover', '--unhealthy-node-threshold=off'];
const suite = useCluster();
const { alone } = suite;
const RUNNING = { name: 'app', image: 'app', imageID: '', ready: true, restartCount: 0, state: { running: {} } };
const OWNER = { apiVersion: 'apps/v1', kind: 'StatefulSet', name: 'db', uid: 'db', controller: true };

/** A StatefulSet's running pod with a mounted volume. It has no grace period, so a plain delete would remove it at once. */
async function database(w, annotations = { 'volume-controllers/failover-after': '2s' }) {
  await w.storageClass({ metadata: { annotations } });
  const [node, { volume, claim }] = await Promise.all([w.node('a'), w.bound('data')]);
  const pod = await w.pod('db-0', node, [claim], {
    metadata: { ownerReferences: [OWNER] },
    terminationGracePeriodSeconds: 0,
  });
  const attachment = await w.completeAttach(volume, node);
  await w.setInUse(node, volume);
  await w.api.patchStatus(pod, { phase: 'Running', containerStatuses: [RUNNING] });
  const isUntouched = async () => {
    const { metadata, status } = await w.api.get(pod);
    return !metadata.deletionTimestamp && !status.conditions?.length && w.isHeld(volume, node);
  };
  return { node, volume, claim, pod, attachment, isUntouched };
}

alone('removes the pod only after its volume is cut off, through a failing detach and a restart', async (w, run) => {
  const first = await run(FLAGS);
  const { node, volume, pod, attachment } = await database(w);
  // A Job's finalizer keeps the pod until it has the phase Failed.
  await w.api.patch(pod, { metadata: { finalizers: ['batch.kubernetes.io/job-tracking'] } });
  const diedAt = Date.now();
  await w.setReady(node, false);
  await w.detachRequested(volume, node);
  expect(Date.now() - diedAt).toBeGreaterThanOrEqual(2000);
  const { metadata, status } = await w.api.get(pod);
  expect(metadata.deletionTimestamp).toBeDefined();
  expect(status.conditions.map(({ type }) => type)).toEqual(['DisruptionTarget', 'volume-controllers/FailingOver']);
  await Promise.all([
    w.event(pod, 'FailoverStarted'),
    w.event(pod, 'FailoverEvicted'),
    w.event(volume, 'ForceDetach', /failover-after/),
  ]);

  await first.stop();
  const second = await run(FLAGS);
  await failDetach(w.api, attachment, 'instance busy');
  await w.event(pod, 'FailoverBlocked', /instance busy/);
  await consistently('the pod stays', () => w.api.get(pod), 2);
  await w.completeDetach(volume, node);
  await w.until(
    pod,
    'has failed and is removed',
    (now) => now.status.phase === 'Failed' && now.metadata.deletionGracePeriodSeconds === 0,
  );
  await w.api.patch(pod, { metadata: { finalizers: null } });
  await w.gone(pod);
  await w.event(pod, 'FailoverCompleted');
  expect(await w.attachment(volume, node)).toBeUndefined();
  expect(await second.metric('volume_controllers_failovers_total')).toBe(1);
  expect(await second.metric('volume_controllers_failover_duration_seconds_sum')).toBeGreaterThan(2);
});

alone(
  "believes no Node's time, and waits until a kubelet that reports NotReady has let its Lease run out",
  async (w, run) => {
    const first = await run(FLAGS);
    const [slow, alive] = [await database(w), await database(await createWorld(suite.cluster))];
    const renewal = () => ({
      spec: { leaseDurationSeconds: 3, renewTime: new Date().toISOString().replace('Z', '000Z') },
    });
    const metadata = { namespace: 'kube-node-lease', name: alive.node.metadata.name };
    const lease = await w.api.create({ kind: 'Lease', metadata, ...renewal() });
    await first.stop();
    await reportReady(w.api, slow.node, false, { lastTransitionTime: '2020-01-01T00:00:00Z' });
    await w.api.patchStatus(alive.node, { conditions: [{ type: 'Ready', status: 'False' }] });
    const startedAt = Date.now();
    await run(FLAGS);
    const evicted = w.event(slow.pod, 'FailoverStarted').then(() => Date.now());
    await consistently(
      'the pod under a live kubelet stays',
      () => w.api.patch(lease, renewal()).then(alive.isUntouched),
      6,
    );
    expect((await evicted) - startedAt).toBeGreaterThanOrEqual(2000);
    await w.event(alive.pod, 'FailoverEvicted');
    await Promise.all([slow, alive].map(({ node }) => w.setReady(node, true)));
  },
);

alone('leaves alone a node that returns in time, and clears a mark that outlived its outage', async (w, run) => {
  const controllers = await run(FLAGS);
  const { node, pod, isUntouched } = await database(w, { 'volume-controllers/failover-after': '1h' });
  await w.setReady(node, false);
  await eventually('it waits', async () => (await controllers.metrics()).includes('reason="FailoverPending"'));
  const { stdout } = await cli([
    'explain',
    'pod/db-0',
    '-n',
    w.id,
    '-o',
    'json',
    `--kubeconfig=${suite.cluster.kubeconfig}`,
    ...FLAGS,
  ]);
  const [{ reason, deadline }] = JSON.parse(stdout).findings;
  expect([reason, Math.round((Date.parse(deadline) - Date.now()) / 600_000)]).toEqual(['FailoverPending', 6]);
  await w.setReady(node, true);
  await w.api.patchStatus(pod, { conditions: [{ type: 'volume-controllers/FailingOver', status: 'True' }] });
  await w.event(pod, 'FailoverCancelled');
  expect(await isUntouched()).toBe(true);
});

alone('does nothing without the flag, and a dry run only says what it would do', async (w, run) => {
  await run();
  const { node, isUntouched } = await database(w);
  const dryRun = await run([...FLAGS, '--dry-run']);
  await w.setReady(node, false);
  await eventually('the dry run reports', () => dryRun.output().includes('start-failover'));
  await consistently('nothing changes', isUntouched, 1);
  await w.setReady(node, true);
});

alone('starts no failover and forces no detach while most nodes are down', async (w, run) => {
  const controllers = await run(['--enable-failover', '--force-detach-timeout=1s']);
  const { node, volume, isUntouched } = await database(w);
  const others = await Promise.all([...'bcdefg'].map((name) => w.node(name)));
  const stranded = await w.bound('stranded');
  const pod = await w.pod('bare', node, [stranded.claim]);
  await w.completeAttach(stranded.volume, node);
  await w.setInUse(node, volume, stranded.volume);
  await Promise.all(others.map((each) => w.setReady(each, false)));
  await w.setReady(node, false);
  await w.api.remove(pod);
  await consistently('both stay', async () => (await isUntouched()) && w.isHeld(stranded.volume, node), 3);
  expect(await controllers.metric('volume_controllers_brake_engaged')).toBe(1);
  expect(await controllers.metrics()).toContain('reason="TooManyNodesDown"');
  await Promise.all(others.map((each) => w.setReady(each, true)));
  await Promise.all([w.detachRequested(volume, node), w.detachRequested(stranded.volume, node)]);
  expect(await controllers.metric('volume_controllers_brake_engaged')).toBe(0);
});
