import { EventEmitter } from 'node:events';
import { readFileSync } from 'node:fs';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import { freePort } from '../../pkg/sandbox/control-plane/child.ts';
import { instantAttacher } from '../support/attacher.ts';
import { startCluster, UPSTREAM_VOLUME_CONTROLLERS } from '../support/cluster.ts';
import { eventually } from '../support/wait.ts';
import { startPulse } from './pulse.ts';

const KINDS = [
  'PersistentVolume',
  'PersistentVolumeClaim',
  'Pod',
  'Node',
  'CSINode',
  'VolumeAttachment',
  'StorageClass',
  'Event',
];
const PROTECTION_AND_EPHEMERAL = [
  'persistentvolumeclaim-protection',
  'persistentvolume-protection',
  'ephemeral-volume',
];
const RATE = ['--kube-api-qps=2000', '--kube-api-burst=2000'];

/** Every name in a sequence holds its ID. */
export const SEQUENCE_ID = /\bq\d+q\b/;

function sequenceOf({ metadata, spec, involvedObject }) {
  const { namespace, name } = involvedObject ?? metadata;
  return SEQUENCE_ID.exec(`${namespace} ${name} ${spec?.nodeName}`)?.[0];
}

async function runUpstream(cluster, controllers) {
  const port = await freePort();
  const child = await cluster.runUpstream(controllers, [
    ...RATE,
    ...[`--secure-port=${port}`, '--bind-address=127.0.0.1', `--cert-dir=${cluster.plane.folder}`],
    '--authorization-always-allow-paths=/metrics',
    // Sequences ask for a resync when they need one. A short period would use up each object's allowance of events.
    '--pvclaimbinder-sync-period=1h',
  ]);
  const ca = readFileSync(cluster.plane.file('kube-controller-manager.crt'));
  const metrics = () =>
    new Promise((resolve, reject) => {
      get({ host: '127.0.0.1', port, path: '/metrics', ca }, (reply) => resolve(text(reply))).on('error', reject);
    });
  return { ...child, metrics };
}

/** An attach fails if the volume's handle starts with `broken`. */
function attachStatus(side, attachment) {
  const name = attachment.spec.source.persistentVolumeName;
  const volume = side.find({ kind: 'PersistentVolume', metadata: { name } });
  const fails = volume?.spec.csi?.volumeHandle.startsWith('broken');
  return fails ? { attachError: { message: 'no' } } : { attached: true };
}

/** A control plane under `upstream`'s controllers or `ours`, with a mirror of each sequence's objects. */
export async function startSide(name) {
  const cluster = await startCluster({
    withoutAdmission: ['ServiceAccount', 'TaintNodesByCondition'],
    apiServerFlags: ['--enable-priority-and-fairness=false'],
  });
  const { api } = cluster;
  const attributes = cluster.minor >= 34;
  const sequences = new Map();
  const stateOf = (id) =>
    sequences.get(id) ?? sequences.set(id, { objects: new Map(), uids: new Map(), changes: 0 }).get(id);
  const keyOf = ({ kind, metadata }) => `${kind}/${metadata.name}`;
  const changed = new EventEmitter();
  const attach = instantAttacher(api, { statusOf: (attachment) => attachStatus(side, attachment) });

  function onEvent(type, object) {
    const id = sequenceOf(object);
    if (!id) return;
    const state = stateOf(id);
    const isNew = !state.uids.has(object.metadata.uid);
    if (type === 'DELETED') state.objects.delete(keyOf(object));
    else state.objects.set(keyOf(object), object);
    if (isNew && object.kind !== 'Event') {
      const earlier = [...state.uids.values()].filter((label) => label.startsWith(`${keyOf(object)}#`));
      state.uids.set(object.metadata.uid, `${keyOf(object)}#${earlier.length}`);
    }
    if (object.kind !== 'Event') state.changes++;
    if (object.kind === 'VolumeAttachment') attach(type, object);
    changed.emit(id);
  }

  const side = {
    name,
    api,
    cluster,
    attributes,
    stateOf,
    changed,
    find: (object) => stateOf(sequenceOf(object)).objects.get(keyOf(object)),
    all: (id, kind) => [...stateOf(id).objects.values()].filter((object) => object.kind === kind),
    async stop() {
      side.pulse?.stop();
      await cluster.stop();
    },
  };
  try {
    for (const kind of attributes ? [...KINDS, 'VolumeAttributesClass'] : KINDS) await api.watch(kind, onEvent);
    const others = attributes
      ? [...PROTECTION_AND_EPHEMERAL, 'volumeattributesclass-protection']
      : PROTECTION_AND_EPHEMERAL;
    const controllers = [...UPSTREAM_VOLUME_CONTROLLERS, ...others.map((each) => `${each}-controller`)];
    side.controllers =
      name === 'upstream'
        ? await runUpstream(cluster, controllers)
        : await cluster.run([`--controllers=${controllers}`, '--log-level=warn', ...RATE]);
    await eventually('metrics are served', side.controllers.metrics);
    side.pulse = await startPulse(side);
    return side;
  } catch (error) {
    await side.stop();
    throw error;
  }
}
