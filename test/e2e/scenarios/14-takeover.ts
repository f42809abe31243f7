import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import manifest from '../../../package.json' with { type: 'json' };
import { LOGS, NODES, until } from '../cluster.ts';
import { CHART, RELEASE } from '../commands.ts';
import { binderOf, upgrade } from '../release.ts';
import { callsFor, createApp } from '../workloads.ts';

export const title =
  'a takeover is upgraded from the last release; an outage, a rollback and an uninstall hand back while pods move';

const [OURS, THEIRS] = ['volume-controllers', 'kube-controller-manager'];
const MOVERS = 3;

/** A pod that goes from node to node without pause, and finds on each what it wrote on the last. */
async function keepMoving(app, name, state) {
  const { pod: first, volume } = await app.workload(name, NODES[0]);
  let pod = first;
  for (let [hop, line] = [0, '']; ; hop++) {
    await app.runsOn(pod, NODES[hop % 2]);
    const next = randomUUID();
    assert.equal(
      await app.sh(pod, `touch /data/line; cat /data/line; echo ${next} >/data/line; sync /data/line`),
      line,
    );
    line = next;
    const { metadata } = (await app.api.list('VolumeAttachment')).find(
      ({ spec }) => spec.source.persistentVolumeName === volume.metadata.name && spec.nodeName === NODES[hop % 2],
    );
    state.attachers.set(name, metadata.managedFields.find(({ fieldsV1 }) => fieldsV1['f:spec']).manager);
    await app.api.remove(pod, 1);
    if (state.isOver) return app.gone(pod);
    pod = await app.podWith(`${name}-${hop}`, NODES[(hop + 1) % 2], { persistentVolumeClaim: { claimName: name } });
  }
}

/** The changelog's steps, under a pod that holds data. */
async function upgradeToThisRelease(cluster, app, pod, install) {
  const line = randomUUID();
  await app.runsOn(pod, NODES[1]);
  await app.sh(pod, `echo ${line} >/data/line; sync /data/line`);
  const restarts = cluster.controllerManagerRestarts();
  const command = install.replace('helm install', 'helm upgrade');
  await assert.rejects(cluster.shell(`${command} --reuse-values`), /--reset-then-reuse-values/);
  await cluster.revoking(async () => {
    await cluster.shell(`${command} --reset-then-reuse-values`);
    await until('only pods of this release are left', async () =>
      (await cluster.api.list('Pod', { namespace: RELEASE })).every(({ spec }) =>
        spec.containers[0].image.endsWith(`:${manifest.version}`),
      ),
    );
  });
  assert.equal(await binderOf(app, 'upgraded'), OURS);
  assert.equal(await app.sh(pod, 'cat /data/line'), line);
  assert.equal(cluster.controllerManagerRestarts(), restarts);
}

export default async function (cluster) {
  const { api } = cluster;
  const app = await createApp(cluster, 'takeover');
  const steady = await app.workload('steady', 'node-b');
  const state = { attachers: new Map(), isOver: false };
  const moving = Promise.all(Array.from({ length: MOVERS }, (_, index) => keepMoving(app, `mover-${index}`, state)));
  const allAttachedBy = (manager) =>
    Promise.race([
      moving,
      until(
        `${manager} has moved every volume`,
        () => [...state.attachers.values()].filter((each) => each === manager).length === MOVERS,
      ),
    ]);
  async function handsBack(how, leave) {
    const [began, restarts] = [performance.now(), cluster.controllerManagerRestarts()];
    await cluster.revoking(leave);
    await allAttachedBy(THEIRS);
    assert.equal(cluster.controllerManagerRestarts(), restarts + 1);
    console.log(`    after ${how}, every pod had moved again in ${Math.round((performance.now() - began) / 1000)} s`);
  }
  const scale = (replicas) =>
    cluster.shell(`kubectl scale deployments --all --replicas=${replicas} --namespace ${RELEASE}`);
  await allAttachedBy(THEIRS);

  // The release script prints the command that installs what it pushed: for the last release, and then for this one.
  const [install, installNext] = readFileSync(join(LOGS, 'images.log'), 'utf8').match(/^helm install .*/gm);
  assert.match(await cluster.shell(`${install} --set takeover.enabled=true`), /This is a takeover/);
  assert.equal(await binderOf(app, 'taken'), OURS);
  await allAttachedBy(OURS);
  if (installNext) {
    await upgradeToThisRelease(cluster, app, steady.pod, installNext);
    state.attachers.clear();
    await allAttachedBy(OURS);
  } else console.log('    NOT TESTED: the upgrade from the last release, whose commit this clone lacks');

  await assert.rejects(
    cluster.shell(`helm install second ${CHART} --namespace second --create-namespace --set takeover.enabled=true`),
    /(Validating|Mutating)AdmissionPolicy "volume-controllers-[\w-]+" .*exists and cannot be imported/,
  );

  await handsBack('an upgrade to a dry run', () => upgrade(cluster, { dryRun: { enabled: true } }));
  await cluster.revoking(() => cluster.shell(`helm rollback ${RELEASE} --namespace ${RELEASE} --wait`));
  await allAttachedBy(OURS);

  await handsBack('an outage', () => scale(0));
  await scale(2);
  await allAttachedBy(OURS);

  await handsBack('an uninstall', () => cluster.shell(`helm uninstall ${RELEASE} --namespace ${RELEASE}`));
  assert.equal(await binderOf(app, 'uninstalled'), THEIRS);
  state.isOver = true;
  await moving;
  await until('no attachment has leaked', async () =>
    (await api.list('VolumeAttachment')).every(
      ({ spec }) => !spec.source.persistentVolumeName.includes('takeover-mover'),
    ),
  );
  assert.deepEqual(callsFor(cluster, 'ControllerUnpublishVolume', steady.volume), []);
}
