import { statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { metaOf } from '../model/meta.ts';
import { GROW_BY, GROW_LIMIT } from '../model/names.ts';
import { EVENTS, PERSISTENT_VOLUME_CLAIMS as CLAIMS, PERSISTENT_VOLUMES, PODS } from '../model/resources.ts';
import { formatBytes } from '../model/usage.ts';
import type { WireClaim, WireEvent, WirePod, WireVolume } from '../model/wire.ts';
import { CLASS_NAME, NODE_NAMES, type Cluster } from './cluster.ts';
import { measure } from './csi-driver/media.ts';
import type { TourTools } from './tour-keep.ts';

const LOGS = { namespace: 'default', name: 'logs' };
const [NODE] = NODE_NAMES;

/** Fills a small volume that has opted in to autogrow, sees it grow under its running pod, and removes both. */
export async function fillAndGrow(cluster: Cluster, { client, wait, done }: TourTools): Promise<void> {
  await client.create<WireClaim>(CLAIMS, {
    metadata: { ...LOGS, annotations: { [GROW_LIMIT]: '1Gi', [GROW_BY]: '100%' } },
    spec: {
      storageClassName: CLASS_NAME,
      accessModes: ['ReadWriteOnce'],
      resources: { requests: { storage: '32Mi' } },
    },
  });
  const claimWhen = (holds: (status: WireClaim['status']) => boolean): Promise<WireClaim> =>
    wait(async () => {
      const claim = await client.get<WireClaim>(CLAIMS, LOGS);
      return holds(claim?.status) && claim;
    });
  const claim = await claimWhen((status) => status?.phase === 'Bound');
  const spec = {
    nodeName: NODE,
    containers: [{ name: 'app', image: 'none', volumeMounts: [{ name: 'logs', mountPath: '/logs' }] }],
    volumes: [{ name: 'logs', persistentVolumeClaim: { claimName: LOGS.name } }],
  };
  const pod = metaOf(await client.create<WirePod>(PODS, { metadata: LOGS, spec }));
  await wait(async () => (await client.get<WirePod>(PODS, pod))?.status?.phase === 'Running');

  const volumeName = claim.spec?.volumeName ?? '';
  const volume = await client.get<WireVolume>(PERSISTENT_VOLUMES, { name: volumeName });
  const folder = cluster.layout.pathInPod(cluster.rootOf(NODE), { podUid: pod.uid, volumeName, block: false });
  function figures() {
    const stored = cluster.backend.volume(volume?.spec?.csi?.volumeHandle ?? '');
    const { capacityBytes, availableBytes } = (stored && measure(stored, folder)) ?? {};
    if (!capacityBytes || availableBytes === undefined) throw new Error(`volume ${volumeName} is not mounted`);
    return { capacityBytes, availableBytes, percent: Math.round(100 - (100 * availableBytes) / capacityBytes) };
  }
  const { capacityBytes, availableBytes } = figures();
  const written = Math.round(availableBytes - 0.15 * capacityBytes);
  writeFileSync(join(folder, 'app.log'), Buffer.alloc(written, '.'));
  done(
    'fill',
    `claim ${LOGS.name} has 32Mi and grow-limit: 1Gi; its pod writes ${formatBytes(written)}, and it is ${figures().percent}% full`,
  );

  await claimWhen((status) => status?.capacity?.storage === '64Mi');
  const scope = {
    namespace: LOGS.namespace,
    fieldSelector: `involvedObject.uid=${metaOf(claim).uid},reason=Autogrowing`,
  };
  await wait(async () => (await client.list<WireEvent>(EVENTS, scope)).length > 0);
  if (statSync(join(folder, 'app.log')).size !== written) throw new Error('app.log has changed its size');
  done('grow', `autogrow has raised it to 64Mi under the running pod, and it is ${figures().percent}% full`);

  await client.delete(PODS, pod);
  await client.delete(CLAIMS, metaOf(claim));
  await wait(async () => !(await client.get(PERSISTENT_VOLUMES, { name: volumeName })));
}
