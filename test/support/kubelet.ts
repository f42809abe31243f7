// Stands in for a kubelet.
import { diskOf } from './builders.ts';
import { eventually } from './wait.ts';

export const reportInUse = (api, node, disks) => api.patchStatus(node, { volumesInUse: disks });

/** `times` holds the condition's `lastTransitionTime` or `lastHeartbeatTime`. */
export const reportReady = (api, node, ready, times) =>
  api.patchStatus(node, { conditions: [{ type: 'Ready', status: ready ? 'True' : 'Unknown', ...times }] });

/** Mounts CSI volumes on one Node. `onMounts(volume, podNames)` hears of every mount and unmount. */
export async function startKubelet(api, node, { patienceSeconds = 240, onMounts = () => undefined } = {}) {
  const nodeName = node.metadata.name;
  /** Volumes by pod name. */
  const wanted = new Map();
  const mounted = new Map();
  let seen = node;
  let alive = true;
  let lastWrite = Promise.resolve();
  const see = (latest) => {
    if (Number(latest.metadata.resourceVersion) > Number(seen.metadata.resourceVersion)) seen = latest;
  };
  const stop = await api.watch('Node', (_type, latest) => latest.metadata.name === nodeName && see(latest));
  const inTurn = (write) => (lastWrite = lastWrite.then(async () => see(await write())));
  const reportWanted = () =>
    alive && inTurn(() => reportInUse(api, node, [...new Set([...wanted.values()].map(diskOf))]));
  const mountsChanged = (volume) =>
    onMounts(
      volume,
      [...mounted.keys()].filter((podName) => mounted.get(podName) === volume),
    );

  return {
    node,
    stop,
    isAlive: () => alive,

    /**
     * Lists the volume in `volumesInUse`, and only then waits to find it in `volumesAttached`: in the other order, the
     * controller could detach it in between. Also waits for a truthy `confirm(node)`, and resolves with that value.
     */
    async mount(podName, volume, confirm = () => true) {
      wanted.set(podName, volume);
      await reportWanted();
      const disk = diskOf(volume);
      async function isMountable() {
        // A copy of the Node from before this kubelet's last write may list an attachment that has since gone.
        await lastWrite;
        const { volumesInUse, volumesAttached } = seen.status;
        return (
          alive && volumesInUse?.includes(disk) && volumesAttached?.some(({ name }) => name === disk) && confirm(seen)
        );
      }
      const confirmed = await eventually(`${disk} is attached to ${nodeName}`, isMountable, patienceSeconds);
      mounted.set(podName, volume);
      mountsChanged(volume);
      return confirmed;
    },

    /** On a dead node the I/O stops, but `volumesInUse` goes on listing the volume. */
    async unmount(podName) {
      const volume = wanted.get(podName);
      wanted.delete(podName);
      mounted.delete(podName);
      mountsChanged(volume);
      await reportWanted();
    },

    async setAlive(value) {
      alive = value;
      const lastTransitionTime = `${new Date().toISOString().slice(0, 19)}Z`;
      await Promise.all([reportWanted(), inTurn(() => reportReady(api, node, value, { lastTransitionTime }))]);
    },
  };
}
