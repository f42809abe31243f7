import { expect, test } from '@jest/globals';
import { stopPods } from '../../pkg/findings/stop-pods.ts';
import { ago, claim, COMPLETED, pod, RUNNING, snapshotOf, volume } from '../support/snapshot.ts';

const ownedBy = (kind, name, apiVersion = 'apps/v1') => ({
  metadata: { ownerReferences: [{ apiVersion, kind, name, controller: true }] },
  status: RUNNING,
});
const owner = (spec, metadata) => [{ metadata: { namespace: 'ns', name: 'db', ...metadata }, spec }];
const ofSet = (spec, metadata) => ({
  pods: [pod('db-2', 'a', ownedBy('StatefulSet', 'db'))],
  statefulset: spec ? owner(spec, metadata) : [],
});
const DELETES = { replicas: 3, persistentVolumeClaimRetentionPolicy: { whenScaled: 'Delete' } };

test.each(
  [
    ['a StatefulSet', ofSet({ replicas: 4 }), /^scale .*=2; wait pod db-2 .* THEN scale .*=4$/, /later pods too/],
    ['one that starts at 2', ofSet({ replicas: 1, ordinals: { start: 2 } }), /^scale .*=0; .* THEN scale .*=1$/],
    [
      'one that deletes claims',
      ofSet(DELETES),
      /^patch .*"whenScaled":"Retain".*; scale .*=2;/,
      /has whenScaled: Delete/,
    ],
    ['one that cannot be read', ofSet(), /^patch .*Retain.*; scale .*=0; .* THEN $/, /may have whenScaled/],
    ["an operator's", ofSet({ replicas: 3 }, ownedBy('Kafka', 'k').metadata), /^scale/, /Kafka k manages it/],
    [
      'a Deployment',
      { pods: [pod('db-x-1', 'a', ownedBy('ReplicaSet', 'db-x'))], deployment: owner({ replicas: 2 }) },
      /^scale deployment db .*=0; wait .* THEN scale .*=2$/,
    ],
    ['a Job', { pods: [pod('j-1', 'a', ownedBy('Job', 'j', 'batch/v1'))] }, /^patch job j .*true.* THEN patch .*false/],
    [
      'a custom kind of a built-in name',
      { pods: [pod('db-2', 'a', ownedBy('StatefulSet', 'db', 'apps.example.com/v1'))] },
      /^wait pod db-2 [^;]* THEN $/,
      /through that StatefulSet/,
    ],
    ['nothing', {}, /^patch pod app .*dry-run.*; delete pod app .* THEN create -f pod-app.json$/, /no owner/],
    [
      'nothing, and its claim is being deleted',
      {
        claims: [claim({ metadata: { ...COMPLETED, deletionTimestamp: ago(1) } })],
        volumes: [volume({ persistentVolumeReclaimPolicy: 'Delete' })],
      },
      /^patch pv data .*Retain.*; delete pod app/,
    ],
  ].map(([what, changes, steps, how = /./]) => [what, changes, steps, how]),
)('a pod is kept stopped when its owner is %s', (_, changes, steps, how) => {
  const view = snapshotOf(changes);
  const plan = stopPods(view, [...view.pods.values()], 'keep-stopped');
  const text = (list) => list.map(({ args }) => args.join(' ')).join('; ');
  expect(`${text(plan.stop)} THEN ${text(plan.resume)}`).toMatch(steps);
  expect(plan.how).toMatch(how);
});

test('a pod is replaced by deleting it, and never by scaling', () => {
  const view = snapshotOf(ofSet(DELETES));
  expect(stopPods(view, [...view.pods.values()], 'replace')).toMatchObject({
    stop: [{ args: ['delete', 'pod', 'db-2', '-n', 'ns', '--wait=false'] }],
    resume: [],
  });
});
