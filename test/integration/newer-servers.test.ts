import { expect } from '@jest/globals';
import { useServers } from '../support/servers.ts';
import { useCluster } from '../support/suite.ts';
import { eventually } from '../support/wait.ts';

const suite = useCluster();
const { alone } = suite;
const { gateway } = useServers(suite);
const PROTECTION = '--controllers=pv-binder,pvc-protection';

const unusedOf = ({ status }) => status.conditions?.find(({ type }) => type === 'Unused');
const shows = (w, claim, status, reason) =>
  w.until(claim, `has Unused=${status}`, (now) => unusedOf(now)?.status === status && unusedOf(now).reason === reason);
const posingAs = (minor, intercept) =>
  gateway(`kubeconfig-1.${minor}`, (request, reply) =>
    request.path === '/version' ? reply.end(JSON.stringify({ major: '1', minor })) : intercept?.(request, reply),
  );

alone('from 1.37 a claim says whether it is unused', async (w, run) => {
  await run([PROTECTION, await posingAs('37')]);
  const { claim } = await w.bound('data');
  await shows(w, claim, 'True', 'NoPodsUsingPVC');
  const pod = await w.pod('app', undefined, [claim]);
  await shows(w, claim, 'False', 'PodUsingPVC');
  await w.api.patchStatus(pod, { phase: 'Succeeded' });
  await shows(w, claim, 'True', 'NoPodsUsingPVC');
});

alone('before 1.37 only a claim that has the condition is kept right', async (w, run) => {
  await run([PROTECTION, await posingAs('36')]);
  const [plain, stale] = [await w.bound('plain'), await w.bound('stale')];
  await w.pod('app', undefined, [plain.claim, stale.claim]);
  await w.api.patchStatus(stale.claim, { conditions: [{ type: 'Unused', status: 'True' }] });
  await shows(w, stale.claim, 'False', 'PodUsingPVC');
  expect(unusedOf(await w.api.get(plain.claim))).toBeUndefined();
});

alone('a claim is not called unused because the watch of pods is late', async (w, run) => {
  const writes = [];
  const late = await posingAs('30', ({ method, path }, reply) => {
    if (method === 'PATCH' && path.includes(`/${w.id}/persistentvolumeclaims/`)) writes.push(path);
    if (!path.includes('/pods?watch=true')) return false;
    if (path.includes('sendInitialEvents')) return reply.writeHead(422).end();
    reply.writeHead(200).flushHeaders();
    return true;
  });
  await run(['--controllers=pvc-protection', '--feature-gates=PersistentVolumeClaimUnusedSinceTime=true', late]);
  const claim = await w.claim('data', { metadata: { finalizers: ['kubernetes.io/pvc-protection'] } });
  await w.pod('app', undefined, [claim]);
  await w.api.patchStatus(claim, { phase: 'Bound' });
  await shows(w, claim, 'False', 'PodUsingPVC');
  expect(writes).toHaveLength(1);
});

alone('a Lease is created with a POST if the server will not create it from a PUT', async (w, run) => {
  let posted = false;
  const strict = await gateway('kubeconfig-strict', ({ method, path }, reply) => {
    if (!path.includes('/leases')) return false;
    posted ||= method === 'POST';
    return method === 'PUT' && !posted && reply.writeHead(404).end();
  });
  await run(['--controllers=pv-binder', '--leader-elect', `--leader-elect-resource-namespace=${w.id}`, strict]);
  await w.bound('data');
  expect(posted).toBe(true);
});

alone('a failed operation is counted under both of its names', async (w, run) => {
  const controllers = await run(['--controllers=pv-binder']);
  const source = { nfs: { server: 'nfs.invalid', path: '/' } };
  const { claim } = await w.bound('data', { source, persistentVolumeReclaimPolicy: 'Delete' });
  await w.api.remove(claim);
  for (const name of ['volume_operation_total_errors', 'volume_operation_errors_total'])
    await eventually(`${name} counts it`, () => controllers.metric(name, { operation_name: 'delete' }));
});

alone('a provisioning is timed even if its class is deleted meanwhile', async (w, run) => {
  const controllers = await run(['--controllers=pv-binder']);
  const storageClass = await w.storageClass();
  const claim = await w.claim('data');
  await w.event(claim, 'ExternalProvisioning');
  await w.api.remove(storageClass);
  await w.event(claim, 'ProvisioningFailed');
  await w.volume('data', { claimRef: { namespace: w.id, name: 'data', uid: claim.metadata.uid } });
  const labels = { operation_name: 'provision', plugin_name: w.driver };
  await eventually('it is timed', () => controllers.metric('volume_operation_total_seconds_count', labels));
});

alone("lists are streamed if this server can, and never with client-go's switch off", async (w, run) => {
  const probe = '/api/v1/nodes?watch=true&allowWatchBookmarks=true&timeoutSeconds=2';
  const canStream = await w.api.text('GET', `${probe}&sendInitialEvents=true&resourceVersionMatch=NotOlderThan`).then(
    (events) => events.includes('k8s.io/initial-events-end'),
    () => false,
  );
  for (const allowed of [true, false]) {
    const paths = [];
    const recording = await gateway(`kubeconfig-${allowed}`, ({ path }) => void paths.push(path));
    await run(['--controllers=attach-detach', recording], { env: { KUBE_FEATURE_WatchListClient: `${allowed}` } });
    const asked = (text) => paths.some((path) => path.startsWith('/api/v1/nodes?') && path.includes(text));
    expect([asked('sendInitialEvents'), asked('limit=')]).toEqual([allowed, !(allowed && canStream)]);
  }
});
