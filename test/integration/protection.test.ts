import { expect } from '@jest/globals';
import { useCluster } from '../support/suite.ts';
import { eventually } from '../support/wait.ts';

const suite = useCluster({
  flags: [
    '--controllers=*,pvc-protection,pv-protection,vac-protection,ephemeral-volume',
    ...['-v=2', '--pvclaimbinder-sync-period=1s', '--use-service-account-credentials', '--feature-gates=A=true'],
  ],
});
const { scenario } = suite;

const guarded = (w, object, name) =>
  w.until(object, 'has its finalizer', ({ metadata }) => metadata.finalizers?.includes(`kubernetes.io/${name}`));
const waits = (key, why) =>
  eventually(`${key} waits for ${why}`, () =>
    suite.controllers.logs().some((line) => line.key === key && line.reason === 'StillInUse' && line.why.includes(why)),
  );
const scratch = (w, metadata) => {
  const spec = { storageClassName: w.id, accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
  return { ephemeral: { volumeClaimTemplate: { metadata, spec } } };
};
const claimRef = (w, name) => ({ kind: 'PersistentVolumeClaim', metadata: { namespace: w.id, name } });

scenario("logs each of kube-controller-manager's flags that has no effect", () => {
  const lines = suite.controllers.logs().filter(({ flag }) => flag);
  expect(lines.map(({ flag }) => flag).sort()).toEqual([
    '--feature-gates',
    '--pvclaimbinder-sync-period',
    '--use-service-account-credentials',
    '--v',
  ]);
});

scenario('a claim outlives every scheduled pod that uses it, even a finished one', async (w) => {
  const claim = await guarded(w, await w.claim('data'), 'pvc-protection');
  const pod = await w.pod('app', await w.node('a'), [claim]);
  await w.pod('unscheduled', undefined, [claim]);
  await w.api.patchStatus(pod, { phase: 'Succeeded' });
  await w.api.remove(claim);
  await waits(`${w.id}/data`, 'pod app');
  expect(await w.api.get(claim)).toBeDefined();
  await w.api.remove(pod);
  await w.gone(claim);
});

scenario("another owner's finalizer stays", async (w) => {
  const claim = await w.claim('data', { metadata: { finalizers: ['example.com/backup'] } });
  await w.api.remove(await guarded(w, claim, 'pvc-protection'));
  const { metadata } = await w.until(claim, 'is let go', (now) => now.metadata.finalizers.length === 1);
  expect(metadata.finalizers).toEqual(['example.com/backup']);
});

scenario('a volume outlives its claim', async (w) => {
  const { volume, claim } = await w.bound('data');
  await w.api.remove(await guarded(w, volume, 'pv-protection'));
  await waits(volume.metadata.name, `claim ${w.id}/data`);
  expect(await w.phase(volume)).toBe('Bound');
  await w.api.remove(claim);
  await w.gone(volume);
});

scenario('an attributes class outlives its users, and a server without that API is done without', async (w) => {
  const object = { kind: 'VolumeAttributesClass', metadata: { name: w.id } };
  const creation = w.api.create({ ...object, driverName: w.driver, parameters: { iops: '1' } });
  if (suite.cluster.minor < 34) {
    await expect(creation).rejects.toMatchObject({ status: 404 });
    return expect(await suite.controllers.isReady()).toBe(true);
  }
  await guarded(w, await creation, 'vac-protection');
  const { volume, claim } = await w.bound('data', { volumeAttributesClassName: w.id });
  await w.api.remove(object);
  await waits(w.id, `volume ${volume.metadata.name}, claim ${w.id}/data`);
  await w.api.remove(claim);
  await w.gone(claim);
  expect(await w.api.get(object)).toBeDefined();
  await w.api.remove(volume);
  return w.gone(object);
});

scenario('an ephemeral volume gets a claim from its template, and another if that one goes', async (w) => {
  const metadata = { labels: { a: 'b' }, annotations: { c: 'd' } };
  const pod = await w.pod('app', undefined, [scratch(w, metadata)]);
  const first = await guarded(w, claimRef(w, 'app-v0'), 'pvc-protection');
  const owner = { kind: 'Pod', uid: pod.metadata.uid, controller: true, blockOwnerDeletion: true };
  expect(first).toMatchObject({
    metadata: { ...metadata, ownerReferences: [owner] },
    spec: { storageClassName: w.id },
  });
  await w.api.remove(first);
  await w.until(first, 'is made again', (now) => now.metadata.uid !== first.metadata.uid);
});

scenario("an ephemeral volume never adopts somebody else's claim", async (w) => {
  const foreign = await w.claim('app-v0');
  const pod = await w.pod('app', await w.node('a'), [scratch(w)]);
  await w.event(pod, 'FailedBinding', /^ephemeral volume v0: .*pod is not owner/);
  expect((await w.api.get(foreign)).metadata.ownerReferences).toBeUndefined();
  await w.api.remove(foreign);
  await w.until(
    foreign,
    'belongs to the pod',
    ({ metadata }) => metadata.ownerReferences?.[0].uid === pod.metadata.uid,
  );
});

scenario('a claim that the API server refuses is reported on the pod', async (w) => {
  const quota = { apiVersion: 'v1', kind: 'LimitRange', metadata: { name: 'small', namespace: w.id } };
  await w.api.create({ ...quota, spec: { limits: [{ type: 'PersistentVolumeClaim', max: { storage: '1Mi' } }] } });
  await w.event(await w.pod('app', undefined, [scratch(w)]), 'FailedBinding', /maximum storage usage/);
  expect(await suite.controllers.metric('ephemeral_volume_controller_create_failures_total')).toBeGreaterThan(0);
});
