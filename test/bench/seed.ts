import { randomUUID } from 'node:crypto';
import { bindByHand } from '../support/binder.ts';
import { attachmentRef, diskOf } from '../support/world.ts';
import { inParallel, range } from '../support/wait.ts';

export const VOLUMES_PER_NODE = 20;

/** A pod of an ordinary size: about 4 KiB of JSON with its managed fields. */
export const appPod = (w, name, node, claims) =>
  w.pod(name, node, claims, {
    containers: [
      {
        name: 'app',
        image: 'app',
        env: range(20).map((index) => ({ name: `OPTION_${index}`, value: `the-value-of-option-number-${index}` })),
        volumeMounts: claims.map((_, index) => ({ name: `v${index}`, mountPath: `/data/${index}` })),
      },
    ],
  });

export async function makePair(w, name, size = '1Gi') {
  const volume = await w.api.patchStatus(await w.volume(name, { size }), { phase: 'Available' });
  return { volume, claim: await w.claim(name, { size }) };
}

/** Available volumes of ten sizes, and a Pending claim for each. */
export async function seedPairs(w, count) {
  const pairs = [];
  await inParallel(
    range(count),
    24,
    async (index) => (pairs[index] = await makePair(w, `data-${index}`, `${(index % 10) + 1}Gi`)),
  );
  return pairs;
}

const PATHS = {
  Node: 'minions',
  PersistentVolume: 'persistentvolumes',
  PersistentVolumeClaim: 'persistentvolumeclaims',
  Pod: 'pods',
  VolumeAttachment: 'volumeattachments',
};

/** Stores objects straight in etcd, which is a hundred times faster than the API. The server reads JSON there too. */
async function store(plane, objects) {
  const base64 = (text) => Buffer.from(text).toString('base64');
  let batch = [];
  async function flush() {
    const reply = await fetch(`${plane.etcdUrl}/v3/kv/txn`, {
      method: 'POST',
      body: JSON.stringify({ success: batch }),
    });
    const text = await reply.text();
    if (!reply.ok) throw new Error(`etcd refused a batch: ${text}`);
    batch = [];
  }
  await plane.apiServer.stop();
  for (const object of objects) {
    const key = ['/registry', PATHS[object.kind], object.metadata.namespace, object.metadata.name]
      .filter(Boolean)
      .join('/');
    if (batch.push({ request_put: { key: base64(key), value: base64(JSON.stringify(object)) } }) === 100) await flush();
  }
  await flush();
  await plane.restartApiServer();
}

/** Copies of an object that the API server made, so that they have its defaults and managed fields. */
function copier(original) {
  const json = JSON.stringify({ ...original, metadata: { ...original.metadata, resourceVersion: undefined } });
  return (suffix) => {
    const copy = JSON.parse(json.replaceAll('model', suffix));
    copy.metadata.uid = randomUUID();
    return copy;
  };
}

async function models(w) {
  const { api } = w;
  const pair = await makePair(w, 'model');
  await bindByHand(api, pair);
  const images = range(20).map((index) => ({
    names: [`images.example.com/team/image-${index}@sha256:${'0'.repeat(64)}`],
    sizeBytes: 1e8,
  }));
  const node = await w.node('model', { status: { images } });
  const attachment = await w.requestAttach(pair.volume, node);
  await api.patchStatus(attachment, { attached: true });
  const originals = {
    ...pair,
    node,
    attachment,
    pod: await appPod(w, 'app-model', node, [pair.claim]),
    stateless: await appPod(w, 'web-model', node, []),
  };
  const copiers = {};
  for (const [name, object] of Object.entries(originals)) {
    copiers[name] = copier(await api.get(object));
    await api.remove(object);
  }
  return copiers;
}

/** A settled cluster: every volume bound, attached and in use by a pod, and as many pods again with no volume. `adjust` may change each object. */
export async function seedSettled(w, plane, count, adjust = (object) => object) {
  const make = await models(w);
  const nodes = range(Math.ceil(count / VOLUMES_PER_NODE)).map((index) => make.node(`n${index}`));
  function* objects() {
    for (const index of range(count)) {
      const {
        status,
        metadata: { name: nodeName },
      } = nodes[index % nodes.length];
      const [volume, claim, attachment, pod, stateless] = ['volume', 'claim', 'attachment', 'pod', 'stateless'].map(
        (kind) => make[kind](`${index}`),
      );
      const disk = diskOf(volume);
      volume.spec.claimRef.uid = claim.metadata.uid;
      for (const { spec } of [attachment, pod, stateless]) spec.nodeName = nodeName;
      const record = {
        volume: disk,
        claims: [`${w.id}/${claim.metadata.name}`],
        pods: [pod.metadata.uid],
        class: w.id,
      };
      Object.assign(attachment.metadata, attachmentRef(volume, nodes[index % nodes.length]).metadata, {
        annotations: { 'volume-controllers/attachment': JSON.stringify(record) },
      });
      (status.volumesAttached ??= []).push({ name: disk, devicePath: '' });
      (status.volumesInUse ??= []).push(disk);
      yield* [volume, claim, attachment, pod, stateless].map(adjust);
    }
    yield* nodes.map(adjust);
  }
  await store(plane, objects());
  return nodes;
}

/** Released volumes and claims too large for any volume, all in the class that new claims use. */
export async function seedClutter(w, plane, count) {
  const make = await models(w);
  function* objects() {
    for (const index of range(count)) {
      const [volume, claim] = [make.volume(`released-${index}`), make.claim(`huge-${index}`)];
      volume.status.phase = 'Released';
      Object.assign(claim, {
        status: { phase: 'Pending' },
        spec: { ...claim.spec, volumeName: undefined, resources: { requests: { storage: '1Pi' } } },
      });
      claim.metadata.annotations = {};
      yield* [volume, claim];
    }
  }
  await store(plane, objects());
}
