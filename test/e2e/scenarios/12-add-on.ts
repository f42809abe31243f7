import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { BUSYBOX, STATE, until } from '../cluster.ts';
import { COMMANDS, RELEASE } from '../commands.ts';
import growFillingVolume from '../filling-volume.ts';
import { binderOf, leaderOf, upgrade } from '../release.ts';
import { createApp } from '../workloads.ts';

export const title =
  "beside the built-in controllers, helm upgrade grows a StatefulSet's claims, and autogrow a full volume";

const ORDINALS = [0, 1];

/** A user's chart, with one value. */
function writeChart({ id }) {
  const labels = { app: 'db' };
  const container = { name: 'app', image: BUSYBOX, volumeMounts: [{ name: 'data', mountPath: '/data' }] };
  const resources = { requests: { storage: '{{ .Values.size }}' } };
  const set = {
    apiVersion: 'apps/v1',
    kind: 'StatefulSet',
    metadata: { name: 'db' },
    spec: {
      replicas: ORDINALS.length,
      podManagementPolicy: 'Parallel',
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { terminationGracePeriodSeconds: 1, containers: [container] } },
      volumeClaimTemplates: [
        { metadata: { name: 'data' }, spec: { storageClassName: id, accessModes: ['ReadWriteOnce'], resources } },
      ],
    },
  };
  const chart = join(STATE, 'db');
  mkdirSync(join(chart, 'templates'), { recursive: true });
  writeFileSync(join(chart, 'Chart.yaml'), JSON.stringify({ apiVersion: 'v2', name: 'db', version: '1.0.0' }));
  writeFileSync(join(chart, 'templates/db.yaml'), JSON.stringify(set, null, 1));
  return chart;
}

const allDetached = ({ api, id }) =>
  until(`no volume of ${id} is attached`, async () =>
    (await api.list('VolumeAttachment')).every(({ spec }) => !spec.source.persistentVolumeName.startsWith(`${id}-`)),
  );

async function growStatefulSet(cluster, app) {
  const { api, prometheus } = cluster;
  const ref = (kind, name) => ({ kind, metadata: { namespace: app.id, name } });
  const chart = writeChart(app);
  const deploy = (size) =>
    cluster.shell(`helm upgrade --install db ${chart} --namespace ${app.id} --set size=${size} --wait`);
  for (const ordinal of ORDINALS) {
    const volumeName = (await app.disk(`data-${ordinal}`)).metadata.name;
    const claim = await app.claim(`data-db-${ordinal}`, { size: '64Mi', volumeName });
    await app.until(claim, 'is bound', ({ status }) => status.phase === 'Bound');
  }
  await deploy('64Mi');
  const line = randomUUID();
  const pods = await Promise.all(ORDINALS.map((ordinal) => api.get(ref('Pod', `db-${ordinal}`))));
  for (const pod of pods) await app.sh(pod, `echo ${line} >/data/line; sync /data/line /data`);

  const limit = (size) =>
    api.patch(
      { kind: 'StorageClass', metadata: { name: app.id } },
      { metadata: { annotations: { 'volume-controllers/grow-limit': size } } },
    );
  await limit('64Mi');
  await deploy('256Mi');
  await prometheus.sees('volume_controllers_waiting{controller="statefulset-claims",reason="SetGrowthCapped"} == 2');
  await limit(null);

  const hasGrown = ({ status }) => status.capacity.storage === '256Mi';
  const wasRefused = ({ status }) => status.conditions?.some(({ type }) => type === 'NodeResizeError');
  const claims = ORDINALS.map((ordinal) => ref('PersistentVolumeClaim', `data-db-${ordinal}`));
  const seen = await Promise.all(
    claims.map((claim) => app.until(claim, 'is seen by the kubelet', (now) => hasGrown(now) || wasRefused(now))),
  );
  for (const pod of pods) assert.equal((await api.get(pod)).metadata.uid, pod.metadata.uid);
  if (!seen.every(hasGrown)) {
    console.log('    the kernel refuses online growth, so the pods are stopped and started');
    await cluster.shell(`kubectl scale statefulset db --namespace ${app.id} --replicas=0`);
    await allDetached(app);
    await cluster.shell(`kubectl scale statefulset db --namespace ${app.id} --replicas=${ORDINALS.length}`);
  }
  for (const claim of claims) await app.until(claim, 'has grown', hasGrown);
  for (const pod of pods) {
    assert.equal(await until('the pod runs', () => app.sh(pod, 'cat /data/line')), line);
    assert.ok(Number(await app.sh(pod, "df -Pm /data | awk 'NR == 2 { print $2 }'")) > 200);
  }
  await prometheus.sees('volume_controllers_statefulset_claims_grown_total == 2');
  await cluster.shell(`helm uninstall db --namespace ${app.id}`);
  await allDetached(app);
}

export default async function (cluster) {
  const { api } = cluster;
  await cluster.shell(`${COMMANDS.install} --set mode=add-on`);
  assert.deepEqual(await api.list('ValidatingAdmissionPolicy'), []);
  const app = await createApp(cluster, 'add-on');
  await growStatefulSet(cluster, app);
  await growFillingVolume(cluster);

  await upgrade(cluster, { mode: 'both', takeover: { enabled: true } });
  assert.equal(await binderOf(app, 'replaced'), 'volume-controllers');
  await cluster.revoking(() => upgrade(cluster, { mode: 'add-on' }));
  assert.equal(await binderOf(app, 'returned'), 'kube-controller-manager');
  await leaderOf(cluster, 'statefulset-claims');
  await cluster.revoking(() => cluster.shell(`helm uninstall ${RELEASE} --namespace ${RELEASE}`));
}
