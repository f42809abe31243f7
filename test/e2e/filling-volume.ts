import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { NODES, STATE, until } from './cluster.ts';
import { upgrade } from './release.ts';
import { createApp } from './workloads.ts';

const GROWN = '128Mi';

/** Writes random bytes until the filesystem is 90% full, and resolves with their digest. */
const fill = (app, pod, file) =>
  app.sh(
    pod,
    `blocks=$(df -Pk /data | awk 'NR == 2 { printf "%d", ($4 - $2 / 10) / 64 }')
    dd if=/dev/urandom of=${file} bs=64k count=$blocks conv=fsync 2>/dev/null; md5sum ${file}`,
  );

/** With autogrow installed: a real kubelet's figures grow a volume that fills, up to its limit, and its data is intact. */
export default async function (cluster) {
  const { api, prometheus } = cluster;
  const app = await createApp(cluster, 'filling');
  const event = (reason, pattern) =>
    until(`the claim has ${reason}`, async () =>
      (await app.events(claim, reason)).some(({ message }) => pattern.test(message)),
    );
  await upgrade(cluster, { controllers: { autogrow: { usageInterval: '2s' } } });
  const { volume, claim, pod } = await app.workload('app', 'node-a');
  await app.runsOn(pod, 'node-a');
  const annotations = { 'volume-controllers/grow-limit': GROWN };
  await api.patch(claim, { metadata: { annotations } });
  const digest = await fill(app, pod, '/data/first');

  // These kubelets sign their own certificates, as kubeadm's do. The guide's second way out follows.
  await event('UsageMissing', /cannot be verified/);
  assert.equal((await api.get(claim)).spec.resources.requests.storage, '64Mi');
  const certificates = NODES.map((node) => readFileSync(join(STATE, node, 'lib/kubelet/pki/kubelet.crt'), 'utf8'));
  await upgrade(cluster, { controllers: { autogrow: { kubeletCertificateAuthority: certificates.join('') } } });
  await event('Autogrowing', /from 64Mi to 128Mi: \d\d% of its bytes/);
  await app.until(volume, 'has grown', ({ spec }) => spec.capacity.storage === GROWN);

  const hasGrown = ({ status }) => status.capacity.storage === GROWN;
  const wasRefused = ({ status }) => status.conditions?.some(({ type }) => type === 'NodeResizeError');
  const seen = await app.until(claim, 'is seen by the kubelet', (now) => hasGrown(now) || wasRefused(now));
  assert.equal((await api.get(pod)).metadata.uid, pod.metadata.uid);
  if (!hasGrown(seen)) {
    console.log('    the kernel refuses online growth: autogrow says so, and the test restarts the pod');
    await event('GrowthUnfinished', /the node has not grown the filesystem/);
    await api.remove(pod, 1);
    await app.gone(pod);
    await app.podWith('app', 'node-a', { persistentVolumeClaim: { claimName: 'app' } });
    await app.runsOn(pod, 'node-a');
    await app.until(claim, 'has grown', hasGrown);
  }
  assert.ok(Number(await app.sh(pod, "df -Pm /data | awk 'NR == 2 { print $2 }'")) > 100);

  await fill(app, pod, '/data/second');
  await event('GrowLimitReached', /128Mi/);
  await prometheus.sees('volume_controllers_waiting{controller="autogrow",reason="GrowLimitReached"} == 1');
  await prometheus.sees('volume_controllers_autogrow_growths_total{trigger="bytes"} == 1');
  assert.equal(await app.sh(pod, 'md5sum /data/first'), digest);

  await api.remove(pod, 1);
  await until('the volume is detached', async () =>
    (await api.list('VolumeAttachment')).every(({ spec }) => spec.source.persistentVolumeName !== volume.metadata.name),
  );
  await api.remove(claim);
}
