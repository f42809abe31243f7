import { answerAttach, instantAttacher } from '../../support/attacher.ts';
import { startKubelet } from '../../support/kubelet.ts';
import { eventually, range, sleep } from '../../support/wait.ts';
import { diskOf } from '../../support/world.ts';

/**
 * Plays the attacher, three kubelets and users who keep making, moving and deleting workloads, whichever controller
 * serves them. It notes in `faults` each volume that is taken from a node that has it mounted, each second attachment,
 * and each rebinding. With `detachMs`, an attachment outlasts its deletion by that long.
 */
export async function startChurn(w, { users = 4, anchors = 3, detachMs } = {}) {
  const { api } = w;
  const nodes = await Promise.all(range(3).map((index) => w.node(`n${index}`)));
  await Promise.all([
    w.storageClass({ provisioner: 'kubernetes.io/no-provisioner' }),
    ...nodes.map((node) => w.csiNode(node)),
  ]);
  const faults = [];
  const fail = (error) => void faults.push(error.message);
  const attach = instantAttacher(api, { onError: fail });
  const unlessGone = (error) => error.status === 404 || error.status === 422 || fail(error);
  function attachSlowly(type, attachment) {
    if (type === 'ADDED') answerAttach(api, attachment).catch(unlessGone);
    if (type === 'MODIFIED' && attachment.metadata.deletionTimestamp)
      sleep(detachMs)
        .then(() => api.patch(attachment, { metadata: { finalizers: null, uid: attachment.metadata.uid } }))
        .catch((error) => error.status === 409 || unlessGone(error));
  }

  // Mounts are tracked by the UID of their attachment and the version of the Node that showed it, because the
  // watches may still deliver events from an earlier attachment of the same disk to the same node.
  const mounts = new Set();
  /** By UID. */
  const attachments = new Map();
  const excused = new Set();
  function attachesOnce(type, { metadata: { uid }, spec: { source } }) {
    const volume = source.persistentVolumeName;
    if (type === 'DELETED') return void attachments.delete(uid);
    if (!attachments.has(uid) && [...attachments].some(([other, its]) => its === volume && !excused.has(other)))
      faults.push(`${volume} got a second attachment`);
    attachments.set(uid, volume);
  }
  const bindings = new Map();
  function bindsOnce(what, uid, partner) {
    const before = bindings.get(uid);
    if (before && before !== partner) faults.push(`${what} went from ${before} to ${partner}`);
    if (partner) bindings.set(uid, partner);
  }
  const stops = await Promise.all([
    api.watch('VolumeAttachment', (type, attachment) => {
      const { metadata, spec } = attachment;
      if (spec.attacher !== w.driver) return;
      attachesOnce(type, attachment);
      if (detachMs) attachSlowly(type, attachment);
      if (type === 'DELETED' || metadata.deletionTimestamp) {
        if ([...mounts].some(({ uid }) => uid === metadata.uid))
          faults.push(`${spec.source.persistentVolumeName} was detached in use`);
      } else if (!detachMs) attach(type, attachment);
    }),
    api.watch('Node', (_type, { metadata, status }) => {
      for (const { node, disk, version } of mounts)
        if (node === metadata.name && Number(metadata.resourceVersion) > version)
          if (!status.volumesAttached?.some(({ name }) => name === disk))
            faults.push(`${disk} left the status of ${node} in use`);
    }),
    api.watch('PersistentVolumeClaim', (_type, { metadata, spec, status }) => {
      if (metadata.namespace !== w.id) return;
      bindsOnce(`claim ${metadata.name}`, metadata.uid, spec.volumeName);
      if (status.phase === 'Lost') faults.push(`claim ${metadata.name} was lost`);
    }),
    api.watch('PersistentVolume', (_type, { metadata, spec }) => {
      if (spec.storageClassName === w.id) bindsOnce(`volume ${metadata.name}`, metadata.uid, spec.claimRef?.uid);
    }),
  ]);

  const kubelets = await Promise.all(nodes.map((node) => startKubelet(api, node)));

  /** Resolves when the pod runs, with a function that stops it. */
  async function runPod(name, kubelet, { volume, claim }) {
    const pod = await w.pod(name, kubelet.node, [claim]);
    const mount = await kubelet.mount(name, volume, async (node) => {
      const attachment = await w.attachment(volume, node);
      return (
        attachment?.status?.attached && {
          node: node.metadata.name,
          disk: diskOf(volume),
          uid: attachment.metadata.uid,
          version: Number(node.metadata.resourceVersion),
        }
      );
    });
    mounts.add(mount);
    return async () => {
      await api.remove(pod);
      await sleep(150);
      mounts.delete(mount);
      await kubelet.unmount(name);
    };
  }

  async function bind(name) {
    await w.volume(name);
    const made = await w.claim(name);
    const claim = await eventually(
      `claim ${name} is bound`,
      async () => {
        const now = await api.get(made);
        return now.status.phase === 'Bound' && now;
      },
      240,
    );
    return { claim, volume: await api.get({ kind: 'PersistentVolume', metadata: { name: claim.spec.volumeName } }) };
  }

  let [begun, newestDone, stopping] = [0, 0, false];
  async function user() {
    while (!stopping) {
      const round = ++begun;
      const pair = await bind(`data-${round}`);
      for (const hop of range(2))
        await (
          await runPod(`app-${round}-${hop}`, kubelets[(round + hop) % kubelets.length], pair)
        )();
      await api.remove(pair.claim);
      newestDone = Math.max(newestDone, round);
    }
  }

  await Promise.all(
    range(anchors).map(async (index) => runPod(`anchor-${index}`, kubelets[index], await bind(`anchor-${index}`))),
  );

  /** Upstream takes a volume that it has just attached to be mounted until the Node next changes. */
  const withHeartbeats = (what, holds) =>
    eventually(
      what,
      async () => {
        const annotations = { heartbeat: String(Date.now()) };
        for (const node of nodes) await api.patch(node, { metadata: { annotations } });
        return holds();
      },
      180,
    );

  let working = [];
  const churn = {
    faults,
    /** How many volumes are mounted now. */
    mounted: () => mounts.size,
    /** Resolves when the volumes of the pods that never move are the only ones attached. */
    onlyAnchors: () => withHeartbeats('only the anchors are attached', () => attachments.size === anchors),
    /**
     * For when kube-controller-manager has exited. Whatever ended it, the next one does not wait for an attachment that
     * its Node does not list, and through which nothing can write.
     */
    async excuseUnlisted() {
      for (const { metadata, spec } of await api.list('VolumeAttachment')) {
        const volume = await api.get({
          kind: 'PersistentVolume',
          metadata: { name: spec.source.persistentVolumeName },
        });
        if (!(await w.isReported(volume, { kind: 'Node', metadata: { name: spec.nodeName } })))
          excused.add(metadata.uid);
      }
    },
    resume() {
      stopping = false;
      working = range(users).map(() => user().catch(fail));
    },
    /** Resolves when rounds that began after this call have run from the first bind to the last delete. */
    async progress() {
      const goal = begun + users;
      await eventually('the churn makes progress', () => faults.length || newestDone >= goal, 240);
    },
    async pause() {
      stopping = true;
      await Promise.all(working);
    },
    stop() {
      stopping = true;
      for (const stop of stops) stop();
      for (const kubelet of kubelets) kubelet.stop();
    },
  };
  churn.resume();
  return churn;
}
