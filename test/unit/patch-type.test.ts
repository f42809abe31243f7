import { expect, test } from '@jest/globals';
import { patchType } from '../../pkg/kube/patch-type.ts';
import { NODES, VOLUME_SNAPSHOTS } from '../../pkg/model/resources.ts';

test.each([
  ['scalars and removals', { metadata: { annotations: { a: null } }, spec: { claimRef: { uid: 'u' } } }],
  ['access modes', { status: { accessModes: ['ReadWriteOnce'], capacity: { storage: '1Gi' } } }],
])('a patch of %s goes as a strategic one', (_, patch) =>
  expect(patchType(NODES, patch)).toBe('application/strategic-merge-patch+json'),
);

test.each([
  ['finalizers, which would be added to', { metadata: { finalizers: ['a'] } }],
  ['an empty list, which would change nothing', { status: { conditions: [] } }],
  ["a driver's key that looks like a directive", { status: { attachmentMetadata: { $patch: 'delete' } } }],
])('a patch with %s goes as a plain one', (_, patch) =>
  expect(patchType(NODES, patch)).toBe('application/merge-patch+json'),
);

test('a custom resource, which refuses a strategic patch, gets a plain one', () =>
  expect(patchType(VOLUME_SNAPSHOTS, { metadata: { labels: { a: 'b' } } })).toBe('application/merge-patch+json'));
