import { expect, test } from '@jest/globals';
import { decideUnused } from '../../controllers/protection/decide-unused.ts';
import { storesOf, wire } from '../support/objects.ts';

const NOW = Date.UTC(2030, 0, 1);
const RESIZING = { type: 'Resizing', status: 'True' };
const user = (phase) => wire.pod('app', 'app-data', { status: { phase } });
const ephemeral = { ...user('Running'), spec: { containers: [], volumes: [{ name: 'data', ephemeral: {} }] } };
const owned = { ownerReferences: [{ uid: 'uid-app', controller: true }] };

function decide({ unused, pods = [], phase = 'Bound', metadata, addsCondition = true }) {
  const conditions = [RESIZING, ...(unused ? [{ type: 'Unused', status: unused }] : [])];
  const claims = [wire.claim('app-data', { metadata, status: { phase, conditions } })];
  return decideUnused({ ...storesOf({ claims, pods }), addsCondition }, 'ns/app-data', NOW).action;
}

test.each([
  ['no pod', {}, 'mark-unused'],
  ['a pod that is not scheduled', { pods: [user('Pending')] }, 'mark-used'],
  ['a finished pod', { unused: 'False', pods: [user('Succeeded')] }, 'mark-unused'],
  ['a pod that owns the ephemeral claim', { pods: [ephemeral], metadata: owned }, 'mark-used'],
  ['a pod that does not own it', { pods: [ephemeral] }, 'mark-unused'],
  ['still unused', { unused: 'True' }, undefined],
  ['still used', { unused: 'False', pods: [user('Running')] }, undefined],
  ['not bound', { phase: 'Pending' }, undefined],
  ['being deleted', { metadata: { deletionTimestamp: '2030-01-01T00:00:00Z' } }, undefined],
  ['the feature is off', { addsCondition: false }, undefined],
  ['off, with a stale condition', { addsCondition: false, unused: 'True', pods: [user('Running')] }, 'mark-used'],
])('%s', (_case, given, kind) => expect(decide(given)?.kind).toBe(kind));

test('the condition is replaced, and the others stay', () => {
  expect(decide({ unused: 'False' }).conditions).toMatchObject([
    RESIZING,
    { type: 'Unused', status: 'True', reason: 'NoPodsUsingPVC', lastTransitionTime: '2030-01-01T00:00:00Z' },
  ]);
});
