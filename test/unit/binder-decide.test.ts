import { expect, test } from '@jest/globals';
import { decideClaim } from '../../controllers/pv-binder/decide-claim.ts';
import { decideVolume } from '../../controllers/pv-binder/decide-volume.ts';
import { FreeVolumes } from '../../controllers/pv-binder/match.ts';
import { PendingClaims } from '../../controllers/pv-binder/pending-claims.ts';
import { DEFAULT_RECYCLERS, recyclerPod } from '../../controllers/pv-binder/recycler-pod.ts';
import { RecyclerRuns } from '../../controllers/pv-binder/recycler-runs.ts';
import { refTo, storesOf, wire } from '../support/objects.ts';
import { virtualClock } from '../support/virtual-clock.ts';

function viewOf(objects, extras) {
  const stores = storesOf(objects);
  const free = new FreeVolumes(stores.volumes.values());
  const recyclerRuns = new RecyclerRuns(virtualClock(), DEFAULT_RECYCLERS);
  return { ...stores, dynamicProvisioning: true, freeMatch: (claim) => free.best(claim), recyclerRuns, ...extras };
}
const outcome = ({ action, wait }) => action?.kind ?? wait?.reason ?? 'settled';

const completed = { metadata: { annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } }, volumeName: 'v' };
const bound = {
  ...completed,
  status: { phase: 'Bound', accessModes: ['ReadWriteOnce'], capacity: { storage: '1Gi' } },
};
const mine = { claimRef: refTo('c'), status: { phase: 'Bound' } };
const classed = { storageClassName: 'k' };
const late = { classes: [wire.storageClass('k', { volumeBindingMode: 'WaitForFirstConsumer' })] };
const isDefault = (name, creationTimestamp) =>
  wire.storageClass(name, {
    metadata: { creationTimestamp, annotations: { 'storageclass.kubernetes.io/is-default-class': 'true' } },
  });

test.each([
  ['a free volume fits', {}, {}, {}, 'reserve-volume'],
  ['the volume is reserved', {}, { claimRef: refTo('c') }, {}, 'mark-volume-bound'],
  ['the volume is Bound', {}, mine, {}, 'complete-claim'],
  ['the claim is completed', completed, mine, {}, 'mark-claim-bound'],
  ['both are Bound', bound, mine, {}, 'settled'],
  ['the volume has grown', bound, { ...mine, size: '2Gi' }, {}, 'settled'],
  ['the modes of the volume changed', bound, { ...mine, accessModes: ['ReadWriteMany'] }, {}, 'mark-claim-bound'],
  ['the volume lost its claimRef', bound, {}, {}, 'reserve-volume'],
  ['the volume is gone', bound, undefined, {}, 'mark-claim-lost'],
  ['it is Lost already', { ...completed, status: { phase: 'Lost' } }, undefined, {}, 'ClaimLost'],
  [
    'the claimRef has no UID',
    { ...completed, status: { phase: 'Lost' } },
    { claimRef: refTo('c', '') },
    {},
    'reserve-volume',
  ],
  ['the claimRef has no UID and another name', bound, { claimRef: refTo('other', '') }, {}, 'mark-claim-lost'],
  ["the claimRef has an earlier claim's UID", bound, { claimRef: refTo('c', 'old') }, {}, 'mark-claim-lost'],
  ['the named volume is missing', { volumeName: 'v' }, undefined, {}, 'VolumeMissing'],
  ['the named volume is too small', { volumeName: 'v', size: '2Gi' }, {}, {}, 'VolumeMismatch'],
  [
    'they name each other, whatever the size',
    { volumeName: 'v', size: '2Gi' },
    { claimRef: refTo('c', '') },
    {},
    'reserve-volume',
  ],
  ['the named volume is taken', { volumeName: 'v' }, { claimRef: refTo('other') }, {}, 'VolumeTaken'],
  ['nothing fits and there is no class', {}, undefined, {}, 'NoMatchingVolume'],
  ['there is a default class', {}, undefined, { classes: [isDefault('k')] }, 'assign-default-class'],
  ['a classless volume beats the default class', {}, {}, { classes: [isDefault('k')] }, 'reserve-volume'],
  ['it asks for no class', { storageClassName: '' }, undefined, { classes: [isDefault('k')] }, 'NoMatchingVolume'],
  ['its class is missing', classed, undefined, {}, 'StorageClassMissing'],
  ['its class has a provisioner', classed, undefined, { classes: [wire.storageClass('k')] }, 'request-provisioning'],
  [
    'the provisioner is in-tree',
    classed,
    undefined,
    { classes: [wire.storageClass('k', { provisioner: 'kubernetes.io/rbd' })] },
    'ProvisionerUnsupported',
  ],
  ['it has no consumer', classed, classed, late, 'WaitForFirstConsumer'],
  ['its pod is unscheduled', classed, classed, { ...late, pods: [wire.pod('p', 'c')] }, 'WaitForPodScheduled'],
  [
    'its pod set nodeName',
    classed,
    classed,
    { ...late, pods: [wire.pod('p', 'c', { nodeName: 'n' })] },
    'SchedulerBypassed',
  ],
])('a claim, when %s', (_, claim, volume, rest, expected) => {
  const view = viewOf({ claims: [wire.claim('c', claim)], volumes: volume && [wire.volume('v', volume)], ...rest });
  expect(outcome(decideClaim(view, 'ns/c'))).toBe(expected);
});

test.each([
  ['Bound', 'Pending', ['reserve-volume', 'VolumeTaken']],
  ['Bound', 'Lost', ['reserve-volume', 'VolumeTaken']],
  ['Lost', 'Lost', ['VolumeContested', 'VolumeContested']],
  ['Pending', 'Lost', ['VolumeContested', 'VolumeContested']],
  ['Bound', 'Bound', ['VolumeContested', 'VolumeContested']],
])('of a %s and a %s claim that both say they had a volume that was made again', (first, second, expected) => {
  const claims = [first, second].map((phase, index) => wire.claim(`c${index}`, { ...completed, status: { phase } }));
  const view = viewOf({ claims: claims.toReversed(), volumes: [wire.volume('v')] });
  expect(['ns/c0', 'ns/c1'].map((key) => outcome(decideClaim(view, key)))).toEqual(expected);
});

test('a waiting claim keeps its place through an edit, and through an offer that it did not take', () => {
  const { claims, volumes } = storesOf({ claims: [wire.claim('z'), wire.claim('a')], volumes: [wire.volume('v')] });
  const [first, second] = claims.values();
  const pending = new PendingClaims();
  [first, second, { ...first, resourceVersion: '2' }].forEach((claim) => pending.add(claim));
  pending.remove('ns/z');
  expect(pending.oldestThatFits(volumes.get('v')).name).toBe('a');
  pending.add(first);
  expect(pending.oldestThatFits(volumes.get('v')).name).toBe('z');
});

test('the newest default class wins, and then the lowest name', () => {
  const classes = [
    isDefault('a', '2030-01-01T00:00:00Z'),
    isDefault('c', '2030-01-02T00:00:00Z'),
    isDefault('b', '2030-01-02T00:00:00Z'),
  ];
  expect(decideClaim(viewOf({ claims: [wire.claim('c')], classes }), 'ns/c').action.className).toBe('b');
});

test('a claim waits, without an event, for a named volume that is being given to another', () => {
  const view = viewOf(
    { claims: [wire.claim('c', { volumeName: 'v' })], volumes: [wire.volume('v')] },
    { assumedFor: () => 'other' },
  );
  expect(decideClaim(view, 'ns/c')).toEqual({ wait: expect.objectContaining({ reason: 'VolumeTaken' }) });
});

test('a claim is not warned about a named volume that is about to be freed', () => {
  const claims = [wire.claim('c', { volumeName: 'v' }), wire.claim('other', { volumeName: 'elsewhere' })];
  const view = viewOf({ claims, volumes: [wire.volume('v', { claimRef: refTo('other') })] });
  expect(decideClaim(view, 'ns/c')).toEqual({ wait: expect.objectContaining({ reason: 'VolumeTaken' }) });
});

const orphan = (policy, more) => ({
  claimRef: refTo('c'),
  persistentVolumeReclaimPolicy: policy,
  status: { phase: 'Released' },
  ...more,
});
const provisionedBy = (name) => ({ metadata: { annotations: { 'pv.kubernetes.io/provisioned-by': name } } });
const nfs = { source: { nfs: { server: 's', path: '/' } } };
const scrubber = (phase, job = 'uid-v/uid-c', changes = {}) => {
  const { metadata, spec } = recyclerPod(wire.volume('v', nfs), job, DEFAULT_RECYCLERS, () => false);
  const pod = { metadata: { ...metadata, ...changes.metadata }, spec: { ...spec, ...changes.spec }, status: { phase } };
  return { pods: [pod] };
};
const held = { deletionTimestamp: '2030-01-01T00:00:00Z', finalizers: ['example.com/hold'] };
const onNode = { nodeName: 'n' };
/** Has a recycler's name, annotation and command, mounts a share of its own, and cannot be deleted. */
const lookAlike = (metadata) =>
  scrubber('Running', 'a/b', { metadata, spec: { ...onNode, volumes: [{ nfs: { server: 's', path: '/mine' } }] } });
const forged = (changes) => scrubber('Succeeded', undefined, changes);
const elsewhere = { claims: [wire.claim('c', { volumeName: 'other' })] };

test.each([
  ['it is new', { status: { phase: 'Pending' } }, {}, 'mark-available'],
  ['its claim names it', mine, { claims: [wire.claim('c', bound)] }, 'settled'],
  ['its claim is gone', mine, {}, 'release'],
  ['its claim was replaced', mine, { claims: [wire.claim('c', { metadata: { uid: 'new' } })] }, 'release'],
  [
    'its claim is about to write its UID back',
    { ...mine, claimRef: refTo('c', '') },
    { claims: [wire.claim('c', bound)] },
    'settled',
  ],
  ...[
    ['Delete', 'Bound', 'v', 'HeldForRestoredClaim'],
    ['Delete', 'Pending', 'v', 'HeldForRestoredClaim'],
    ['Recycle', 'Released', 'v', 'HeldForRestoredClaim'],
    ['Delete', 'Released', 'v', 'ExternalDeletion'],
    ['Delete', 'Bound', 'other', 'release'],
    ['Retain', 'Bound', 'v', 'release'],
  ].map(([persistentVolumeReclaimPolicy, phase, volumeName, expected]) => [
    `it is ${phase} with policy ${persistentVolumeReclaimPolicy}, and a restored claim names ${volumeName}`,
    { ...mine, persistentVolumeReclaimPolicy, status: { phase } },
    { claims: [wire.claim('c', { metadata: { uid: 'new' }, volumeName })] },
    expected,
  ]),
  ['its claim took another volume', mine, elsewhere, 'unbind'],
  [
    'it was made for a claim that took another',
    { ...mine, ...provisionedBy('d'), persistentVolumeReclaimPolicy: 'Delete' },
    elsewhere,
    'release',
  ],
  ['its claim wants Block', mine, { claims: [wire.claim('c', { volumeMode: 'Block' })] }, 'VolumeModeMismatch'],
  ['it is retained', orphan('Retain'), {}, 'Retained'],
  ['a provisioner deletes it', orphan('Delete', provisionedBy('d')), {}, 'ExternalDeletion'],
  ['nothing deletes it', orphan('Delete', nfs), {}, 'mark-failed'],
  ['its plugin has migrated', orphan('Delete', provisionedBy('kubernetes.io/aws-ebs')), {}, 'update-migration'],
  ['it can be recycled', orphan('Recycle', nfs), {}, 'start-recycler'],
  ['it cannot be recycled', orphan('Recycle'), {}, 'mark-failed'],
  ['a pod still uses it', orphan('Recycle', nfs), { pods: [wire.pod('p', 'c')] }, 'RecycleBlocked'],
  ['its scrubber runs', orphan('Recycle', nfs), scrubber('Running'), 'Recycling'],
  ['its scrubber is done', orphan('Recycle', nfs), scrubber('Succeeded'), 'finish-recycling'],
  [
    "an earlier claim's scrubber is done",
    orphan('Recycle', nfs),
    scrubber('Succeeded', 'uid-v/earlier'),
    'remove-recycler',
  ],
  [
    'it was freed by hand in mid-scrub',
    { ...orphan('Recycle', nfs), claimRef: undefined },
    scrubber('Running'),
    'remove-recycler',
  ],
  [
    "a tenant's pod poses as its recycler",
    orphan('Recycle', nfs),
    forged({ metadata: { namespace: 'ns' } }),
    'start-recycler',
  ],
  ['that pod mounts something else', orphan('Recycle', nfs), forged({ spec: { volumes: [] } }), 'start-recycler'],
  [
    'that pod mounts it, and runs something else',
    orphan('Recycle', nfs),
    forged({ spec: { containers: [{ command: ['true'] }] } }),
    'remove-recycler',
  ],
  ["kube-controller-manager's recycler still runs", orphan('Recycle', nfs), scrubber('Running', ''), 'remove-recycler'],
  [
    "a tenant's pod poses as an old recycler",
    mine,
    scrubber('Running', 'x/y', { metadata: { namespace: 'ns' } }),
    'release',
  ],
  ['it became Retain in mid-scrub', orphan('Retain', nfs), scrubber('Running'), 'remove-recycler'],
  ...[{}, held].flatMap((metadata) =>
    [
      ['is new', { status: { phase: 'Pending' } }, 'mark-available'],
      ['has lost its claim', mine, 'release'],
      ['is to be recycled', orphan('Recycle', nfs), 'start-recycler'],
    ].map(([state, volume, expected]) => [
      `it ${state}, beside a look-alike with ${JSON.stringify(metadata)}`,
      volume,
      lookAlike(metadata),
      expected,
    ]),
  ),
  ['it is retained, beside a look-alike', orphan('Retain', nfs), lookAlike(held), 'Retained'],
  ['it is Available, beside a look-alike', { ...nfs, status: { phase: 'Available' } }, lookAlike(held), 'settled'],
  ['it replaced a volume that is being scrubbed', orphan('Retain', nfs), lookAlike(), 'remove-recycler'],
  [
    'it has lost its claim, and a look-alike mounts it',
    { ...mine, ...nfs },
    scrubber('Running', 'a/b', { metadata: held, spec: onNode }),
    'release',
  ],
  [
    'it is new, and a deleted scrubber may still be erasing it',
    { ...nfs, status: { phase: 'Pending' } },
    scrubber('Running', 'a/b', { metadata: held, spec: onNode }),
    'Recycling',
  ],
  [
    'it is new, and a deleted scrubber was never scheduled',
    { ...nfs, status: { phase: 'Pending' } },
    scrubber('Pending', 'a/b', { metadata: held }),
    'mark-available',
  ],
  [
    'a finalizer holds its failed scrubber',
    orphan('Recycle', { ...nfs, status: { phase: 'Failed' } }),
    scrubber('Failed', undefined, { metadata: held, spec: onNode }),
    'start-recycler',
  ],
])('a volume, when %s', (_, volume, rest, expected) => {
  expect(outcome(decideVolume(viewOf({ volumes: [wire.volume('v', volume)], ...rest }), 'v', 0))).toBe(expected);
});
