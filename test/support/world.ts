import { createHash } from 'node:crypto';
import { eventually } from './wait.ts';

export const MANAGED = 'volumes.kubernetes.io/controller-managed-attach-detach';
export const OUT_OF_SERVICE = { key: 'node.kubernetes.io/out-of-service', value: 'nodeshutdown', effect: 'NoExecute' };

export const diskOf = ({ spec: { csi } }) => `kubernetes.io/csi/${csi.driver}^${csi.volumeHandle}`;

/** A reference to the VolumeAttachment that Kubernetes would make. */
export function attachmentRef({ spec: { csi } }, node) {
  const digest = createHash('sha256').update(`${csi.volumeHandle}${csi.driver}${node.metadata.name}`).digest('hex');
  return { kind: 'VolumeAttachment', metadata: { name: `csi-${digest}` } };
}

let worlds = 0;

/**
 * A namespace, class name and driver name that no other test uses, with shorthands that play the user, the kubelet
 * and the attacher. Every maker takes a name and then `{ metadata, ...spec }`.
 */
export async function createWorld(cluster, { id = `w${++worlds}`, driver = `${id}.csi.example.com` } = {}) {
  const { api } = cluster;
  await api.create({ kind: 'Namespace', metadata: { name: id } });
  const accessModes = ['ReadWriteOnce'];

  const w = {
    id,
    driver,
    api,

    storageClass: ({ metadata, ...fields } = {}) =>
      api.create({ kind: 'StorageClass', metadata: { name: id, ...metadata }, provisioner: driver, ...fields }),
    csiDriver: (spec) => api.create({ kind: 'CSIDriver', metadata: { name: driver }, spec }),
    csiNode: (node, drivers = [{ name: driver, nodeID: node.metadata.name }]) =>
      api.create({ kind: 'CSINode', metadata: { name: node.metadata.name }, spec: { drivers } }),
    volume: (name, { metadata, size = '1Gi', source = { csi: { driver, volumeHandle: name } }, ...spec } = {}) =>
      api.create({
        kind: 'PersistentVolume',
        metadata: { name: `${id}-${name}`, ...metadata },
        spec: { storageClassName: id, accessModes, capacity: { storage: size }, ...source, ...spec },
      }),
    claim: (name, { metadata, size = '1Gi', ...spec } = {}) =>
      api.create({
        kind: 'PersistentVolumeClaim',
        metadata: { name, namespace: id, ...metadata },
        spec: { storageClassName: id, accessModes, resources: { requests: { storage: size } }, ...spec },
      }),
    node: (name, { metadata, status, ...spec } = {}) =>
      api.create({
        kind: 'Node',
        metadata: { name: `${id}-${name}`, annotations: { [MANAGED]: 'true' }, ...metadata },
        spec,
        status: { conditions: [{ type: 'Ready', status: 'True' }], ...status },
      }),
    /** Each of `volumes` is a claim or a pod's volume source. */
    pod(name, node, volumes, { metadata, ...spec } = {}) {
      const sources = volumes.map((each, index) => ({
        name: `v${index}`,
        ...(each.kind ? { persistentVolumeClaim: { claimName: each.metadata.name } } : each),
      }));
      const containers = [
        {
          name: 'app',
          image: 'app',
          volumeMounts: sources.map((source) => ({ name: source.name, mountPath: `/${source.name}` })),
        },
      ];
      return api.create({
        kind: 'Pod',
        metadata: { name, namespace: id, ...metadata },
        spec: { nodeName: node?.metadata.name, containers, volumes: sources, ...spec },
      });
    },

    /** Resolves with the object once the test holds for it. */
    until: (object, what, holds) =>
      eventually(`${object.kind} ${object.metadata.name} ${what}`, async () => {
        const now = await api.get(object);
        return now && holds(now) && now;
      }),
    gone: (object) =>
      eventually(`${object.kind} ${object.metadata.name} is gone`, async () => !(await api.get(object))),
    phase: async (object) => (await api.get(object))?.status.phase,
    reaches: (object, phase) => w.until(object, `is ${phase}`, ({ status }) => status.phase === phase),
    available: async (name, options) => w.reaches(await w.volume(name, options), 'Available'),
    /** A volume and a claim that the running binder has bound. */
    async bound(name, { source, persistentVolumeReclaimPolicy, mountOptions, ...shared } = {}) {
      const volume = await w.volume(name, { source, persistentVolumeReclaimPolicy, mountOptions, ...shared });
      const claim = await w.reaches(await w.claim(name, { ...shared, volumeName: volume.metadata.name }), 'Bound');
      return { volume: await api.get(volume), claim };
    },

    events: (object, reason) =>
      api.list('Event', {
        namespace: object.metadata.namespace ?? 'default',
        fieldSelector: `involvedObject.uid=${object.metadata.uid}${reason ? `,reason=${reason}` : ''}`,
      }),
    event: (object, reason, pattern = /./) =>
      eventually(`event ${reason} ${pattern} on ${object.metadata.name}`, async () =>
        (await w.events(object, reason)).find(({ message }) => pattern.test(message)),
      ),

    setReady: (node, ready) =>
      api.patchStatus(node, { conditions: [{ type: 'Ready', status: ready ? 'True' : 'Unknown' }] }),
    fence: (node) => api.patch(node, { spec: { taints: [OUT_OF_SERVICE] } }),
    /** Each of `volumes` is a CSI volume or a unique volume name. */
    setInUse: (node, ...volumes) =>
      api.patchStatus(node, { volumesInUse: volumes.map((each) => (each.spec ? diskOf(each) : each)) }),
    reported: async (node) => ((await api.get(node)).status.volumesAttached ?? []).map(({ name }) => name),
    isReported: async (volume, node) => (await w.reported(node)).includes(volume.spec ? diskOf(volume) : volume),

    attachment: (volume, node) => api.get(attachmentRef(volume, node)),
    attachRequested: (volume, node) =>
      w.until(attachmentRef(volume, node), 'exists', ({ metadata }) => !metadata.deletionTimestamp),
    /** Whether the attachment exists and nobody has asked to delete it. */
    async isHeld(volume, node) {
      const attachment = await w.attachment(volume, node);
      return attachment !== undefined && !attachment.metadata.deletionTimestamp;
    },
    detachRequested: (volume, node) =>
      eventually('the attachment is deleted', async () => !(await w.isHeld(volume, node))),
    /** Answers as an attacher does, and waits until the node reports the volume. */
    async completeAttach(volume, node) {
      const attachment = await w.attachRequested(volume, node);
      await api.patch(attachment, { metadata: { finalizers: ['external-attacher/test'] } });
      await api.patchStatus(attachment, { attached: true, attachError: null });
      await eventually('the node reports the volume', () => w.isReported(volume, node));
      return api.get(attachment);
    },
    async completeDetach(volume, node) {
      await w.detachRequested(volume, node);
      await api.patch(attachmentRef(volume, node), { metadata: { finalizers: null } });
    },
    /** A new node with a pod whose volume is bound, attached and reported. */
    async workload(options) {
      const [node, { volume, claim }] = await Promise.all([w.node('a'), w.bound('data', options)]);
      const pod = await w.pod('app', node, [claim]);
      return { node, volume, claim, pod, attachment: await w.completeAttach(volume, node) };
    },
  };
  return w;
}
