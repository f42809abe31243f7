import { eventually } from '../support/wait.ts';
import { diskOf } from '../support/world.ts';

export const PATIENCE_SECONDS = 300;

/** Plays one node's kubelet. Its mounts are noted in the driver's storage, which reports a detach from under one. */
export async function startKubelet(w, backend, name) {
  const node = await w.node(name);
  const nodeName = node.metadata.name;
  await w.csiNode(node);
  /** By pod name. */
  const wanted = new Map();
  const mounted = new Map();
  let seen = node;
  let alive = true;
  let lastWrite = Promise.resolve();
  const see = (latest) => {
    if (Number(latest.metadata.resourceVersion) > Number(seen.metadata.resourceVersion)) seen = latest;
  };
  await w.api.watch('Node', (_type, latest) => latest.metadata.name === nodeName && see(latest));
  const write = (status) => (lastWrite = lastWrite.then(async () => see(await w.api.patchStatus(node, status()))));
  const reportUse = () => alive && write(() => ({ volumesInUse: [...new Set([...wanted.values()].map(diskOf))] }));
  const noteMounts = (volume) =>
    backend.saveOnNode(volume.spec.csi.volumeHandle, nodeName, {
      targets: Object.fromEntries(
        [...mounted].flatMap(([pod, each]) => (each === volume ? [[pod, { readonly: false }]] : [])),
      ),
    });

  return {
    node,
    isAlive: () => alive,

    async mount(podName, volume) {
      wanted.set(podName, volume);
      await reportUse();
      const disk = diskOf(volume);
      const isThere = () =>
        alive &&
        seen.status.volumesInUse?.includes(disk) &&
        seen.status.volumesAttached?.some((entry) => entry.name === disk);
      // What the Node showed before this kubelet's last report does not count.
      await eventually(
        `${disk} is attached to ${nodeName}`,
        async () => (await lastWrite, isThere()),
        PATIENCE_SECONDS,
      );
      mounted.set(podName, volume);
      noteMounts(volume);
    },

    /** A dead node does no more I/O, and cannot say so. */
    async unmount(podName) {
      const volume = wanted.get(podName);
      wanted.delete(podName);
      mounted.delete(podName);
      noteMounts(volume);
      await reportUse();
    },

    async setAlive(value) {
      alive = value;
      const lastTransitionTime = `${new Date().toISOString().slice(0, 19)}Z`;
      await Promise.all([
        reportUse(),
        write(() => ({ conditions: [{ type: 'Ready', status: value ? 'True' : 'Unknown', lastTransitionTime }] })),
      ]);
    },
  };
}
