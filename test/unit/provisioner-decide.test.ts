import { describe, expect, test } from '@jest/globals';
import { decideClaim } from '../../controllers/csi-provisioner/decide-claim.ts';
import { orderFor, volumeFor } from '../../controllers/csi-provisioner/decide-order.ts';
import { decideSource, snapshotSource } from '../../controllers/csi-provisioner/decide-source.ts';
import { placesOf } from '../../controllers/csi-provisioner/decide-topology.ts';
import { LabelledNodes, ProvisionerClasses } from '../../controllers/csi-provisioner/view.ts';
import { CsiClaims } from '../../pkg/model/csi-claim.ts';
import { CsiVolumes } from '../../pkg/model/csi-volume.ts';
import { CsiNodes } from '../../pkg/model/kinds.ts';
import { refTo, storeOf, wire } from '../support/objects.ts';

const DRIVER = 'd.example.com';
const P = 'csi.storage.k8s.io/';
const NAME = 'pvc-uid-c';
const KEY = 'ns/c uid-c';
const HELD = { finalizers: [`provisioning.volume-controllers/${DRIVER}`] };
const DELETED = { ...HELD, deletionTimestamp: '2030-01-01T00:00:00Z' };
const LATE = { volumeBindingMode: 'WaitForFirstConsumer' };
const CLONING = 'provisioner.storage.kubernetes.io/cloning-protection';
const CLONE = { dataSource: { kind: 'PersistentVolumeClaim', name: 'src' } };

function claim({ metadata, node, name = 'c', driver = DRIVER, ...spec } = {}) {
  const annotations = {
    'volume.kubernetes.io/storage-provisioner': driver,
    'volume.kubernetes.io/selected-node': node,
  };
  const all = { ...metadata, annotations: { ...annotations, ...metadata?.annotations } };
  return wire.claim(name, { storageClassName: 'sc', metadata: all, ...spec });
}

const source = (metadata, spec) => ({
  claims: [wire.claim('src', { volumeName: 'src', status: { phase: 'Bound' }, metadata, ...spec })],
  volumes: [wire.volume('src', { claimRef: refTo('src') })],
});

/** `zones` has a node for each letter, named after its zone. */
function viewOf({ own = {}, claims = [], volumes = [], fields = {}, zones, attempt, settings, driver = DRIVER } = {}) {
  const nodes = [...(zones ?? '')].map((zone) => wire.node(zone, { metadata: { labels: { zone } } }));
  const csiNodes = [...'abc'].map((name) =>
    wire.csiNode(name, { drivers: [{ name: driver, topologyKeys: ['zone'] }] }),
  );
  const capabilities = ['CREATE_DELETE_VOLUME', 'CLONE_VOLUME', 'CREATE_DELETE_SNAPSHOT'];
  return {
    driver,
    capabilities: { controller: new Set(capabilities) },
    settings: {
      ...{ namePrefix: 'pvc', uidLength: -1, defaultFsType: '', immediateTopology: true, usesAttributesClasses: true },
      ...{ preventModeConversion: true, infeasibleRetryMs: 1000, ...settings },
    },
    claims: storeOf(CsiClaims, own && claim({ driver, ...own }), ...claims),
    volumes: storeOf(CsiVolumes, ...volumes),
    classes: storeOf(ProvisionerClasses, fields && wire.storageClass('sc', fields)),
    places:
      zones === undefined
        ? undefined
        : placesOf(driver, storeOf(LabelledNodes, ...nodes), storeOf(CsiNodes, ...csiNodes)),
    attempts: new Map(attempt && [[KEY, { claim: CsiClaims.project(claim()), ...attempt }]]),
  };
}

function orderOf(options) {
  const view = viewOf(options);
  return orderFor(view, [...view.claims.values()][0], view.classes.get('sc'));
}

const outcomeOf = ({ action, wait }) => {
  if (action?.kind === 'create') return action.isWanted ? 'create' : 'find';
  return action?.kind ?? wait?.reason ?? 'settled';
};

describe('a claim', () => {
  const order = orderOf();
  const onA = orderOf({ own: { node: 'a' }, zones: 'abc' });
  const sent = { inDoubt: true, order };
  const made = (more) => ({ ...sent, made: { order, disk: { volumeId: 'h' }, ...more } });
  const refusal = (code, more) => ({ code, order, at: 0, count: 1, ...more });
  const retaining = orderOf({ fields: { reclaimPolicy: 'Retain' } });
  const taken = { inDoubt: false, refusal: refusal('AlreadyExists') };
  const own = wire.volume(NAME, { claimRef: refTo('c') });
  const other = wire.volume('other');
  const inZone = (zone) => made({ order: onA, disk: { volumeId: 'h', accessibleTopology: [{ segments: { zone } }] } });

  test.each([
    ['is new', {}, 'create'],
    ["is another driver's", { own: { driver: 'other' } }, 'settled'],
    ["names us, with another driver's class", { fields: { provisioner: 'other' } }, 'settled'],
    ['has no class', { fields: null }, 'settled'],
    ['waits for a node', { fields: LATE }, 'settled'],
    ['has a selector', { own: { selector: {} } }, 'CannotProvision'],
    ['is left to a populator', { own: { dataSource: { apiGroup: 'x.io', kind: 'Y', name: 'z' } } }, 'settled'],
    [
      'names a source elsewhere',
      { own: { dataSourceRef: { ...CLONE.dataSource, namespace: 'x' } } },
      'CannotProvision',
    ],
    [
      'needs an attributes class of a driver without them',
      { own: { volumeAttributesClassName: 'x' } },
      'CannotProvision',
    ],
    ['has its volume', { volumes: [own] }, 'settled'],
    ["has the name of another's volume", { volumes: [wire.volume(NAME, { claimRef: refTo('x') })] }, 'CannotProvision'],
    ['has its volume and the finalizer', { own: { metadata: HELD }, volumes: [own] }, 'release-claim'],
    ['was only ever refused', { own: { metadata: DELETED }, attempt: { inDoubt: false } }, 'release-claim'],
    [
      'was called invalid',
      { attempt: { inDoubt: false, refusal: refusal('InvalidArgument') } },
      'ProvisioningInfeasible',
    ],
    [
      'was called invalid long ago',
      { attempt: { inDoubt: false, refusal: refusal('InvalidArgument', { at: -1000 }) } },
      'create',
    ],
    ['has a disk', { attempt: made() }, 'save'],
    ['has a faulty disk', { attempt: made({ isUnusable: true }) }, 'discard'],
    ['is deleted, in doubt', { own: { metadata: DELETED }, attempt: sent }, 'find'],
    ['is gone with its class, in doubt', { own: null, fields: null, attempt: sent }, 'find'],
    [
      'is gone, and long refused',
      { own: null, attempt: { ...sent, refusal: refusal('Internal', { count: 10 }) } },
      'report-leak',
    ],
    [
      'is held, and long refused',
      { own: { metadata: DELETED }, attempt: { ...sent, refusal: refusal('Internal', { count: 99 }) } },
      'find',
    ],
    ['is gone, with a disk that its class retains', { own: null, attempt: made({ order: retaining }) }, 'save'],
    ['is gone, and the driver had a disk of its name', { own: null, attempt: taken }, 'report-leak'],
    ['is gone, with a disk', { own: null, attempt: made() }, 'discard'],
    ['is gone, and its volume may land', { own: null, attempt: made({ unansweredAt: 0 }) }, 'save'],
    ['is gone, and its volume came and went', { own: null, attempt: { ...made(), hadVolume: true } }, 'release-claim'],
    [
      'is gone, and a volume names its disk',
      { own: null, attempt: made(), volumes: [wire.volume('h')] },
      'release-claim',
    ],
    ['was deleted under no leader', { own: { metadata: DELETED } }, 'find'],
    ['was deleted with its class under no leader', { own: { metadata: DELETED }, fields: null }, 'report-leak'],
    ['was bound elsewhere under no leader', { own: { metadata: HELD, volumeName: 'other' }, volumes: [other] }, 'find'],
    ['has lost its own volume', { own: { metadata: DELETED, volumeName: NAME } }, 'report-leak'],
    ['has lost another volume', { own: { metadata: DELETED, volumeName: 'other' } }, 'report-leak'],
    ['has a copied finalizer', { own: { metadata: DELETED, driver: 'other' } }, 'release-claim'],
    ['has a node that is gone', { own: { node: 'a' }, zones: 'bc' }, 'reschedule'],
    ['has a node with no CSINode', { own: { node: 'd' }, zones: 'd' }, 'reschedule'],
    ['has a node that is gone, and no topology', { own: { node: 'a' } }, 'create'],
    [
      'has a node that went during the call',
      { own: { node: 'a' }, zones: 'bc', attempt: { ...sent, order: onA } },
      'reschedule',
    ],
    ['has lost that node', { zones: 'bc', attempt: { ...sent, order: onA } }, 'create'],
    ['has a disk that no node is left to reach', { own: { node: 'a' }, zones: 'bc', attempt: inZone('a') }, 'discard'],
    ['has a disk near no node with the driver', { own: { node: 'a' }, zones: 'bd', attempt: inZone('d') }, 'discard'],
    ['has a disk that another node can reach', { own: { node: 'a' }, zones: 'bc', attempt: inZone('b') }, 'save'],
    [
      'has a full node',
      {
        own: { node: 'a' },
        zones: 'a',
        attempt: { inDoubt: false, refusal: refusal('ResourceExhausted', { order: onA }) },
      },
      'reschedule',
    ],
    ['is a clone', { own: CLONE, ...source() }, 'create'],
    ['is a clone of nothing', { own: CLONE }, 'CannotProvision'],
    ['is a smaller clone', { own: CLONE, ...source({}, { size: '2Gi' }) }, 'CannotProvision'],
    ['is a clone of a block device', { own: CLONE, ...source({}, { volumeMode: 'Block' }) }, 'CannotProvision'],
    [
      "is a clone of a claim that only names another's volume",
      { own: CLONE, ...source({ uid: 'forged' }) },
      'CannotProvision',
    ],
    ['is a clone of a deleted claim', { own: CLONE, ...source(DELETED) }, 'CannotProvision'],
    [
      'is a clone of a deleted claim that is held',
      { own: CLONE, ...source({ ...DELETED, finalizers: [CLONING] }) },
      'create',
    ],
  ])('that %s', (_, options, expected) => expect(outcomeOf(decideClaim(viewOf(options), KEY, 0))).toBe(expected));

  test.each([
    ['a clone that is pending', CLONE, 'SourceInUse'],
    ['a deleted clone whose call is in doubt', { ...CLONE, metadata: DELETED }, 'SourceInUse'],
    ['a clone that is bound', { ...CLONE, volumeName: NAME }, 'release-source'],
    ['a clone that can never fit', { ...CLONE, size: '1Mi' }, 'release-source'],
    [
      "another namespace's claim",
      { dataSourceRef: { ...CLONE.dataSource, namespace: 'ns' }, metadata: { namespace: 'x' } },
      'release-source',
    ],
  ])('is the source of %s', (_, own, expected) => {
    const view = viewOf({ own, ...source({ finalizers: [CLONING] }) });
    expect(outcomeOf(decideSource(view, new Set(), 'PersistentVolumeClaim ns/src'))).toBe(expected);
  });
});

describe('the request', () => {
  const secret = (name, namespace) => ({ [`${P}secret-name`]: name, [`${P}secret-namespace`]: namespace });
  test.each([
    [{ [`${P}tier`]: 'x' }, /unknown parameter/],
    [{ [`${P}fstype`]: 'a', fsType: 'b' }, /has both/],
    [{ [`${P}node-stage-secret-name`]: 'a' }, /needs both/],
    [{ [`${P}provisioner-secret-name`]: 'a', csiProvisionerSecretName: 'a' }, /has both/],
    [secret('a', '${pvc.name}'), /cannot stand in a secret's namespace/],
    [secret('a', "${pvc.annotations['key']}"), /cannot stand in a secret's namespace/],
    [secret("${pvc.annotations['constructor']}", 'a'), /lacks the annotation/],
    [secret("${pvc.annotations['key']}", 'a'), /not a valid secret name/],
  ])('is not made with %j', (parameters, message) =>
    expect(() => orderOf({ fields: { parameters }, own: { metadata: { annotations: { key: '../x' } } } })).toThrow(
      message,
    ),
  );

  test('has one capability for each access mode', () => {
    const { request } = orderOf({ own: { accessModes: ['ReadWriteOnce', 'ReadOnlyMany'] } });
    expect(request.volumeCapabilities.map(({ accessMode }) => accessMode.mode)).toEqual([
      'SINGLE_NODE_WRITER',
      'MULTI_NODE_READER_ONLY',
    ]);
  });

  const allowing = (...values) => ({ allowedTopologies: [{ matchLabelExpressions: [{ key: 'zone', values }] }] });
  // FNV-1 of "a" is 0x050c5d7e, which leaves 2 when divided by 3.
  test.each([
    ['a selected node', { own: { node: 'b' } }, 'abc bca'],
    ['strict topology', { own: { node: 'b' }, settings: { strictTopology: true } }, 'b b'],
    ['allowed topologies', { own: { node: 'c' }, fields: allowing('c', 'a', 'a') }, 'ac ca'],
    ['a name', { own: { name: 'a' } }, 'abc cab'],
    ['member 0 of a set', { own: { name: 'data-a-0' } }, 'abc cab'],
    ['member 1 of a set', { own: { name: 'logs-a-1' } }, 'abc abc'],
    ['no immediate topology', { settings: { immediateTopology: false } }, ''],
  ])('has the topology for %s', (_, options, expected) => {
    const { accessibilityRequirements = {} } = orderOf({ zones: 'cba', ...options }).request;
    const zones = Object.values(accessibilityRequirements).map((list) =>
      list.map(({ segments }) => segments.zone).join(''),
    );
    expect(zones.join(' ')).toBe(expected);
  });

  test('is not made for a node outside the allowed topologies, or with no node at all', () => {
    expect(() => orderOf({ zones: 'ab', own: { node: 'b' }, fields: allowing('a') })).toThrow(
      'not in the allowedTopologies',
    );
    expect(() => orderOf({ zones: '' })).toThrow('no node has registered');
  });

  const restore = (status, spec, metadata) => () =>
    snapshotSource(
      viewOf(),
      CsiClaims.project(claim()),
      { metadata: refTo('s'), status: { readyToUse: true, restoreSize: '1Gi', ...status } },
      { metadata, spec: { driver: DRIVER, volumeSnapshotRef: refTo('s'), ...spec }, status: { snapshotHandle: 'h' } },
    );
  test.each([
    [restore({ readyToUse: false }), /not ready/],
    [restore({ restoreSize: '2Gi' }), /is larger/],
    [restore({}, { volumeSnapshotRef: refTo('s', 'other') }), /bound to another snapshot/],
    [restore({}, { driver: 'other' }), /not a snapshot of/],
    [restore({}, { sourceVolumeMode: 'Block' }), /allow-volume-mode-change/],
  ])('names no snapshot that does not fit, %#', (attempt, message) => expect(attempt).toThrow(message));

  test('names a snapshot of another mode if its content allows that', () => {
    const annotations = { 'snapshot.storage.kubernetes.io/allow-volume-mode-change': 'true' };
    expect(restore({}, { sourceVolumeMode: 'Block' }, { annotations })()).toEqual({ snapshot: { snapshotId: 'h' } });
  });
});

describe('the new volume', () => {
  const volumeOf = (options, disk) =>
    volumeFor(viewOf(options), CsiClaims.project(claim()), {
      order: orderOf(options),
      disk: { volumeId: 'h', ...disk },
    });

  test("has the driver's size, or the claim's if the driver gives none", () => {
    const sizes = [undefined, String(3 * 2 ** 30)].map(
      (capacityBytes) => volumeOf({}, { capacityBytes }).spec.capacity.storage,
    );
    expect(sizes).toEqual(['1Gi', '3Gi']);
  });

  test('is not made of a clone with no content source', () =>
    expect(() => volumeOf({ own: CLONE, ...source() })).toThrow('no content source'));

  test('of a regional GCE disk can be translated back to its handle', () => {
    const fields = {
      provisioner: 'kubernetes.io/gce-pd',
      parameters: { zones: 'us-c1-b,us-c1-a', fsType: 'xfs', type: 'ssd' },
    };
    const options = { driver: 'pd.csi.storage.gke.io', fields, zones: 'a' };
    const { parameters, accessibilityRequirements } = orderOf(options).request;
    expect(parameters).toEqual({ type: 'ssd' });
    const volume = volumeOf(options, {
      volumeId: 'projects/p/regions/us-c1/disks/d',
      accessibleTopology: accessibilityRequirements.requisite,
    });
    expect(volume.metadata.labels).toEqual({
      'topology.kubernetes.io/zone': 'us-c1-a__us-c1-b',
      'topology.kubernetes.io/region': 'us-c1',
    });
    const stored = JSON.parse(JSON.stringify(volume));
    expect(CsiVolumes.project(stored).spec.csi).toMatchObject({
      volumeHandle: 'projects/UNSPECIFIED/regions/us-c1/disks/d',
      fsType: 'xfs',
    });
  });

  test.each([
    [
      'aws-ebs',
      'ebs.csi.aws.com',
      { iopsPerGB: '3' },
      { iopsPerGB: '3', allowautoiopspergbincrease: 'true' },
      {},
      { awsElasticBlockStore: { volumeID: 'h' } },
    ],
    [
      'azure-disk',
      'disk.csi.azure.com',
      { zone: '1' },
      {},
      { volumeId: '/x/disks/d' },
      { azureDisk: { diskName: 'd', kind: 'Managed' } },
    ],
    [
      'azure-file',
      'file.csi.azure.com',
      {},
      {},
      { volumeId: 'g#a#s' },
      { azureFile: { shareName: 's', secretName: 'azure-storage-account-a-secret' } },
    ],
    ['cinder', 'cinder.csi.openstack.org', { fsType: 'xfs' }, {}, {}, { cinder: { volumeID: 'h', fsType: 'xfs' } }],
    [
      'vsphere-volume',
      'csi.vsphere.vmware.com',
      { Datastore: 'd', other: 'x' },
      { 'datastore-migrationparam': 'd', csimigration: 'true' },
      { volumeContext: { initialvolumefilepath: 'p' } },
      { vsphereVolume: { volumePath: 'p' } },
    ],
    ['portworx-volume', 'pxd.portworx.com', { repl: '2' }, { repl: '2' }, {}, { portworxVolume: { volumeID: 'h' } }],
  ])('of %s is in the in-tree form', (plugin, driver, parameters, sent, disk, spec) => {
    const options = { driver, fields: { provisioner: `kubernetes.io/${plugin}`, parameters } };
    expect(orderOf(options).request.parameters).toEqual(sent);
    expect(volumeOf(options, disk).spec).toMatchObject(spec);
  });
});
