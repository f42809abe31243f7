import { expect } from '@jest/globals';
import { answerAttach, failDetach } from '../support/attacher.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';

// A volume moves on when nothing can be writing through its old attachment. No case here may need the timeout.
const { scenario } = useCluster({ flags: ['--force-detach-timeout=1h', '--unhealthy-node-threshold=off'] });
const POLICY = 'volume-controllers/force-detach-after';
const ISCSI = (w) => ({
  source: { iscsi: { targetPortal: 'san:3260', iqn: `iqn.2001-04.com.example:${w.id}`, lun: 1 } },
});

const setCondition = (w, node, status) =>
  w.api.patchStatus(node, { conditions: [{ type: 'Ready', status, lastTransitionTime: new Date().toISOString() }] });

/** A pod on a second node gets the volume, but only once the old attachment's detach has had its 30 s. */
async function movesBeside(w, { volume, claim, attachment }) {
  const other = await w.node('b');
  await w.pod('second', other, [claim]);
  const second = await eventually('a second attachment', () => w.attachment(volume, other), 90);
  const { deletionTimestamp } = (await w.api.get(attachment)).metadata;
  expect(Date.parse(second.metadata.creationTimestamp) - Date.parse(deletionTimestamp)).toBeGreaterThanOrEqual(30_000);
}

async function mounted(w) {
  const it = await w.workload();
  await w.setInUse(it.node, it.volume);
  return it;
}

async function neverAttached(w) {
  const [node, { volume, claim }] = await Promise.all([w.node('a'), w.bound('data')]);
  const pod = await w.pod('app', node, [claim]);
  const attachment = await w.attachRequested(volume, node);
  await w.setInUse(node, volume);
  await answerAttach(w.api, attachment, { attached: false, attachError: { message: 'no slot' } });
  return { node, volume, claim, pod, attachment };
}

scenario('after a clean unmount, though the Node is deleted and the detach fails', async (w) => {
  const it = await w.workload();
  await w.api.remove(it.pod);
  await w.detachRequested(it.volume, it.node);
  await w.api.remove(it.node);
  await failDetach(w.api, it.attachment, 'instance not found');
  await movesBeside(w, it);
});

scenario('when the machine is replaced under its name, and the old detach fails', async (w) => {
  const it = await mounted(w);
  await w.api.remove(it.node);
  await w.api.remove(it.pod);
  await w.node('a');
  await w.detachRequested(it.volume, it.node);
  await failDetach(w.api, it.attachment, 'instance not found');
  await movesBeside(w, it);
});

scenario('when the node is fenced and the detach never answers', async (w) => {
  const it = await mounted(w);
  await w.setReady(it.node, false);
  await w.fence(it.node);
  await w.api.remove(it.pod);
  await movesBeside(w, it);
});

scenario('when it was never attached, and its Node is deleted', async (w) => {
  const it = await neverAttached(w);
  await w.api.remove(it.node);
  await w.api.remove(it.pod);
  await movesBeside(w, it);
});

scenario('but not from a NotReady node that may be writing', async (w) => {
  const it = await mounted(w);
  await w.setReady(it.node, false);
  await w.api.remove(it.pod);
  await w.api.remove(it.attachment);
  await failDetach(w.api, it.attachment, 'timeout');
  const other = await w.node('b');
  await w.pod('second', other, [it.claim]);
  await consistently('no second attachment', async () => !(await w.attachment(it.volume, other)), 33);
});

scenario('past a dead node that only ever waited for an iSCSI disk', async (w) => {
  const [first, waiter, next, { claim }] = await Promise.all([
    ...[...'abc'].map((name) => w.node(name)),
    w.bound('data', ISCSI(w)),
  ]);
  const holder = await w.pod('holder', first, [claim]);
  const disk = await eventually('the first node has it', async () => (await w.reported(first))[0]);
  const waiting = await w.pod('waiter', waiter, [claim]);
  await w.setInUse(waiter, disk);
  await w.setReady(waiter, false);
  await w.api.remove(waiting);
  await w.api.remove(holder);
  await w.pod('next', next, [claim]);
  await eventually('the next node has it', () => w.isReported(disk, next));
});

scenario('by the timeout, while its node flips between False and Unknown', async (w) => {
  await w.storageClass({ metadata: { annotations: { [POLICY]: '4s' } } });
  const { node, volume, pod } = await mounted(w);
  await setCondition(w, node, 'False');
  await w.api.remove(pod);
  let flips = 0;
  await eventually('it is detached', async () => {
    await setCondition(w, node, ++flips % 2 ? 'Unknown' : 'False');
    return !(await w.isHeld(volume, node));
  });
});
