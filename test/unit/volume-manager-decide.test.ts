import { describe, expect, test } from '@jest/globals';
import { decideMount } from '../../controllers/volume-manager/decide-mount.ts';
import { decideInUse, decideRegistration } from '../../controllers/volume-manager/decide-node.ts';
import { attachWait, decideVolume } from '../../controllers/volume-manager/decide-volume.ts';
import { kindsFor, mountKey } from '../../controllers/volume-manager/view.ts';
import { CsiVolumes } from '../../pkg/model/csi-volume.ts';
import { Claims, CsiDrivers } from '../../pkg/model/kinds.ts';
import { diskOf, MANAGED } from '../support/builders.ts';
import { refTo, storeOf, wire } from '../support/objects.ts';

const KINDS = kindsFor('a');
const VOLUME = wire.volume('v');
const DISK = diskOf(VOLUME);
const DRIVER = VOLUME.spec.csi.driver;
const DELETING = { deletionTimestamp: '2030-01-01T00:00:00Z' };

const pod = (name, options) => wire.pod(name, 'c', options);
const attachmentOn = (node, options) => wire.attachment(VOLUME, wire.node(node), options);
const attachment = (status, metadata) => ({ attachments: [attachmentOn('a', { status, metadata })] });
const mountOf = (podName, more) => ({ handle: 'v', podUid: `uid-${podName}`, volumeName: 'v', ...more });

/** By default, pod p on node a uses volume v, which is attached and in both of the Node's lists. Nothing is staged. */
function viewOf({ claim, volume, node = {}, inUse = [DISK], listed = [DISK], record, mounts = [], ...given }) {
  const { pods = [pod('p')], attachments = [attachmentOn('a', { status: { attached: true } })] } = given;
  const status = { volumesInUse: inUse, volumesAttached: listed.map((name) => ({ name })) };
  const claimStatus = { phase: 'Bound', capacity: { storage: '1Gi' }, ...claim?.status };
  return {
    nodeName: 'a',
    driver: DRIVER,
    capabilities: new Set(given.capabilities ?? ['EXPAND_VOLUME']),
    managed: given.managed ?? true,
    dropping: new Set(given.dropping),
    nodes: storeOf(KINDS.nodes, node && wire.node('a', { ...node, status })),
    pods: storeOf(KINDS.pods, ...pods),
    claims: storeOf(Claims, claim !== null && wire.claim('c', { volumeName: 'v', ...claim, status: claimStatus })),
    volumes: storeOf(CsiVolumes, wire.volume('v', { claimRef: refTo('c'), ...volume })),
    attachments: storeOf(KINDS.attachments, ...attachments),
    csiDrivers: storeOf(CsiDrivers, given.csiDriver && wire.csiDriver(DRIVER, given.csiDriver)),
    records: {
      volumes: new Map(record && [['v', { handle: 'v', attachable: true, ...record }]]),
      mounts: new Map(mounts.map((mount) => [mountKey(mount), mount])),
      mountsOf: (handle) => mounts.filter((mount) => mount.handle === handle),
      damageOf: (handle) => (given.damaged && handle === 'v' ? ['v.json'] : []),
    },
  };
}
const outcome = ({ action, wait }) => action?.kind ?? wait?.reason ?? 'settled';

const unused = { pods: [] };
const finished = { pods: [pod('p', { status: { phase: 'Succeeded' } })] };
const attachless = { csiDriver: { attachRequired: false }, inUse: [], listed: [], attachments: [] };
const staged = { record: { stagingPath: 'staging', certain: true } };
const restarted = { record: { stagingPath: 'staging' } };
const foreign = { volume: { source: { csi: { driver: 'other', volumeHandle: 'v' } } } };
const RWX = { accessModes: ['ReadWriteMany'] };

describe('a volume', () => {
  test.each([
    ['all is in place', {}, undefined],
    ['its driver does not attach', attachless, undefined],
    ['the Node is missing', { node: null }, /^NotReportedInUse/],
    ['it is not in volumesInUse', { inUse: [] }, /^NotReportedInUse/],
    ['a write that drops it from volumesInUse may still land', { dropping: [DISK] }, /^NotReportedInUse/],
    ['it has no attachment', { attachments: [] }, /^NotAttached: the volume is not attached yet/],
    ['its attach is under way', attachment({ attached: false }), /^NotAttached: the volume is not attached yet/],
    [
      'its attach failed',
      attachment({ attached: false, attachError: { message: 'no slot' } }),
      /^NotAttached: no slot/,
    ],
    ['its attachment is being deleted', attachment({ attached: true }, DELETING), /^NotAttached/],
    ['it is not in volumesAttached', { listed: [] }, /^NotAttached: the Node does not list/],
    ['no controller writes volumesAttached', { listed: [], managed: false }, undefined],
  ])('waits for its attachment or not, when %s', (_, given, expected) => {
    const wait = attachWait(viewOf(given), 'v');
    expect(wait && [`${wait.reason}: ${wait.message}`, wait.routine]).toEqual(
      expected && [expect.stringMatching(expected), true],
    );
  });

  const selfAttaching = { managed: false, listed: [] };
  const elsewhere = { ...selfAttaching, attachments: [attachmentOn('b')] };
  test.each([
    ['it is attached', {}, 'stage'],
    ['its driver does not attach', attachless, 'stage'],
    ['it is not in volumesInUse', { inUse: [] }, 'NotReportedInUse'],
    ['the controller has yet to attach it', { attachments: [] }, 'NotAttached'],
    ['it is staged', staged, 'settled'],
    ['it is staged and its attachment has gone', { ...staged, attachments: [] }, 'settled'],
    ['it was staged before a restart', restarted, 'stage'],
    ['its record is damaged', { damaged: true }, 'stage'],
    ['the node attaches it', { ...selfAttaching, attachments: [] }, 'attach'],
    ['the node has yet to report it in use', { ...selfAttaching, attachments: [], inUse: [] }, 'NotReportedInUse'],
    ['the node has nothing to attach', { ...selfAttaching, ...attachless }, 'stage'],
    ['the node finds an attachment that it has no record of', selfAttaching, 'attach'],
    ['the node has lost its attachment', { ...selfAttaching, ...staged, attachments: [] }, 'attach'],
    ['the node waits for the attacher', { ...selfAttaching, record: {}, ...attachment({}) }, 'NotAttached'],
    ['the node has attached it', { ...selfAttaching, record: {} }, 'stage'],
    ['another node has it', elsewhere, 'MultiAttach'],
    ['another node has it, and it is ReadWriteMany', { ...elsewhere, volume: RWX }, 'attach'],
    [
      'both nodes have it already',
      {
        ...selfAttaching,
        record: {},
        attachments: ['a', 'b'].map((name) => attachmentOn(name, { status: { attached: true } })),
      },
      'stage',
    ],
  ])('that a pod needs, when %s', (_, given, expected) => {
    expect(outcome(decideVolume(viewOf(given), 'v'))).toBe(expected);
  });

  const unstaged = { ...unused, record: {} };
  test.each([
    ['it has no record', unused, 'settled'],
    ['its claim is not Bound', { claim: { status: { phase: 'Pending' } } }, 'settled'],
    ["it is another driver's", foreign, 'settled'],
    ['its record is damaged', { ...unused, ...staged, damaged: true }, 'DamagedRecord'],
    ['it is still published', { ...unused, ...staged, mounts: [mountOf('p')] }, 'settled'],
    ['it is staged', { ...unused, ...staged }, 'unstage'],
    ['it may be staged', { ...unused, ...restarted }, 'unstage'],
    ['its pod has finished', { ...finished, ...staged }, 'unstage'],
    ['the controller detaches it', unstaged, 'forget'],
    ['the node detaches it', { ...unstaged, managed: false }, 'detach'],
    ['its detach is under way', { ...unstaged, managed: false, ...attachment({}, DELETING) }, 'Detaching'],
    ['its detach is done', { ...unstaged, managed: false, attachments: [] }, 'forget'],
  ])('that no pod needs, when %s', (_, given, expected) => {
    expect(outcome(decideVolume(viewOf(given), 'v'))).toBe(expected);
  });

  test.each([
    [elsewhere, /attached to node b$/],
    [{ ...unused, damaged: true }, /^v\.json cannot be read/],
    [{ ...unstaged, managed: false, ...attachment({ detachError: { message: 'busy' } }, DELETING) }, /^busy$/],
  ])('names what it waits for (%#)', (given, expected) => {
    expect(decideVolume(viewOf(given), 'v').wait.message).toMatch(expected);
  });
});

describe('a mount', () => {
  const decide = (given) => decideMount(viewOf(given), 'uid-p/v');
  const published = { ...staged, mounts: [mountOf('p', { certain: true })] };
  const exclusive = { ...staged, volume: { accessModes: ['ReadWriteOncePod'] } };

  test.each([
    ['the volume is staged', staged, 'publish'],
    ['the volume is not staged', {}, 'settled'],
    ['the volume was staged before a restart', restarted, 'settled'],
    ['the volume has left volumesAttached', { ...staged, listed: [] }, 'settled'],
    ['it is published', published, 'settled'],
    ['it was published before a restart', { ...staged, mounts: [mountOf('p')] }, 'publish'],
    ['its pod is gone', { ...published, ...unused }, 'unpublish'],
    ['its pod has finished', { ...published, ...finished }, 'unpublish'],
    ['its pod was replaced', { ...published, pods: [pod('p', { metadata: { uid: 'new' } })] }, 'unpublish'],
    ['its pod and its record are gone', { ...staged, ...unused }, 'settled'],
    ['its claim is gone under a live pod', { ...published, claim: null }, 'settled'],
    ['its volume now has another handle', { ...staged, mounts: [mountOf('p', { handle: 'old' })] }, 'settled'],
    ['another pod has the volume', { ...staged, mounts: [mountOf('q')] }, 'publish'],
    ['it is the first for a ReadWriteOncePod volume', exclusive, 'publish'],
    ['another pod has the ReadWriteOncePod volume', { ...exclusive, mounts: [mountOf('q')] }, 'InUseByAnotherPod'],
    ['it already had the ReadWriteOncePod volume', { ...exclusive, mounts: [mountOf('q'), mountOf('p')] }, 'publish'],
  ])('when %s', (_, given, expected) => {
    expect(outcome(decide(given))).toBe(expected);
  });

  const grown = { ...published, volume: { size: '3Gi' } };
  const conditions = [{ type: 'FileSystemResizePending', status: 'True' }];
  const resizing = (state, storage, more) => ({
    ...grown,
    claim: { status: { allocatedResourceStatuses: { storage: state }, allocatedResources: { storage }, ...more } },
  });
  const inProgress = resizing('NodeResizeInProgress', '2Gi');
  const readOnly = (name) =>
    pod(name, { volumes: [{ name: 'data', persistentVolumeClaim: { claimName: 'c', readOnly: true } }] });
  const second = (first, mount) => ({
    ...inProgress,
    pods: [first, pod('p')],
    mounts: [mountOf('o', mount), ...published.mounts],
  });
  const doneElsewhere = (claim, record = { bytes: String(2 ** 30) }) => ({
    ...grown,
    claim: { ...RWX, status: { capacity: { storage: '2Gi' } }, ...claim },
    record: { ...staged.record, ...record },
  });
  const notRequired = { annotations: { 'volume.kubernetes.io/node-expansion-not-required': 'true' } };

  test.each([
    ['the resizer has handed over', resizing('NodeResizePending', '2Gi'), 'mark-expanding'],
    ['the claim is marked', inProgress, 'expand 2Gi'],
    ['the claim has no allocated size', resizing('NodeResizeInProgress'), 'expand 3Gi'],
    ['the volume is smaller than the allocated size', resizing('NodeResizeInProgress', '4Gi'), 'settled'],
    ['the resizer is still at work', resizing('ControllerResizeInProgress', undefined, { conditions }), 'settled'],
    ['the node has refused for good', resizing('NodeResizeInfeasible', '2Gi', { conditions }), 'settled'],
    ['an old resizer sets only the condition', resizing(undefined, undefined, { conditions }), 'expand 3Gi'],
    ['the condition is left from a finished resize', resizing(undefined, '2Gi', { conditions }), 'settled'],
    ['the driver cannot expand', { ...inProgress, capabilities: [] }, 'DriverCannotExpand'],
    ['its pod mounts it read-only', { ...inProgress, pods: [readOnly('p')] }, 'settled'],
    [
      'the volume is read-only',
      { ...inProgress, volume: { size: '3Gi', source: { csi: { ...VOLUME.spec.csi, readOnly: true } } } },
      'settled',
    ],
    ['an earlier pod can do it', second(pod('o'), { certain: true }), 'settled'],
    ['the earlier pod is read-only', second(readOnly('o'), { certain: true }), 'expand 2Gi'],
    ["the earlier pod's mount is uncertain", second(pod('o')), 'expand 2Gi'],
    ['another node has finished a ReadWriteMany claim', doneElsewhere(), 'expand 2Gi'],
    ['this node has finished it too', doneElsewhere({}, { bytes: String(2 ** 31) }), 'settled'],
    ['the size on this node is unknown', doneElsewhere({}, {}), 'settled'],
    ['the finished claim shows no size', doneElsewhere({ status: { capacity: undefined } }), 'settled'],
    ['the finished claim is ReadWriteOnce', doneElsewhere({ accessModes: ['ReadWriteOnce'] }), 'settled'],
    ['the finished claim needs nothing of nodes', doneElsewhere({ metadata: notRequired }), 'settled'],
    ["the finished claim's driver cannot expand", { ...doneElsewhere(), capabilities: [] }, 'settled'],
  ])('grows or not, when %s', (_, given, expected) => {
    const decision = decide(given);
    expect([outcome(decision), decision.action?.size?.text].join(' ').trim()).toBe(expected);
  });

  test('a failed expansion does not hold back one to another size', () => {
    const intents = ['2Gi', '3Gi'].map((size) => decide(resizing('NodeResizeInProgress', size)).action.intent);
    expect(intents).toEqual(['2Gi', '3Gi']);
  });

  test.each([
    ['FailedMount', { ...exclusive, mounts: [mountOf('q')] }],
    ['VolumeResizeFailed', { ...inProgress, capabilities: [] }],
  ])('warns its pod with %s', (reason, given) => {
    expect(decide(given).events).toMatchObject([{ type: 'Warning', reason, about: { uid: 'uid-p' } }]);
  });
});

describe('the Node', () => {
  const others = ['kubernetes.io/csi/other^v', 'kubernetes.io/iscsi/portal:iqn:0'];

  test.each([
    ['it is missing', { node: null }, 'NodeMissing'],
    ['a pod needs a volume', { inUse: [] }, [DISK]],
    ['two pods need it', { inUse: [], pods: [pod('p'), pod('q')], ...staged }, [DISK]],
    ['the volume is listed', {}, 'settled'],
    ['the order differs', { inUse: [...others, DISK] }, 'settled'],
    ['a write that drops the volume may still land', { dropping: [DISK] }, [DISK]],
    ['the driver does not attach', { ...attachless, record: { attachable: false } }, 'settled'],
    ['the driver attached when the volume was staged', { ...attachless, ...staged }, [DISK]],
    ['the pod is gone', unused, []],
    ['the pod has finished', finished, []],
    ['the volume may still be staged', { ...unused, ...restarted }, 'settled'],
    ['the volume may still be published', { ...unused, mounts: [mountOf('p')] }, 'settled'],
    ["the volume's record is damaged", { ...unused, damaged: true }, 'settled'],
    ['other plugins have entries', { ...unused, inUse: [DISK, ...others] }, others],
  ])('has its volumesInUse decided, when %s', (_, given, expected) => {
    const decision = decideInUse(viewOf(given));
    expect(decision.action?.inUse ?? outcome(decision)).toEqual(expected);
  });

  const NODE_IDS = 'csi.volume.kubernetes.io/nodeid';
  const ids = (others) => JSON.stringify({ ...others, [DRIVER]: 'id' });
  const described = (labels, annotations) => ({
    metadata: { labels, annotations: { [MANAGED]: 'true', [NODE_IDS]: ids(), ...annotations } },
  });
  const entry = (more) => ({ name: DRIVER, nodeID: 'id', topologyKeys: [], ...more });
  const rival = { name: 'other', nodeID: 'x' };
  const zoned = { accessibleTopology: { segments: { zone: 'east', rack: '1' } } };
  const inZone = { node: described(zoned.accessibleTopology.segments) };
  function register({ info, drivers, ...given }) {
    const csiNode = drivers && KINDS.csiNodes.project(wire.csiNode('a', { drivers }));
    const reply = info === null ? undefined : { nodeId: 'id', ...info };
    return decideRegistration(viewOf({ node: described(), ...given }), csiNode, reply);
  }

  test.each([
    ['it is missing', { node: null }, 'NodeMissing'],
    ['the driver has not been asked', { info: null }, 'ask-node-info'],
    ['the driver gave no ID', { info: { nodeId: '' } }, 'ask-node-info'],
    ['a label contradicts the driver', { node: described({ zone: 'west' }), info: zoned }, 'TopologyConflict'],
    ['it is registered', { drivers: [rival, entry()] }, 'settled'],
    ['its entry omits topologyKeys', { drivers: [entry({ topologyKeys: null })] }, 'settled'],
    [
      'its topology keys are in another order',
      { ...inZone, info: zoned, drivers: [entry({ topologyKeys: ['zone', 'rack'] })] },
      'settled',
    ],
    [
      'its volume limit is registered',
      { info: { maxVolumesPerNode: '8' }, drivers: [entry({ allocatable: { count: 8 } })] },
      'settled',
    ],
  ])('is not written to, when %s', (_, given, expected) => {
    expect(outcome(register(given))).toBe(expected);
  });

  test.each([
    ['it is new', { node: { metadata: { annotations: {} } } }, {}, {}],
    ['it is not marked as controller-managed', { node: described({}, { [MANAGED]: undefined }) }, {}, {}],
    ['it now attaches for itself', { managed: false }, { [MANAGED]: null }, {}],
    ['its ID has changed', { node: described({}, { [NODE_IDS]: JSON.stringify({ [DRIVER]: 'old' }) }) }, {}, {}],
    ['its IDs cannot be read', { node: described({}, { [NODE_IDS]: '[' }) }, {}, {}],
    [
      'only another driver has an ID',
      { node: described({}, { [NODE_IDS]: '{"other":"x"}' }) },
      { [NODE_IDS]: ids({ other: 'x' }) },
      {},
    ],
    [
      'a topology label is missing',
      { node: described({ zone: 'east' }), info: zoned },
      {},
      { zone: 'east', rack: '1' },
    ],
  ])('is annotated and labelled, when %s', (_, given, annotations, labels) => {
    const { kind, metadata } = register(given).action;
    expect({ kind, metadata }).toEqual({ kind: 'describe-node', ...described(labels, annotations) });
  });

  test.each([
    ['there is none', {}, [entry()]],
    ['it lists another driver', { drivers: [rival] }, [rival, entry()]],
    ['the driver has a topology', { ...inZone, info: zoned }, [entry({ topologyKeys: ['rack', 'zone'] })]],
    ['the driver has a volume limit', { info: { maxVolumesPerNode: '8' } }, [entry({ allocatable: { count: 8 } })]],
    [
      'the limit is beyond an int32',
      { info: { maxVolumesPerNode: '9223372036854775807' } },
      [entry({ allocatable: { count: 2 ** 31 - 1 } })],
    ],
    ['the limit is negative', { info: { maxVolumesPerNode: '-1' } }, [entry()]],
    // The API server refuses a change to an entry, so a stale one is first removed.
    ['the ID has changed', { drivers: [rival, entry({ nodeID: 'old' })] }, [rival]],
    ['the limit has changed', { drivers: [entry({ allocatable: { count: 8 } })] }, []],
    ['the topology has changed', { drivers: [entry({ topologyKeys: ['zone'] })] }, []],
  ])('has its CSINode written, when %s', (_, given, expected) => {
    const { kind, drivers } = register(given).action;
    expect({ kind, drivers }).toEqual({ kind: 'register', drivers: expected });
  });
});
