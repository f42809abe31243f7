import { expect } from '@jest/globals';
import { etcdOf } from '../support/etcd.ts';
import { useServers } from '../support/servers.ts';
import { useCluster } from '../support/suite.ts';
import { eventually } from '../support/wait.ts';

const suite = useCluster({ durable: true });
const { alone } = suite;
const { gateway } = useServers(suite);
const RESETS = 'volume_controllers_history_resets_total';
const LEASE_TIMING = ['--leader-elect-lease-duration=6s', '--leader-elect-renew-deadline=4s'];

for (const [how, elects] of [
  ['plain', true],
  ['bumped', true],
  ['overtaken', false],
]) {
  alone(
    `keeps what a ${how} restore of etcd brings back, and goes on working`,
    async (w, run) => {
      const etcd = etcdOf(suite.cluster.plane);
      const election = [`--leader-elect=${elects}`, `--leader-elect-resource-namespace=${w.id}`, ...LEASE_TIMING];
      const controllers = await run(election);
      const { node, volume, pod } = await w.workload();
      const kept = await w.bound('kept', { persistentVolumeReclaimPolicy: 'Delete' });
      await w.setInUse(node, volume);
      etcd.snapshot();

      await w.api.patchStatus(pod, { phase: 'Succeeded' });
      await w.setInUse(node);
      await w.completeDetach(volume, node);
      await w.api.remove(kept.claim);
      await w.reaches(kept.volume, 'Released');
      controllers.signal('SIGSTOP');
      await etcd.restore(how);
      controllers.signal('SIGCONT');

      const after = await w.bound('after');
      await w.pod('after', node, [after.claim]);
      await w.completeAttach(after.volume, node);
      expect([await w.isHeld(volume, node), await w.isReported(volume, node)]).toEqual([true, true]);
      expect([await w.phase(kept.volume), await w.phase(kept.claim)]).toEqual(['Bound', 'Bound']);
      expect(await controllers.metric(RESETS)).toBe(1);
      expect((await controllers.http('/healthz')).status).toBe(200);
    },
    300_000,
  );
}

alone('takes no destructive step when only the live read before it shows a restore', async (w, run) => {
  // The watches end up showing a deletion that the server, when asked, has never heard of.
  let restored;
  const viaGateway = await gateway('kubeconfig-restored', ({ method, path }, reply) => {
    if (!restored || method !== 'GET' || !path.endsWith(`/persistentvolumeclaims/data`)) return false;
    return reply.end(JSON.stringify(restored));
  });
  const controllers = await run([viaGateway]);
  const { volume, claim } = await w.bound('data', { persistentVolumeReclaimPolicy: 'Delete' });
  restored = claim;
  await w.api.remove(claim);
  await eventually('it starts again', () => controllers.metric(RESETS));
  expect(await w.phase(volume)).toBe('Bound');
  restored = undefined;
  await w.reaches(volume, 'Released');
});

alone('a restart of the API server contradicts nothing, where lists come in pages', async (w, run) => {
  const viaGateway = await gateway(
    'kubeconfig-paged',
    ({ path }, reply) => path.includes('sendInitialEvents') && reply.writeHead(422).end(),
  );
  const controllers = await run([viaGateway, '--leader-elect=true', `--leader-elect-resource-namespace=${w.id}`]);
  await w.bound('before');
  await suite.cluster.plane.restartApiServer();
  await w.bound('after');
  expect(controllers.logs().filter(({ evidence }) => evidence)).toEqual([]);
});
