import { answerAttach, removeFinalizer } from './attacher.ts';
import { attachmentRef, buildersFor, diskOf, OUT_OF_SERVICE } from './builders.ts';
import { reportInUse, reportReady } from './kubelet.ts';
import { eventually } from './wait.ts';

export { attachmentRef, diskOf, MANAGED, OUT_OF_SERVICE } from './builders.ts';

let worlds = 0;

/**
 * A namespace, class name and driver name that no other test uses, with shorthands that play the user, the kubelet
 * and the attacher. The makers create what builders.ts builds.
 */
export async function createWorld(cluster, { id = `w${++worlds}`, driver = `${id}.csi.example.com` } = {}) {
  const { api } = cluster;
  await api.create({ kind: 'Namespace', metadata: { name: id } });
  const build = buildersFor({ namespace: id, driver, className: id, prefix: `${id}-` });

  const w = {
    id,
    driver,
    api,

    storageClass: (fields) => api.create(build.storageClass(id, fields)),
    csiDriver: (spec) => api.create(build.csiDriver(driver, spec)),
    csiNode: (node, drivers) => api.create(build.csiNode(node.metadata.name, { drivers })),
    volume: (name, options) => api.create(build.volume(name, options)),
    claim: (name, options) => api.create(build.claim(name, options)),
    node: (name, options) => api.create(build.node(name, options)),
    pod: (name, node, sources, options) => api.create(build.pod(name, node?.metadata.name, sources, options)),
    requestAttach: (volume, node, options) => api.create(build.attachment(volume, node, options)),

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

    setReady: (node, ready) => reportReady(api, node, ready),
    fence: (node) => api.patch(node, { spec: { taints: [OUT_OF_SERVICE] } }),
    /** Each of `volumes` is a CSI volume or a unique volume name. */
    setInUse: (node, ...volumes) =>
      reportInUse(
        api,
        node,
        volumes.map((each) => (each.spec ? diskOf(each) : each)),
      ),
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
      await answerAttach(api, attachment);
      await eventually('the node reports the volume', () => w.isReported(volume, node));
      return api.get(attachment);
    },
    async completeDetach(volume, node) {
      await w.detachRequested(volume, node);
      await removeFinalizer(api, attachmentRef(volume, node));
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
