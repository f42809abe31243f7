import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { load } from 'js-yaml';
import { API_SERVER, IMAGE, STATE, until, writeState } from '../cluster.ts';
import { CHART, RELEASE } from '../commands.ts';
import { binderOf, leaderOf, leaseOf, logOf, THREE, upgrade } from '../release.ts';
import { createApp } from '../workloads.ts';

export const title = "with the Service down: allInOne on the host's network, and then the static pod";

/** deploy/static-pod.yaml with this run's image. A node shares /etc with the host, so its kubeconfig is in /var/lib. */
function installStaticPod({ plane }) {
  const lib = join(STATE, 'node-a/lib');
  const cluster = {
    server: `https://${API_SERVER.host}:${API_SERVER.port}`,
    'certificate-authority': undefined,
    'certificate-authority-data': readFileSync(plane.caFile, 'base64'),
  };
  const kubeconfig = plane.writeKubeconfig('static', { cluster, user: { token: plane.token, as: RELEASE } });
  writeFileSync(join(lib, 'volume-controllers.conf'), readFileSync(kubeconfig), { mode: 0o644 });
  const pod = load(readFileSync('deploy/static-pod.yaml', 'utf8'));
  pod.spec.containers[0].image = pod.spec.containers[0].image.replace(/.*:/, `${IMAGE}:`);
  pod.spec.volumes[0].hostPath.path = '/var/lib/volume-controllers.conf';
  writeFileSync(join(lib, 'manifests/volume-controllers.json'), JSON.stringify(pod));
}

export default async function (cluster) {
  const app = await createApp(cluster, 'host');
  const namespace = { kind: 'Namespace', metadata: { name: RELEASE } };
  await cluster.api.patch(namespace, { metadata: { labels: { 'pod-security.kubernetes.io/enforce': 'privileged' } } });

  const leaders = await Promise.all(THREE.map((controller) => leaderOf(cluster, controller)));
  const values = { image: { repository: IMAGE }, allInOne: true, hostNetwork: true, apiServer: API_SERVER };
  await cluster.revoking(() =>
    cluster.shell(`helm upgrade ${RELEASE} ${CHART} -n ${RELEASE} -f ${writeState('host.json', values)} --wait`),
  );
  for (const pod of leaders) assert.match(logOf(pod), /released the Lease/);

  await cluster.withServiceDown(async () => {
    assert.equal(await binderOf(app, 'direct'), 'volume-controllers');

    await upgrade(cluster, { replicas: 0, rbac: { extraUsers: [RELEASE] } });
    await until('no pod of the chart is left', async () => {
      return (await cluster.api.list('Pod', { namespace: RELEASE, labelSelector: 'pod-template-hash' })).length === 0;
    });
    installStaticPod(cluster);
    await app.runsOn((await app.workload('static', 'node-b')).pod, 'node-b');
    assert.match((await leaseOf(cluster, 'attach-detach')).holderIdentity, /^node-a_/);
  });
}
