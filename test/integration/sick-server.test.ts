import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect } from '@jest/globals';
import { freePort } from '../../pkg/sandbox/control-plane/child.ts';
import { CLI } from '../support/cluster.ts';
import { flagFor, startGateway, startRelay } from '../support/proxy.ts';
import { useCluster } from '../support/suite.ts';
import { eventually, inParallel, range } from '../support/wait.ts';

// These cases mostly wait for timeouts, so they run side by side, each with a controller that the others do not use.
const suite = useCluster();
const { scenario } = suite;
const electing = (w) => ['--leader-elect=true', `--leader-elect-resource-namespace=${w.id}`];
const holderOf = async (w, controller) =>
  (await w.api.get({ kind: 'Lease', metadata: { namespace: w.id, name: `volume-controllers-${controller}` } }))?.spec
    .holderIdentity;

scenario('gives up a Lease that it can renew while every other write fails, and returns afterwards', async (w) => {
  let isSick = false;
  const intercept = ({ method, path }, reply) =>
    isSick && method !== 'GET' && !path.includes('/leases') && reply.writeHead(504).end();
  const gateway = await startGateway(suite.cluster.plane, { intercept });
  const leader = await suite.cluster.run([...electing(w), '--controllers=pv-protection', gateway.flag]);
  await eventually('it leads', () => holderOf(w, 'pv-protection'));
  isSick = true;
  const volume = await w.volume('data');
  await eventually('it lets go', async () => !(await holderOf(w, 'pv-protection')), 70);
  expect(await (await leader.http('/readyz')).text()).toMatch(/no write gets through/);
  expect((await leader.http('/healthz')).status).toBe(200);
  isSick = false;
  await w.until(volume, 'is protected', ({ metadata }) => metadata.finalizers?.length);
  await leader.stop();
  gateway.close();
});

scenario('leaves an API server that has lost etcd, although only its silent watches show it', async (w) => {
  const { plane } = suite.cluster;
  const toEtcd = await startRelay(Number(new URL(plane.etcdUrl).port));
  let target = await freePort();
  const sick = await plane.startApiServer(target, `http://127.0.0.1:${toEtcd.port}`);
  const balancer = await startRelay(() => target);
  const controllers = await suite.cluster.run(['--controllers=pvc-protection', flagFor(plane, balancer.port)]);
  toEtcd.close();
  target = plane.port;
  const claim = await w.claim('data');
  await eventually('the claim is protected', async () => (await w.api.get(claim)).metadata.finalizers?.length, 70);
  expect(controllers.output()).toMatch(/connection to the API server was given up/);
  await Promise.all([controllers.stop(), sick.stop()]);
  balancer.close();
});

scenario('works, and stops when asked, while nothing reads its standard error', async (w) => {
  const flags = ['--controllers=pv-binder', '--leader-elect=false', '--metrics-bind-address=0'];
  const child = spawn(process.execPath, [CLI, 'run', `--kubeconfig=${suite.cluster.kubeconfig}`, ...flags]);
  try {
    const annotations = { 'volume.beta.kubernetes.io/storage-class': 'x'.repeat(5000) };
    await inParallel(range(150), 4, (index) => w.claim(`noisy-${index}`, { metadata: { annotations } }));
    await w.bound('data');
    child.kill('SIGTERM');
    expect(await once(child, 'exit')).toEqual([0, null]);
  } finally {
    child.kill('SIGKILL');
  }
});
