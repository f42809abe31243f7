import { createWorld } from '../support/world.ts';
import { BUSYBOX, DRIVER, isReady, nodeRef, NODES, until } from './cluster.ts';

export const MIB = 2 ** 20;

/** A world of test/support whose volumes are the test driver's and whose pods really run. */
export async function createApp(cluster, id) {
  const { api, backend } = cluster;
  const w = await createWorld(cluster, { id, driver: DRIVER });
  await w.storageClass({ allowVolumeExpansion: true });
  for (const [kind, name] of [
    ['ServiceAccount', 'default'],
    ['ConfigMap', 'kube-root-ca.crt'],
  ])
    await until(`${id} has its ${kind}`, () => api.get({ kind, metadata: { namespace: id, name } }));

  const podSpec = (container, spec) => ({
    terminationGracePeriodSeconds: 1,
    containers: [{ name: 'app', image: BUSYBOX, volumeMounts: [{ name: 'data', mountPath: '/data' }], ...container }],
    ...spec,
  });

  const app = {
    ...w,
    until: (object, what, holds) =>
      until(`${object.kind} ${object.metadata.name} ${what}`, async () => {
        const now = await api.get(object);
        return now && holds(now) && now;
      }),
    gone: (object) => until(`${object.kind} ${object.metadata.name} is gone`, async () => !(await api.get(object))),
    runsOn: (pod, node) => app.until(pod, `runs on ${node}`, (now) => isReady(now) && now.spec.nodeName === node),
    sh: async (pod, script) => (await cluster.exec(pod, 'sh', '-ec', script)).trim(),

    /** 64 MiB on a loop device, and its PersistentVolume. */
    disk(name, volumeMode = 'Filesystem') {
      const volumeHandle = `${id}-${name}`;
      backend.create(volumeHandle, { bytes: 64 * MIB, block: volumeMode === 'Block', storage: 'ext4' });
      return w.volume(name, { size: '64Mi', volumeMode, source: { csi: { driver: DRIVER, volumeHandle } } });
    },

    /** A pod that the scheduler puts on the node, with `source` at /data. */
    podWith: (name, node, source) =>
      api.create({
        kind: 'Pod',
        metadata: { namespace: id, name },
        spec: podSpec({}, { nodeSelector: { 'kubernetes.io/hostname': node }, volumes: [{ name: 'data', ...source }] }),
      }),

    /** A new disk, claim and pod of this name. It does not wait for the pod. */
    async workload(name, node) {
      const volume = await app.disk(name);
      const claim = await w.claim(name, { size: '64Mi', volumeName: volume.metadata.name });
      return { volume, claim, pod: await app.podWith(name, node, { persistentVolumeClaim: { claimName: name } }) };
    },

    /** Makes the node the only one that takes new pods while `work` runs. */
    async onlyOn(node, work) {
      const cordon = (unschedulable) =>
        Promise.all(
          NODES.filter((name) => name !== node).map((name) => api.patch(nodeRef(name), { spec: { unschedulable } })),
        );
      await cordon(true);
      return work().finally(() => cordon(false));
    },

    /** Resolves with the running pod of a StatefulSet that has a file system at /data and a device at /dev/raw-disk. */
    async statefulSet(node, { provisioned = false } = {}) {
      const modes = { data: 'Filesystem', raw: 'Block' };
      for (const [name, mode] of Object.entries(modes)) {
        // A claim that names no volume could take one that another workload's claim is still waiting for.
        const volumeName = provisioned ? undefined : (await app.disk(name, mode)).metadata.name;
        const claim = await w.claim(`${name}-db-0`, { size: '64Mi', volumeMode: mode, volumeName });
        // The scheduler can miss a claim that binds just as it refuses the pod, and then waits five minutes.
        await app.until(claim, 'is bound', ({ status }) => status.phase === 'Bound');
      }
      const claimOf = ([name, volumeMode]) => ({
        metadata: { name },
        spec: {
          volumeMode,
          storageClassName: id,
          accessModes: ['ReadWriteOnce'],
          resources: { requests: { storage: '64Mi' } },
        },
      });
      const labels = { app: 'db' };
      return app.onlyOn(node, async () => {
        await api.create({
          apiVersion: 'apps/v1',
          kind: 'StatefulSet',
          metadata: { namespace: id, name: 'db' },
          spec: {
            selector: { matchLabels: labels },
            template: {
              metadata: { labels },
              spec: podSpec({ volumeDevices: [{ name: 'raw', devicePath: '/dev/raw-disk' }] }),
            },
            volumeClaimTemplates: Object.entries(modes).map(claimOf),
          },
        });
        return app.runsOn({ kind: 'Pod', metadata: { namespace: id, name: 'db-0' } }, node);
      });
    },
    /** Writes the line to both volumes of the StatefulSet's pod. */
    write: (pod, line) =>
      app.sh(pod, `echo ${line} >/data/line; echo ${line} | dd of=/dev/raw-disk conv=fsync; sync /data/line /data`),
    read: async (pod) => (await app.sh(pod, 'cat /data/line; head -n 1 /dev/raw-disk')).split('\n'),
  };
  return app;
}

/** The driver's calls of one method for one volume. */
export const callsFor = ({ backend }, method, volume) =>
  backend.calls().filter((call) => call.method === method && call.volumeId === volume.spec.csi.volumeHandle);
