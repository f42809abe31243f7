import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { create, patch, play, provisionedBy, remove, setStatus } from '../parity/actions.ts';
import * as make from '../parity/objects.ts';
import { PV, PVC, SOURCES } from '../parity/objects.ts';
import { startComparison } from '../parity/run.ts';
import { sampleOf } from '../support/cluster.ts';
import { eventually } from '../support/wait.ts';
import { OUT_OF_SERVICE } from '../support/world.ts';

// Small cases against the real kube-controller-manager. `npm run parity` plays random ones.

let comparison;
beforeAll(async () => void (comparison = await startComparison()), 300_000);
afterAll(() => comparison?.stop());

const nodes = ['n0', 'n1'].flatMap((name) => [create(make.node(name)), create(make.csiNode(name))]);
const bound = (options) => [
  [...nodes, create(make.plainDriver), create(make.volume('v', options))],
  [create(make.claim('c', { volumeName: '@-v' }))],
];
const start = (name, node, source = make.uses('c')) => [create(make.pod(name, node, [source]))];
const stuck = (name) => [
  setStatus('Pod', name, { containerStatuses: [{ name: 'app', image: 'app', imageID: '', state: { running: {} } }] }),
  remove('Pod', name, 3600),
];
const each = (cases, title, body) => test.concurrent.each(Object.entries(cases))(title, body, 300_000);

async function agree(steps) {
  const result = await comparison.run({ steps });
  expect(result.differences).toBeUndefined();
  return result;
}

each(
  {
    'a volume whose driver needs no attach counts as in use': [
      ...bound({ source: SOURCES.csiWithoutAttach('d') }),
      start('p', 'n0'),
    ],
    'an iSCSI volume is reported with no VolumeAttachment': [
      ...bound({ source: SOURCES.iscsi('d') }),
      start('p', 'n0'),
    ],
    'a failed volume tells of a pod that comes later': [
      ...bound({ persistentVolumeReclaimPolicy: 'Recycle' }),
      [remove(PVC, 'c')],
      start('p', 'n0'),
    ],
  },
  'as upstream: %s',
  (_name, steps) => agree(steps),
);

each(
  {
    'reserved-first': [
      [
        create(make.volume('free')),
        create(make.volume('kept', { accessModes: [make.RWO, make.RWX], claimRef: { namespace: '@', name: 'c' } })),
      ],
      [create(make.claim('c'))],
    ],
    'one-attachment': [
      ...bound(),
      start('p', 'n0'),
      [play('stall', 'Node', 'n0', { on: true })],
      [remove('Pod', 'p')],
      start('q', 'n1'),
      [play('failDetach', 'Node', 'n0')],
    ],
    'deleted-node': [...bound(), start('p', 'n0', SOURCES.fc('d')), [remove('Node', 'n0')], start('q', 'n0')],
    'dead-pod': [
      ...bound(),
      start('p', 'n0'),
      stuck('p'),
      [setStatus('Node', 'n0', { conditions: [{ type: 'Ready', status: 'Unknown' }] })],
      [patch('Node', 'n0', { spec: { taints: [OUT_OF_SERVICE] } })],
    ],
    'deletion-finalizer': [
      [
        create(
          make.volume('v', {
            metadata: { annotations: provisionedBy('kubernetes.io/host-path') },
            source: SOURCES.hostPath('d'),
            persistentVolumeReclaimPolicy: 'Delete',
          }),
        ),
      ],
      [remove(PV, 'v')],
    ],
    'changed-scrub': [
      // Not nfs, as in the test below: upstream mixes up two scrubs of one type.
      ...bound({ source: SOURCES.hostPath('d'), persistentVolumeReclaimPolicy: 'Recycle' }),
      [remove(PVC, 'c')],
      [patch(PV, 'v', { spec: { claimRef: null } })],
    ],
  },
  'deliberately unlike upstream: %s',
  async (name, steps) => expect(await comparison.run({ steps, parts: true })).toMatchObject({ divergence: name }),
);

test.concurrent(
  'Portworx on a node that does not list it as migrated is attached, as upstream does from 1.36',
  async () => {
    const steps = [[create(make.node('n0'))], start('p', 'n0', SOURCES.portworx('d'))];
    if (comparison.minor >= 36) await agree(steps);
    else expect(await comparison.run({ steps, parts: true })).toMatchObject({ divergence: 'csi-node' });
  },
  300_000,
);

test.concurrent(
  'a scrub has the same pod and the same outcome, even if a pod comes for the old claim meanwhile',
  async () => {
    const source = SOURCES.nfs('d');
    const steps = [
      ...bound({ source, persistentVolumeReclaimPolicy: 'Recycle' }),
      [remove(PVC, 'c')],
      start('late', 'n0'),
      [play('scrub', 'Pod', '')],
    ];
    const { id } = await agree(steps);
    for (const side of comparison.sides) expect(side.all(id, PV)[0].status.phase).toBe('Available');
  },
);

test.concurrent('the phrases that people search for are in both sets of events', async () => {
  const { id } = await agree([
    ...bound(),
    [create(make.storageClass('b', { provisioner: 'kubernetes.io/rbd' }))],
    [create(make.claim('missing')), create(make.claim('unknown', { storageClassName: '@-b' }))],
    start('p', 'n0'),
    start('q', 'n1'),
  ]);
  for (const side of comparison.sides) {
    const messages = side.all(id, 'Event').map(({ message }) => message);
    for (const phrase of [
      `storageclass.storage.k8s.io "${id}-a" not found`,
      'no volume plugin matched',
      `AttachVolume.Attach succeeded for volume "${id}-v" `,
      `Multi-Attach error for volume "${id}-v" Volume is already used by pod(s) p`,
    ])
      expect(messages.join('\n')).toContain(phrase);
  }
});

test.concurrent('series that name a plugin have the same labels', async () => {
  await agree([
    ...bound({ source: SOURCES.portworx('d') }),
    start('p', 'n0', SOURCES.cinder('d')),
    [remove('Pod', 'p')],
  ]);
  for (const side of comparison.sides)
    await eventually(`${side.name} has the series`, async () => {
      const text = await side.controllers.metrics();
      const detach = { operation_name: 'volume_detach', volume_plugin: 'kubernetes.io/csi:cinder.csi.openstack.org' };
      const hasPortworx = side.name === 'ours' || comparison.minor < 36;
      return (
        sampleOf(text, 'storage_operation_duration_seconds_count', { ...detach, migrated: 'true' }) &&
        sampleOf(text, 'pv_collector_total_pv_count', {
          plugin_name: hasPortworx ? 'kubernetes.io/portworx-volume' : 'N/A',
        })
      );
    });
});
