import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { LOGS } from '../cluster.ts';
import { CHART, RELEASE } from '../commands.ts';
import { binderOf, upgrade } from '../release.ts';
import { callsFor, createApp } from '../workloads.ts';

export const title = 'a takeover from the registry, a refused second release, a rollback, and the way back';

const [OURS, THEIRS] = ['volume-controllers', 'kube-controller-manager'];
/** keep-deleted's policy outlives the release on purpose. */
const NOT_KEPT = { labelSelector: '!volume-controllers/outlives-release' };

export default async function (cluster) {
  const { api } = cluster;
  const app = await createApp(cluster, 'takeover');
  const steady = await app.workload('steady', 'node-b');
  const pod = await app.statefulSet('node-a');
  const line = randomUUID();
  await app.write(pod, line);

  async function moveTo(node, attacher) {
    await app.onlyOn(node, async () => {
      await api.remove(pod, 1);
      await app.runsOn(pod, node);
    });
    assert.deepEqual(await app.read(pod), [line, line]);
    const { metadata } = (await api.list('VolumeAttachment')).find(
      ({ spec }) => spec.source.persistentVolumeName === 'takeover-data',
    );
    assert.equal(metadata.managedFields.find(({ fieldsV1 }) => fieldsV1['f:spec']).manager, attacher);
  }

  // The release script's last line is the command that installs what it pushed.
  const install = readFileSync(join(LOGS, 'images.log'), 'utf8').trim().split('\n').at(-1);
  assert.match(await cluster.shell(`${install} --set takeover.enabled=true`), /This is a takeover/);
  assert.equal(await binderOf(app, 'taken'), OURS);
  await moveTo('node-b', OURS);

  await assert.rejects(
    cluster.shell(`helm install second ${CHART} --namespace second --create-namespace --set takeover.enabled=true`),
    /(Validating|Mutating)AdmissionPolicy "volume-controllers-[\w-]+" .*exists and cannot be imported/,
  );

  await cluster.revoking(() => upgrade(cluster, { dryRun: { enabled: true } }));
  assert.equal(await binderOf(app, 'returned'), THEIRS);
  await cluster.revoking(() => cluster.shell(`helm rollback ${RELEASE} 1 --namespace ${RELEASE} --wait`));
  assert.equal(await binderOf(app, 'rolled-back'), OURS);

  await cluster.revoking(() => upgrade(cluster, { takeover: { handBack: true } }));
  assert.equal(await binderOf(app, 'handed-back'), THEIRS);
  const waiting = await app.workload('waiting', 'node-a');
  await app.event(waiting.pod, 'FailedAttachVolume', /is handing back/);
  await cluster.shell(`helm uninstall ${RELEASE} --namespace ${RELEASE}`);
  assert.deepEqual(await api.list('ValidatingAdmissionPolicy', NOT_KEPT), []);
  await assert.rejects(
    cluster.shell(`${install} --set takeover.enabled=true,takeover.handBack=true`),
    /a new release with it would only stop volumes from attaching/,
  );
  await app.runsOn(waiting.pod, 'node-a');
  await api.remove(waiting.pod, 1);
  await moveTo('node-a', THEIRS);

  // While no pod moves, an uninstall alone hands back.
  await cluster.shell(`${install} --set takeover.enabled=true`);
  assert.equal(await binderOf(app, 'taken-again'), OURS);
  await cluster.revoking(() => cluster.shell(`helm uninstall ${RELEASE} --namespace ${RELEASE}`));
  assert.deepEqual(await api.list('ValidatingAdmissionPolicy', NOT_KEPT), []);
  assert.equal(await binderOf(app, 'uninstalled'), THEIRS);
  assert.deepEqual(callsFor(cluster, 'ControllerUnpublishVolume', steady.volume), []);
  await api.remove({ apiVersion: 'apps/v1', kind: 'StatefulSet', metadata: { namespace: app.id, name: 'db' } });
}
