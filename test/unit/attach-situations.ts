import { decideVolumeOnNode } from '../../controllers/attach-detach/decide.ts';
import { Store } from '../../pkg/cache/store.ts';
import { projectAttachment } from '../../pkg/model/attachment.ts';
import { projectNode } from '../../pkg/model/node.ts';
import { refTo, storesOf, wire } from '../support/objects.ts';
import { attachmentRef, diskOf, MANAGED, OUT_OF_SERVICE } from '../support/world.ts';

export const NOW = Date.UTC(2030, 0, 1);
export const TIMEOUT_S = 360;
export const ago = (seconds) => (seconds === undefined ? undefined : new Date(NOW - seconds * 1000).toISOString());
export const VOLUME = wire.volume('data', { claimRef: refTo('data'), storageClassName: 'class' });
export const DISK = diskOf(VOLUME);
export const classWith = (policy, failoverAfter) => {
  const annotations = {
    'volume-controllers/force-detach-after': policy,
    'volume-controllers/failover-after': failoverAfter,
  };
  return wire.storageClass('class', { metadata: { annotations } });
};
/** The condition that the failover controller leaves during an outage that began so many seconds ago. */
export const markOf = (seconds) => ({
  type: 'volume-controllers/FailingOver',
  status: 'True',
  lastProbeTime: ago(seconds),
});

const TERMINATING = { deletionTimestamp: ago(0), deletionGracePeriodSeconds: 30 };
const RUNNING = { phase: 'Running', containerStatuses: [{ state: { running: {} } }] };
export const PODS = {
  pending: {},
  running: { status: RUNNING },
  terminating: { metadata: TERMINATING, status: RUNNING },
  'terminating, never reported': { metadata: TERMINATING },
  'force-deleted': { metadata: { ...TERMINATING, deletionGracePeriodSeconds: 0 }, status: RUNNING },
  marked: { status: { ...RUNNING, conditions: [markOf(60)] } },
  'marked and deleted': { metadata: TERMINATING, status: { ...RUNNING, conditions: [markOf(60)] } },
  finished: { status: { phase: 'Succeeded' } },
};
const DELETING = { deletionTimestamp: ago(29), finalizers: ['external-attacher/example'] };
const LONG_DELETING = { ...DELETING, deletionTimestamp: ago(31) };
const FAILING = { attached: true, detachError: { message: 'timeout' } };
export const ATTACHMENTS = {
  attaching: { status: { attached: false } },
  failed: { status: { attached: false, attachError: { message: 'no slot' } } },
  attached: { status: { attached: true } },
  detaching: { metadata: DELETING, status: { attached: true } },
  stuck: { metadata: DELETING, status: FAILING },
  'long detaching': { metadata: LONG_DELETING, status: { attached: true } },
  'long stuck': { metadata: LONG_DELETING, status: FAILING },
  'held by a fencer': { metadata: { ...LONG_DELETING, finalizers: ['example.com/fence'] }, status: FAILING },
};

export function nodeOf(
  name,
  { ready = true, status = ready ? 'True' : 'Unknown', readyFor, fenced, listed, inUse, createdAgo },
) {
  return projectNode({
    metadata: { name, creationTimestamp: ago(createdAgo), annotations: { [MANAGED]: 'true' } },
    spec: { taints: fenced ? [OUT_OF_SERVICE] : [] },
    status: {
      conditions: [{ type: 'Ready', status, lastTransitionTime: ago(readyFor) }],
      volumesAttached: listed ? [{ name: DISK }] : [],
      volumesInUse: inUse ? [DISK] : [],
    },
  });
}

function attachmentOf(nodeName, side) {
  const { attachment, strandedFor, goneFor, lastSeen, declared, declaredAgo, recordedPolicy, foreign } = side;
  const { metadata, status } = ATTACHMENTS[attachment];
  const record = {
    ...{
      volume: DISK,
      claims: ['ns/data'],
      pods: [`uid-on-${nodeName}`],
      class: 'class',
      forceDetachAfter: recordedPolicy,
    },
    ...{ strandedSince: ago(strandedFor), nodeDeletedAt: ago(goneFor), nodeLastSeen: lastSeen },
    // Unless its age is given, a leader has accepted the declaration in the present outage.
    ...{ declared: Boolean(declared) && declaredAgo === undefined, outage: ago(side.readyFor) },
    ...side.record,
  };
  const annotations = {
    'volume-controllers/attachment': JSON.stringify(record),
    'volume-controllers/safe-to-detach': String(declared),
  };
  const name = foreign ? 'foreign' : attachmentRef(VOLUME, { metadata: { name: nodeName } }).metadata.name;
  const spec = { attacher: VOLUME.spec.csi.driver, nodeName, source: { persistentVolumeName: 'data' } };
  const fieldsV1 = { 'f:metadata': { 'f:annotations': { 'f:volume-controllers/safe-to-detach': {} } } };
  const managedFields = [{ manager: 'kubectl-annotate', time: ago(declaredAgo), fieldsV1 }];
  const finalizers = side.neverUnpublished ? [] : DELETING.finalizers;
  return projectAttachment({ metadata: { name, annotations, managedFields, finalizers, ...metadata }, spec, status });
}

/** One disk and two nodes. `here` describes node a and the cluster, and `here.other` describes node b. */
export function viewOf(here) {
  const { other = {}, policy, removed = [], shared, disabled, failoverAfter, failsOver = true, brake } = here;
  const sides = Object.entries({ a: here, b: other });
  const volume = shared ? { ...VOLUME, spec: { ...VOLUME.spec, accessModes: ['ReadWriteMany'] } } : VOLUME;
  return {
    ...storesOf({
      volumes: removed.includes('volume') ? [] : [volume],
      claims: removed.includes('claim') ? [] : [wire.claim('data', { volumeName: 'data', status: { phase: 'Bound' } })],
      classes: removed.includes('class') ? [] : [classWith(policy, failoverAfter)],
      pods: sides.flatMap(([nodeName, { pod }]) =>
        pod ? wire.pod(`on-${nodeName}`, 'data', { nodeName, ...PODS[pod] }) : [],
      ),
    }),
    nodes: new Store(sides.flatMap(([name, side]) => (side.goneFor === undefined ? nodeOf(name, side) : []))),
    attachments: new Store(sides.flatMap(([name, side]) => (side.attachment ? attachmentOf(name, side) : []))),
    drivers: new Store(),
    failsOver,
    brake,
    forceDetachAfterMs: disabled ? 'disabled' : (here.timeout ?? TIMEOUT_S * 1000),
  };
}

export const decide = (view, node = 'a') => decideVolumeOnNode(view, { node, disk: DISK }, NOW);
export const summary = ({ action, entry, wait }) =>
  [action?.kind, action?.force, entry?.change, wait?.reason].filter(Boolean).join(' ') || 'settled';

export const ATTACHED = { attachment: 'attached' };
export const MOUNTED = { ...ATTACHED, listed: true, inUse: true };
export const STRANDED = { ...ATTACHED, inUse: true, ready: false, strandedFor: TIMEOUT_S };
export const wantedHere = (other) => ({ pod: 'pending', other });
