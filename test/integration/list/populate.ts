import { startGateway } from '../../support/proxy.ts';
import { createWorld, diskOf } from '../../support/world.ts';
import { attach, available, bound, nodeWithDriver, released, running, warn } from '../explain/scenes.ts';

export const GIB = 2 ** 30;
export const WIDE_NAME = '数据库集群-👩‍🚀-数据库集群-数据库集群';
const daysAgo = (days) => new Date(Date.now() - days * 86_400_000 - 60_000).toISOString();
const ownedBy = (kind, name, apiVersion = 'apps/v1') => ({
  metadata: { ownerReferences: [{ apiVersion, kind, name, uid: 'owner', controller: true }] },
});

/** Namespaces `shop` and `ci` have a volume in each state, and `odd` has hostile text. Resolves with a gateway that answers for the kubelets. */
export async function populate(cluster) {
  const { api, plane } = cluster;
  const driver = 'csi.example.com';
  const [shop, ci, odd, nodes] = await Promise.all(
    ['shop', 'ci', 'odd', 'node'].map((id) => createWorld(cluster, { id, driver })),
  );
  const stats = [];
  const [a, b] = await Promise.all(['a', 'b'].map((name) => nodeWithDriver(nodes, name)));
  const disks = new Map([a, b].map((node) => [node, []]));
  await shop.storageClass({ metadata: { name: 'ssd' }, allowVolumeExpansion: true });
  const keeps = { 'volume-controllers/keep-deleted-for': '72h' };
  await shop.storageClass({ metadata: { name: 'standard', annotations: keeps } });

  const claimed = (w, name, gib, storageClassName, metadata) => {
    const spec = { size: `${gib}Gi`, storageClassName };
    return bound(w, name, { ...spec, claim: { ...spec, metadata } });
  };
  async function mounted(w, name, gib, className, { pod: podName, node, owner, percent, disk = gib, labels }) {
    const { volume, claim } = await claimed(w, name, gib, className, { labels });
    const pod = await w.pod(podName, node, [claim], owner);
    await attach(w, volume, node);
    disks.get(node).push(diskOf(volume));
    if (percent === undefined) return warn(w, pod, 'FailedMount', 'MountVolume.SetUp failed: wrong fs type');
    const figures = { capacityBytes: disk * GIB, availableBytes: Math.ceil((disk * GIB * (100 - percent)) / 100) };
    const pvcRef = { namespace: w.id, name };
    stats.push({ podRef: { namespace: w.id, name: podName }, volume: [{ pvcRef, ...figures }] });
    return running(w, pod);
  }
  const db = { owner: ownedBy('StatefulSet', 'postgres'), labels: { app: 'db' } };
  const web = ownedBy('ReplicaSet', 'web-5d8f9c7b4');
  await Promise.all([
    mounted(shop, 'data-postgres-0', 100, 'ssd', { ...db, pod: 'postgres-0', node: a, percent: 84 }),
    mounted(shop, 'data-postgres-1', 100, 'ssd', { ...db, pod: 'postgres-1', node: b, percent: 61 }),
    mounted(shop, 'uploads', 20, 'standard', { pod: 'web-5d8f9c7b4-x2x9q', node: a, owner: web, percent: 12 }),
    mounted(shop, 'search-index', 50, 'ssd', { pod: 'search-0', node: b, owner: ownedBy('StatefulSet', 'search') }),
    mounted(ci, 'cache', 10, 'standard', { pod: 'runner', node: b, percent: 40, disk: 1000 }),
    mounted(odd, 'wide', 1, 'ssd', { pod: 'p', node: a, percent: 95, owner: ownedBy('DB', WIDE_NAME, 'x.io/v1') }),
    mounted(odd, 'sly', 1, 'ssd', {
      pod: 'q',
      node: a,
      percent: 0,
      owner: ownedBy('DB', '\x1b[2J\n\u202e', 'x.io/v1'),
    }),
    ci.claim('artifacts', { size: '30Gi', storageClassName: 'fast' }),
    claimed(ci, 'old-builds', 200, 'standard').then(({ claim }) =>
      api.patchStatus(claim, { conditions: [{ type: 'Unused', status: 'True', lastTransitionTime: daysAgo(41) }] }),
    ),
    released(shop, 'redis', { size: '8Gi', storageClassName: 'ssd' }),
    claimed(shop, 'reports', 40, 'standard').then(async ({ volume, claim }) => {
      await api.patch(volume, { spec: { persistentVolumeReclaimPolicy: 'Delete' } });
      await api.remove(claim);
    }),
    available(nodes, 'spare', { size: '500Gi', storageClassName: '', metadata: { labels: { app: 'db' } } }),
  ]);
  for (const [node, names] of disks)
    await api.patchStatus(node, {
      volumesInUse: names,
      volumesAttached: names.map((name) => ({ name, devicePath: '' })),
    });
  // The API server does not proxy to a kubelet on loopback.
  const intercept = ({ path }, reply) =>
    path.includes('/proxy/stats/summary') && reply.end(JSON.stringify({ node: {}, pods: stats }));
  const { flag, close } = await startGateway(plane, { name: 'kubelets', intercept });
  return { kubeconfig: flag.replace('--kubeconfig=', ''), close };
}
