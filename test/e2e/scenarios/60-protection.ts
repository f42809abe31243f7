import assert from 'node:assert/strict';
import { BUSYBOX, DRIVER, until } from '../cluster.ts';
import { RELEASE } from '../commands.ts';
import { leaderOf, upgrade } from '../release.ts';
import { PROTECTION_AND_EPHEMERAL } from '../render.ts';
import { createApp } from '../workloads.ts';

export const title =
  'the protection and ephemeral controllers and the recycler work with the rights that the chart gives them';

const SWITCHED_OFF = [
  ...['persistentvolume-attach-detach', 'persistentvolume-binder', 'persistentvolume-expander'],
  ...['persistentvolumeclaim-protection', 'persistentvolume-protection', 'volumeattributesclass-protection'],
  'ephemeral-volume',
];

const RECYCLER = {
  spec: {
    nodeName: 'node-a',
    volumes: [{ name: 'vol' }],
    containers: [
      {
        name: 'scrub',
        image: BUSYBOX,
        command: ['sh', '-c', 'rm -rf /scrub/*'],
        volumeMounts: [{ name: 'vol', mountPath: '/scrub' }],
      },
    ],
  },
};

/** Each of the pod's claim, volume and attributes class is deleted while in use, and goes only after its user. */
async function protectAndRelease(app) {
  const { api } = app;
  const attributes = await api.create({
    kind: 'VolumeAttributesClass',
    metadata: { name: 'gold' },
    driverName: DRIVER,
    parameters: { tier: 'gold' },
  });
  const shared = { volumeAttributesClassName: 'gold', storageClassName: app.id, accessModes: ['ReadWriteOnce'] };
  const volume = await app.volume('scratch', shared);
  const spec = { ...shared, volumeName: volume.metadata.name, resources: { requests: { storage: '1Gi' } } };
  // No node has this name, so the pod uses the claim without mounting it.
  const pod = await app.podWith('app', 'nowhere', { ephemeral: { volumeClaimTemplate: { spec } } });
  const claim = { kind: 'PersistentVolumeClaim', metadata: { namespace: app.id, name: 'app-data' } };
  await app.until(claim, 'is bound', ({ status }) => status.phase === 'Bound');

  for (const object of [attributes, volume]) await api.remove(object);
  for (const object of [attributes, volume]) assert.ok(await api.get(object));
  await api.remove(pod);
  await api.remove(claim);
  for (const object of [claim, volume, attributes]) await app.gone(object);
}

async function recycle(app) {
  const source = { hostPath: { path: '/var/lib/recycled', type: 'DirectoryOrCreate' } };
  const volume = await app.volume('recycled', { source, persistentVolumeReclaimPolicy: 'Recycle' });
  const claim = await app.claim('recycled', { volumeName: volume.metadata.name });
  await app.until(claim, 'is bound', ({ status }) => status.phase === 'Bound');
  await app.api.remove(claim);
  await app.until(volume, 'is recycled', ({ status }) => status.phase === 'Available');
  await until('the recycler is gone', async () => (await app.api.list('Pod', { namespace: 'default' })).length === 0);
}

export default async function (cluster) {
  await cluster.runControllerManager(`--controllers=*,${SWITCHED_OFF.map((name) => `-${name}-controller`).join()}`);
  await cluster.api.create({
    kind: 'ConfigMap',
    metadata: { namespace: RELEASE, name: 'recycler' },
    data: { 'pod.yaml': JSON.stringify(RECYCLER) },
  });
  await upgrade(cluster, {
    controllers: {
      ...Object.fromEntries(PROTECTION_AND_EPHEMERAL.map((name) => [name, { enabled: true, replicas: 1 }])),
      'pv-binder': {
        extraArgs: ['--pv-recycler-pod-template-filepath-hostpath=/recycler/pod.yaml'],
        extraVolumes: [{ name: 'recycler', configMap: { name: 'recycler' } }],
        extraVolumeMounts: [{ name: 'recycler', mountPath: '/recycler' }],
      },
    },
  });
  for (const name of PROTECTION_AND_EPHEMERAL) await leaderOf(cluster, name);
  // The binder of before would use the built-in recycler pod, whose image is not here.
  await until('only the new binder runs', async () => {
    const labelSelector = 'app.kubernetes.io/component=pv-binder';
    const pods = await cluster.api.list('Pod', { namespace: RELEASE, labelSelector });
    return pods.every(({ spec }) => spec.volumes.some(({ name }) => name === 'recycler'));
  });
  const app = await createApp(cluster, 'protection');
  await Promise.all([protectAndRelease(app), recycle(app)]);
}
