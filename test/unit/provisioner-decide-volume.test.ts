import { describe, expect, test } from '@jest/globals';
import { decideVolume } from '../../controllers/csi-provisioner/decide-volume.ts';
import { Attachments, Claims, Volumes } from '../../pkg/model/kinds.ts';
import { refTo, storeOf, wire } from '../support/objects.ts';

const DRIVER = 'd.example.com';
const DELETED = { deletionTimestamp: '2030-01-01T00:00:00Z' };

describe('a volume', () => {
  const FINALIZERS = { finalizers: ['external-provisioner.volume.kubernetes.io/finalizer'] };
  const csi = { driver: DRIVER, volumeHandle: 'h' };
  const volume = (name, phase = 'Released', more = {}) =>
    wire.volume(name, {
      source: { csi },
      claimRef: refTo(name),
      persistentVolumeReclaimPolicy: 'Delete',
      status: { phase },
      ...more,
    });
  const RETAIN = { persistentVolumeReclaimPolicy: 'Retain' };
  const madeBy = (name) => ({ metadata: { annotations: { 'pv.kubernetes.io/provisioned-by': name } } });

  test.each([
    ['is static and Released', [volume('v')], {}, 'delete'],
    ["is another provisioner's", [volume('v', 'Released', madeBy('other'))], {}, 'settled'],
    [
      "is ours by name and another driver's disk",
      [volume('v', 'Released', { ...madeBy(DRIVER), source: { csi: { ...csi, driver: 'x' } } })],
      {},
      'CannotDelete',
    ],
    ['is Bound', [volume('v', 'Bound')], {}, 'protect'],
    ['is retained', [volume('v', 'Released', { ...RETAIN, metadata: FINALIZERS })], {}, 'unprotect'],
    [
      'is being deleted without the finalizer',
      [volume('v', 'Released', { metadata: { ...DELETED, finalizers: [] } })],
      {},
      'settled',
    ],
    ['is being deleted with it', [volume('v', 'Released', { metadata: { ...DELETED, ...FINALIZERS } })], {}, 'delete'],
    ['is being taken back', [volume('v', 'Released', { claimRef: refTo('v', '') })], {}, 'settled'],
    ['is attached', [volume('v')], { attachments: [wire.attachment(volume('v'), wire.node('a'))] }, 'StillAttached'],
    [
      'has a restored claim',
      [volume('v')],
      { claims: [wire.claim('v', { volumeName: 'v', metadata: { uid: 'new' } })] },
      'HeldForRestoredClaim',
    ],
    [
      'has a new claim of the same name',
      [volume('v')],
      { claims: [wire.claim('v', { metadata: { uid: 'new' } })] },
      'delete',
    ],
    ["is named by a stranger's claim", [volume('v')], { claims: [wire.claim('x', { volumeName: 'v' })] }, 'delete'],
    ['has a bound twin', [volume('v'), volume('w', 'Bound')], {}, 'DiskShared'],
    ['has a released twin', [volume('v'), volume('w')], {}, 'delete'],
    ['has a twin that retains', [volume('v'), volume('w', 'Released', RETAIN)], {}, 'leave-disk'],
  ])('that %s', (_, volumes, { claims = [], attachments = [] }, expected) => {
    const view = {
      driver: DRIVER,
      volumes: storeOf(Volumes, ...volumes),
      claims: storeOf(Claims, ...claims),
      attachments: storeOf(Attachments, ...attachments),
    };
    const { action, wait } = decideVolume(view, 'v');
    expect(action?.kind ?? wait?.reason ?? 'settled').toBe(expected);
  });
});
