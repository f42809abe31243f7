import { diagnose } from '../../controllers/diagnosis/diagnose.ts';
import { Snapshot } from '../../controllers/diagnosis/snapshot.ts';
import { worstFirst } from '../../pkg/findings/finding.ts';
import { diskOf } from './builders.ts';
import { refTo, wire } from './objects.ts';

const NOW = Date.UTC(2030, 0, 1);
export const ago = (minutes) => new Date(NOW - minutes * 60_000).toISOString();
export const COMPLETED = { annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } };
export const BOUND = { phase: 'Bound', accessModes: ['ReadWriteOnce'], capacity: { storage: '1Gi' } };
export const RUNNING = { phase: 'Running', containerStatuses: [{ state: { running: {} } }] };

export const volume = (options) =>
  wire.volume('data', { claimRef: refTo('data'), status: { phase: 'Bound' }, ...options });
export const claim = (options) =>
  wire.claim('data', { metadata: COMPLETED, volumeName: 'data', status: BOUND, ...options });
export const pod = (name, nodeName, { metadata, ...options } = {}) =>
  wire.pod(name, 'data', { nodeName, metadata: { creationTimestamp: ago(1), ...metadata }, ...options });
const DISK = diskOf(volume());
export const MOUNTED = { volumesAttached: [{ name: DISK }], volumesInUse: [DISK] };
export const NOT_READY = { conditions: [{ type: 'Ready', status: 'Unknown' }] };
export const node = (name, status) => wire.node(name, { status });
export const attachment = (nodeName, status = { attached: true }, metadata = {}) =>
  wire.attachment(volume(), node(nodeName), { status, metadata });

/** A pod that runs on node a with its volume. Each case replaces some of the lists. */
export const HEALTHY = {
  pods: [pod('app', 'a', { status: RUNNING })],
  claims: [claim()],
  volumes: [volume()],
  nodes: [node('a', MOUNTED), node('b')],
  csiNodes: [wire.csiNode('a'), wire.csiNode('b')],
  attachments: [attachment('a')],
};

export function snapshotOf(changes, hidden = []) {
  const view = new Snapshot(undefined, { forceDetachAfterMs: 360_000 }, NOW);
  for (const [table, objects] of Object.entries({ ...HEALTHY, ...changes }))
    objects.forEach((each) => (view[table] ?? view.owners[table]).add(each));
  for (const table of view.tables) table.listed.add('');
  for (const table of hidden) view[table].hidden = true;
  return view;
}

export function findingsOf(target, changes, hidden) {
  const [kind, name] = target.split('/');
  const namespace = ['pod', 'pvc'].includes(kind) ? 'ns' : '';
  return worstFirst(diagnose(snapshotOf(changes, hidden), { kind, name, namespace }));
}
