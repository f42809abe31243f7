import { addFinalizer, failDetach, removeFinalizer } from '../support/attacher.ts';
import { reportInUse } from '../support/kubelet.ts';
import { DRIVER, ref } from './objects.ts';

// A step is a list of actions, which are plain data. Both sides settle, and are compared, after each step.

export const create = (object) => ({ do: 'create', object });
export const patch = (kind, name, changes) => ({ do: 'patch', object: ref(kind, name), changes });
export const setStatus = (kind, name, changes) => ({ do: 'setStatus', object: ref(kind, name), changes });
export const remove = (kind, name, grace = 0) => ({ do: 'remove', object: ref(kind, name), grace });
/** One of the other entries of ACTIONS. */
export const play = (what, kind, name, options) => ({ do: what, object: ref(kind, name), ...options });

const ACTIONS = {
  create: ({ api }, { object }) => api.create(object),
  patch: ({ api }, { object, changes }) => api.patch(object, changes),
  setStatus: ({ api }, { object, changes }) => api.patchStatus(object, changes),
  remove: ({ api }, { object, grace }) => api.remove(object, grace),

  /** A user who will not wait for finalizers. */
  async purge(side, { object }) {
    if (await side.api.remove(object))
      await side.api.patch(object, { metadata: { finalizers: null } }).catch((error) => {
        if (error.status !== 404) throw error;
      });
  },

  /** The scheduler places a pod. */
  schedule: ({ api }, { object: { metadata }, node }) =>
    api.json('POST', `/api/v1/namespaces/${metadata.namespace}/pods/${metadata.name}/binding`, {
      apiVersion: 'v1',
      kind: 'Binding',
      metadata,
      target: { name: node },
    }),

  /** The scheduler picks a volume for a claim. */
  async choose(side, { object, volume }) {
    const { namespace, name, uid } = side.find(object)?.metadata ?? {};
    const chosen = side.find({ kind: 'PersistentVolume', metadata: { name: volume } });
    if (!uid || !chosen || chosen.spec.claimRef) return;
    await side.api.patch(chosen, {
      metadata: { annotations: { 'pv.kubernetes.io/bound-by-controller': 'yes' } },
      spec: { claimRef: { namespace, name, uid } },
    });
  },

  /** A provisioner makes a volume for a claim, even if the claim has found another meanwhile. */
  async provision(side, { object, volume }) {
    const found = side.find(object);
    if (!found) return;
    const { namespace, name, uid } = found.metadata;
    const { accessModes, volumeMode, storageClassName, volumeAttributesClassName, resources } = found.spec;
    const copied = { accessModes, volumeMode, storageClassName, capacity: resources.requests };
    const spec = { ...volume.spec, ...copied, claimRef: { namespace, name, uid } };
    await side.api.create({ ...volume, spec: spec.csi ? { ...spec, volumeAttributesClassName } : spec });
  },

  /** The kubelet mounts all that is attached. */
  async mount(side, { object }) {
    const attached = side.find(object)?.status.volumesAttached ?? [];
    await reportInUse(side.api, object, attached.map(({ name }) => name).sort());
  },

  /** The attacher of a node's volumes stops detaching, or goes on. */
  async stall(side, { object, on }, id) {
    for (const attachment of side.all(id, 'VolumeAttachment'))
      if (attachment.spec.nodeName === object.metadata.name)
        await (on ? addFinalizer : removeFinalizer)(side.api, attachment);
  },

  /** The attacher reports that a node's stalled detaches fail. */
  async failDetach(side, { object }, id) {
    for (const attachment of side.all(id, 'VolumeAttachment'))
      if (attachment.spec.nodeName === object.metadata.name && attachment.metadata.deletionTimestamp)
        await failDetach(side.api, attachment, 'no');
  },

  /** The sequence's recycler pods succeed. */
  async scrub(side, _action, id) {
    for (const pod of side.all(id, 'Pod'))
      if (pod.metadata.namespace === 'default') await side.api.patchStatus(pod, { phase: 'Succeeded' });
  },
};

export const provisionedBy = (provisioner = DRIVER) => ({ 'pv.kubernetes.io/provisioned-by': provisioner });

/** Resolves with the status of each action, since a refusal by the API server must be the same on both sides. */
export async function perform(side, id, step) {
  const statuses = [];
  for (const action of JSON.parse(JSON.stringify(step).replaceAll('@', id))) {
    const status = await ACTIONS[action.do](side, action, id).then(
      () => 200,
      (error) => (error.status < 500 ? error.status : Promise.reject(error)),
    );
    statuses.push(status);
  }
  return statuses;
}
