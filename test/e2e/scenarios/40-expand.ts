import assert from 'node:assert/strict';
import { createApp } from '../workloads.ts';

export const title = 'a volume is expanded, and the kubelet grows its file system';

const hasGrown = ({ status }) => status.capacity.storage === '256Mi';
const wasRefused = ({ status }) => status.conditions?.some(({ type }) => type === 'NodeResizeError');

export default async function (cluster) {
  const { api, backend, prometheus } = cluster;
  const app = await createApp(cluster, 'expand');
  const { volume, claim, pod } = await app.workload('app', 'node-a');
  await app.runsOn(pod, 'node-a');
  await app.sh(pod, 'echo kept >/data/line');
  const mebibytes = async () => Number(await app.sh(pod, "df -Pm /data | awk 'NR == 2 { print $2 }'"));
  assert.ok((await mebibytes()) <= 64);

  const resume = backend.inject({ method: 'ControllerExpandVolume', action: 'hang' });
  await api.patch(claim, { spec: { resources: { requests: { storage: '256Mi' } } } });
  await prometheus.sees('volume_controllers_waiting{controller="expand"} > 0');
  resume();
  await app.until(volume, 'has grown', ({ spec }) => spec.capacity.storage === '256Mi');

  if (!hasGrown(await app.until(claim, 'is seen by the kubelet', (now) => hasGrown(now) || wasRefused(now)))) {
    console.log('    the kernel refuses online growth, so the pod is restarted');
    await api.remove(pod, 1);
    await app.gone(pod);
    await app.podWith('app', 'node-a', { persistentVolumeClaim: { claimName: 'app' } });
    await app.runsOn(pod, 'node-a');
  }
  const { metadata, status } = await app.until(claim, 'has grown', hasGrown);
  assert.deepEqual(status.conditions ?? [], []);
  assert.equal(
    metadata.managedFields.find(({ fieldsV1 }) => fieldsV1['f:status']?.['f:capacity']?.['f:storage']).manager,
    'kubelet',
  );
  assert.ok((await mebibytes()) > 200);
  assert.equal(await app.sh(pod, 'cat /data/line'), 'kept');
}
