import { expect } from '@jest/globals';
import { useServers } from '../support/servers.ts';
import { useCluster } from '../support/suite.ts';
import { eventually } from '../support/wait.ts';

const suite = useCluster();
const { alone } = suite;
const { gateway } = useServers(suite);

const electing = (w) => ['--leader-elect=true', `--leader-elect-resource-namespace=${w.id}`];
const leaseOf = (w, controller) =>
  w.api.get({ kind: 'Lease', metadata: { namespace: w.id, name: `volume-controllers-${controller}` } });

alone(
  'tells the server to give up on a write that moves a disk before the Lease can pass to another',
  async (w, run) => {
    const deadlines = [];
    const viaGateway = await gateway('kubeconfig-deadlines', ({ method, path }) => {
      const [, resource, ms] = /\/(nodes|volumeattachments)\b.*[?&]timeout=(\d+)ms/.exec(path) ?? [];
      if (resource) deadlines.push({ write: `${method} ${resource}`, ms: Number(ms) });
    });
    await run([...electing(w), viaGateway]);
    const { node, volume, pod } = await w.workload();
    await w.api.remove(pod);
    await w.completeDetach(volume, node);
    expect(new Set(deadlines.map(({ write }) => write))).toEqual(
      new Set(['POST volumeattachments', 'PATCH nodes', 'DELETE volumeattachments']),
    );
    const { leaseDurationSeconds } = (await leaseOf(w, 'attach-detach')).spec;
    expect(deadlines.filter(({ ms }) => ms >= 1000 * leaseDurationSeconds)).toEqual([]);
  },
);

alone('leaves its Lease to expire if it is stopped while an attach may still land', async (w, run) => {
  const viaGateway = await gateway(
    'kubeconfig-doubt',
    ({ method, path }, reply) => method === 'POST' && path.includes('volumeattachments') && reply.writeHead(504).end(),
  );
  const leader = await run([...electing(w), viaGateway, '--backoff-max=1s']);
  const [node, { claim }] = await Promise.all([w.node('a'), w.bound('data')]);
  const pod = await w.pod('app', node, [claim]);
  await eventually('the attach gets no answer', () => leader.logs().some(({ error }) => /504/.test(error)));
  const { holderIdentity } = (await leaseOf(w, 'attach-detach')).spec;
  expect(await leader.stop('SIGTERM')).toBe(0);
  expect((await leaseOf(w, 'attach-detach')).spec.holderIdentity).toBe(holderIdentity);
  expect(holderIdentity).toBeTruthy();
  // The binder has nothing in doubt, and hands over at once.
  expect((await leaseOf(w, 'pv-binder')).spec.holderIdentity).toBeFalsy();
  await w.api.remove(pod);
});

/** A gateway that gathers the resources which are listed whole, in pages or as a stream. */
async function countingLists(name) {
  const lists = [];
  const flag = await gateway(name, ({ method, path }, reply) => {
    const { pathname, searchParams: query } = new URL(path, 'https://gateway');
    // With streams refused, each list is one request on every version of etcd.
    if (query.has('sendInitialEvents')) return reply.writeHead(422).end();
    const resource = pathname.split('/').at(-1);
    if (method === 'GET' && query.get('limit') > 1 && !query.has('fieldSelector') && resource !== 'leases')
      lists.push(resource);
  });
  return { flag, lists };
}

const starts = (process) => process.logs().filter(({ message }) => message === 'started').length;

alone('lists each resource once at the start, and a standby that is handed the Lease lists none', async (w, run) => {
  const flags = [...electing(w), '--controllers=attach-detach,pv-binder'];
  const [leaders, standbys] = [await countingLists('kubeconfig-leader'), await countingLists('kubeconfig-standby')];
  // A Lease that an earlier test left to expire would be another installation's, after which a second list is due.
  for (const lease of await w.api.list('Lease'))
    if (lease.metadata.name.startsWith('volume-controllers-')) await w.api.remove(lease);
  const leader = await run([...flags, leaders.flag]);
  await eventually('it leads', () => starts(leader) === 2);
  expect(leaders.lists.filter((resource) => resource === 'persistentvolumes')).toHaveLength(1);
  const standby = await run([...flags, standbys.flag]);
  const { node, volume, pod } = await w.workload();
  await eventually(
    'the standby has seen it',
    async () => (await standby.metric('volume_controllers_cached_objects', { resource: 'volumeattachments' })) > 0,
  );
  standbys.lists.length = 0;
  await leader.stop('SIGTERM');
  await eventually('the standby leads', () => starts(standby) === 2);
  expect(standbys.lists.filter((resource) => /^(pods|persistentvolume|volumeattach)/.test(resource))).toEqual([]);
  await w.api.remove(pod);
  await w.completeDetach(volume, node);
});

alone("a new leader knows of its predecessor's attachments, although its watch has shown none", async (w, run) => {
  const first = await run(electing(w));
  await eventually('it leads', async () => (await leaseOf(w, 'attach-detach'))?.spec.holderIdentity);
  const viaGateway = await gateway('kubeconfig-behind', ({ path }, reply) => {
    if (!/volumeattachments\?watch=true/.test(path)) return false;
    if (path.includes('sendInitialEvents')) return reply.writeHead(422).end();
    reply.writeHead(200).flushHeaders();
    return true;
  });
  const second = await run([...electing(w), viaGateway]);
  const { node, volume, claim, pod } = await w.workload();
  await w.setInUse(node, volume);
  await w.api.remove(pod);
  const other = await w.node('b');
  await w.event(await w.pod('moved', other, [claim]), 'FailedAttachVolume', /Multi-Attach/);
  await first.stop('SIGTERM');
  await eventually('the successor waits too', () => second.logs().some(({ reason }) => reason === 'AttachedElsewhere'));
  expect(await w.attachment(volume, other)).toBeUndefined();
});
