import { expect } from '@jest/globals';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';
import { diskOf } from '../support/world.ts';

const RECORD = 'volume-controllers/attachment';
const SAFE_TO_DETACH = 'volume-controllers/safe-to-detach';
const { scenario } = useCluster({ flags: [] });

const attachByHand = (w, volume, node, metadata) => w.requestAttach(volume, node, { metadata });
const unreported = (w, volume, node) =>
  eventually('the node no longer reports it', async () => !(await w.isReported(volume, node)));
const staysAttached = (w, volume, node) =>
  consistently('it stays attached', async () => (await w.isHeld(volume, node)) && w.isReported(volume, node));

async function waitsElsewhere(w, claim, volume) {
  const other = await w.node('b');
  await w.event(await w.pod('second', other, [claim]), 'FailedAttachVolume', /Multi-Attach/);
  expect(await w.attachment(volume, other)).toBeUndefined();
  return other;
}

scenario('puts right a volumesAttached that was overwritten, and keeps entries of other plugins', async (w) => {
  const { node, volume } = await w.workload();
  const names = [`kubernetes.io/csi/${w.driver}^bogus`, 'example.com/flex/other'];
  await w.api.patchStatus(node, { volumesAttached: names.map((name) => ({ name, devicePath: '/dev/x' })) });
  await w.until(
    node,
    'is repaired',
    ({ status }) => status.volumesAttached?.map(({ name }) => name).join() === [names[1], diskOf(volume)].join(),
  );
  expect((await w.api.get(node)).status.volumesAttached[0].devicePath).toBe('/dev/x');
});

scenario('reports a volume on a Node that is made again under its name', async (w) => {
  const { node, volume, attachment } = await w.workload();
  await w.api.remove(node);
  await w.node('a');
  await eventually('it is reported again', () => w.isReported(volume, node));
  expect((await w.attachment(volume, node)).metadata.uid).toBe(attachment.metadata.uid);
});

scenario('keeps an iSCSI disk from other nodes while a Node that is made again still has it mounted', async (w) => {
  const source = { iscsi: { targetPortal: '192.0.2.1', iqn: `iqn.2030-01.com.example:${w.id}`, lun: 0 } };
  const disk = `kubernetes.io/iscsi/192.0.2.1:${source.iscsi.iqn}:0`;
  const [node, { claim }] = await Promise.all([
    w.node('a', { status: { volumesInUse: [disk] } }),
    w.bound('data', { source }),
  ]);
  const other = await w.node('b');
  await w.event(await w.pod('app', other, [claim]), 'FailedAttachVolume', /Multi-Attach/);
  expect(await w.reported(other)).toEqual([]);
  await w.setInUse(node);
  await eventually('it moves', () => w.isReported(disk, other));
});

scenario('attaches again, to the same node, after the attachment is deleted by hand', async (w) => {
  const { node, volume, claim, pod, attachment } = await w.workload();
  await w.api.patchStatus(pod, { phase: 'Running' });
  const other = await waitsElsewhere(w, claim, volume);
  await w.api.remove(attachment);
  await unreported(w, volume, node);
  await w.completeDetach(volume, node);
  expect((await w.completeAttach(volume, node)).metadata.uid).not.toBe(attachment.metadata.uid);
  expect(await w.attachment(volume, other)).toBeUndefined();
});

scenario('stops reporting an attachment that flips to not attached, until it flips back', async (w) => {
  const { node, volume, attachment } = await w.workload();
  await w.api.patchStatus(attachment, { attached: false });
  await unreported(w, volume, node);
  expect((await w.completeAttach(volume, node)).metadata.uid).toBe(attachment.metadata.uid);
});

scenario('removes a left-over attachment, but not while the node has it in use', async (w) => {
  const [node, idle, mounted] = await Promise.all([w.node('a'), w.available('idle'), w.available('mounted')]);
  await w.setInUse(node, mounted);
  const held = await attachByHand(w, mounted, node);
  await w.gone(await attachByHand(w, idle, node));
  await w.until(held, 'is recorded', ({ metadata }) => metadata.annotations?.[RECORD]);
  await w.setInUse(node);
  await w.gone(held);
});

scenario("leaves someone else's attachment in place, and counts it", async (w) => {
  const [node, { volume, claim }] = await Promise.all([w.node('a'), w.bound('data')]);
  const foreign = await attachByHand(w, volume, node, { name: `${w.id}-backup` });
  // Attachments arrive in order, so once this one is dealt with the controller has seen the other.
  await w.gone(await attachByHand(w, await w.available('marker'), node));
  const other = await waitsElsewhere(w, claim, volume);
  // Its disk is noted on it, so that it still counts once its volume is gone.
  const noted = await w.until(foreign, 'is noted', ({ metadata }) => metadata.annotations);
  expect(noted.metadata.annotations).toEqual({ 'volume-controllers/disk': diskOf(volume) });
  expect([noted.metadata.deletionTimestamp, noted.spec, noted.status]).toEqual([
    undefined,
    foreign.spec,
    foreign.status,
  ]);
  await w.api.remove(foreign);
  await w.attachRequested(volume, other);
});

scenario('reports an attachment that it cannot identify, and removes it on the word of an operator', async (w) => {
  const volume = { metadata: { name: `${w.id}-gone` }, spec: { csi: { driver: w.driver, volumeHandle: 'gone' } } };
  const attachment = await attachByHand(w, volume, await w.node('a'));
  await w.event(attachment, 'UnidentifiedAttachment', new RegExp(SAFE_TO_DETACH));
  await w.api.patch(attachment, { metadata: { annotations: { [SAFE_TO_DETACH]: 'true' } } });
  await w.gone(attachment);
});

scenario('follows a CSIDriver that arrives late, and one that changes', async (w) => {
  const [node, { volume, claim }] = await Promise.all([w.node('a'), w.bound('data')]);
  await w.pod('app', node, [claim]);
  const attachment = await w.attachRequested(volume, node);
  const driver = await w.csiDriver({ attachRequired: false });
  await w.gone(attachment);
  await w.api.remove(driver);
  await w.csiDriver({ attachRequired: true });
  await w.completeAttach(volume, node);
});

for (const removed of [['volume'], ['claim'], ['volume', 'claim']]) {
  scenario(
    `holds a disk for its pod after the ${removed.join(' and ')} is force-removed, and then detaches it`,
    async (w) => {
      const workload = await w.workload();
      const { node, volume, pod } = workload;
      for (const which of removed) await w.api.remove(workload[which]);
      if (removed.length === 1)
        await (removed[0] === 'claim' ? w.reaches(volume, 'Released') : w.reaches(workload.claim, 'Lost'));
      await staysAttached(w, volume, node);
      await w.api.remove(pod);
      await w.detachRequested(volume, node);
      expect(await w.reported(node)).toEqual([]);
    },
  );
}

scenario('gives a volume that is made again to its Lost claim, and not to one that waits', async (w) => {
  const { volume, claim } = await w.bound('data');
  await w.api.remove(volume);
  await w.reaches(claim, 'Lost');
  const rivals = [await w.claim('any'), await w.claim('by-name', { volumeName: volume.metadata.name })];
  await w.volume('data');
  await w.reaches(claim, 'Bound');
  expect(await Promise.all(rivals.map(w.phase))).toEqual(['Pending', 'Pending']);
});

scenario('treats two PersistentVolumes with one handle as one disk', async (w) => {
  const { node, volume, pod } = await w.workload();
  const twin = await w.bound('twin', { source: { csi: volume.spec.csi } });
  const neighbour = await w.pod('neighbour', node, [twin.claim]);
  const other = await waitsElsewhere(w, twin.claim, volume);
  await w.api.remove(pod);
  await staysAttached(w, volume, node);
  await w.api.remove(neighbour);
  await w.completeDetach(volume, node);
  expect((await w.completeAttach(volume, other)).spec.source.persistentVolumeName).toBe(twin.volume.metadata.name);
});

scenario('gives a pod that returns during a failing detach a new attachment, and nothing before', async (w) => {
  const { node, volume, claim, pod, attachment } = await w.workload();
  await w.api.remove(pod);
  await w.detachRequested(volume, node);
  await w.api.patchStatus(attachment, { detachError: { message: 'backend timeout' } });
  await w.event(await w.pod('back', node, [claim]), 'FailedAttachVolume', /backend timeout/);
  expect(await w.reported(node)).toEqual([]);
  await w.completeDetach(volume, node);
  expect((await w.completeAttach(volume, node)).metadata.uid).not.toBe(attachment.metadata.uid);
});

scenario('rebuilds a record that was damaged', async (w) => {
  const { attachment } = await w.workload();
  await w.api.patch(attachment, { metadata: { annotations: { [RECORD]: '{"volume":' } } });
  await w.until(
    attachment,
    'is recorded',
    ({ metadata }) => metadata.annotations[RECORD] === attachment.metadata.annotations[RECORD],
  );
});
