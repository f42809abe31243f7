import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { findDrift, listedHandle } from '../../controllers/csi-attacher/audit.ts';
import { decideAttachment, decideVolume } from '../../controllers/csi-attacher/decide.ts';
import { Slots } from '../../controllers/csi-attacher/slots.ts';
import { CsiAttachments } from '../../pkg/model/csi-attachment.ts';
import { decideModify } from '../../controllers/csi-resizer/decide-modify.ts';
import { decideResize } from '../../controllers/csi-resizer/decide-resize.ts';
import { isStagingPath, Paths } from '../../controllers/volume-manager/paths.ts';
import { accessModeOf, CsiVolumes, sanitizeName } from '../../pkg/model/csi-volume.ts';
import { attachmentName } from '../../pkg/model/disk.ts';
import { AttributesClasses, Claims, CsiNodes } from '../../pkg/model/kinds.ts';
import { storeOf, wire } from '../support/objects.ts';
import { virtualClock } from '../support/virtual-clock.ts';

const NOW = Date.UTC(2030, 0, 1);
const SEEDED = { seed: 20300101, numRuns: 500 };
const gi = (size) => size && { storage: `${size}Gi` };

const volumeOf = ({ size = 1, volumeHandle = 'h', ...metadata } = {}) =>
  wire.volume('v', {
    metadata,
    size: `${size}Gi`,
    source: { csi: { driver: 'd', volumeHandle } },
    claimRef: { namespace: 'n', name: 'c', uid: 'u' },
  });

function resizerView({ request = 1, capacity = 1, size, allocated, state, oldSize, condition, refused, ...more }) {
  const conditions = condition && [{ type: condition, lastProbeTime: new Date(NOW - (more.ageMs ?? 0)).toISOString() }];
  const annotations = oldSize && { 'volume.alpha.kubernetes.io/pre-resize-capacity': oldSize };
  const refusals = new Map(refused ? [['u', 'failed']] : []);
  return {
    driver: 'd',
    capabilities: {
      controller: new Set(more.controller ?? ['EXPAND_VOLUME', 'MODIFY_VOLUME']),
      node: new Set(more.node ?? ['EXPAND_VOLUME']),
    },
    infeasibleRetryMs: 60_000,
    refusals: { resize: refusals, modify: refusals },
    volumes: storeOf(CsiVolumes, volumeOf({ size, annotations })),
    attributesClasses: storeOf(
      AttributesClasses,
      ...Object.entries({ a: 'd', b: 'd', foreign: 'x' }).map(([name, driverName]) =>
        wire.attributesClass(name, { driverName }),
      ),
    ),
    claims: storeOf(
      Claims,
      wire.claim('c', {
        metadata: { namespace: 'n', uid: more.uid ?? 'u' },
        volumeName: 'v',
        size: `${request}Gi`,
        volumeAttributesClassName: more.wanted,
        status: {
          phase: 'Bound',
          capacity: gi(capacity),
          allocatedResources: gi(allocated),
          allocatedResourceStatuses: { storage: state },
          currentVolumeAttributesClassName: more.current,
          modifyVolumeStatus: more.modify && {
            status: more.modify[0],
            targetVolumeAttributesClassName: more.modify[1],
          },
          conditions,
        },
      }),
    ),
  };
}

const summary = ({ action, wait }, detail = () => '') =>
  action ? `${action.kind} ${detail(action)}`.trim() : (wait?.reason ?? 'settled');

describe('decideResize', () => {
  const [GOING, INFEASIBLE] = ['ControllerResizeInProgress', 'ControllerResizeInfeasible'];
  const refusedByNode = { allocated: 9, size: 9, state: 'NodeResizeInfeasible', condition: 'NodeResizeError' };
  test.each([
    [{}, 'settled'],
    [{ request: 2, uid: 'another claim' }, 'settled'],
    [{ request: 2 }, 'mark 2Gi'],
    [{ request: 2, size: 4 }, 'mark 2Gi'],
    [{ request: 2, controller: [], node: [] }, 'DriverCannotExpand'],
    [{ request: 2, size: 2, condition: 'FileSystemResizePending' }, 'NodeResizePending'],
    [{ request: 3, allocated: 2, state: GOING }, 'expand 2Gi'],
    [{ request: 3, allocated: 2, state: GOING, refused: true }, 'mark 3Gi'],
    [{ request: 3, allocated: 2, size: 2, state: GOING, refused: true }, 'expand 2Gi'],
    [{ request: 9, allocated: 9, state: INFEASIBLE, condition: 'ControllerResizeError' }, 'ResizeInfeasible'],
    [{ request: 9, allocated: 9, state: INFEASIBLE, condition: 'ControllerResizeError', ageMs: 61_000 }, 'expand 9Gi'],
    [{ request: 2, allocated: 9, state: INFEASIBLE }, 'mark 2Gi'],
    [{ request: 1, allocated: 9, state: INFEASIBLE }, 'abandon 1Gi'],
    [{ request: 3, allocated: 2, size: 2, state: 'NodeResizeInProgress' }, 'NodeResizePending'],
    [{ request: 2, allocated: 2, state: 'NodeResizePending' }, 'mark 2Gi'],
    [{ request: 2, capacity: 2, allocated: 2, size: 2, state: 'NodeResizePending' }, 'settled'],
    [{ request: 3, capacity: 2, allocated: 2, size: 2, state: 'NodeResizePending' }, 'mark 3Gi'],
    [{ request: 2, ...refusedByNode }, 'ResizeInfeasible'],
    [{ request: 2, ...refusedByNode, ageMs: 61_000 }, 'hand-over 9Gi'],
    [{ request: 2, ...refusedByNode, controller: [] }, 'mark 2Gi'],
    [{ request: 2, allocated: 2, state: 'FromTheFuture' }, 'settled'],
    [{ size: 2, oldSize: '1Gi' }, 'hand-over 2Gi'],
    [{ size: 2, oldSize: 'nonsense' }, 'hand-over 2Gi'],
    [{ request: 3, size: 2, oldSize: '1Gi' }, 'mark 3Gi'],
    [{ request: 2, capacity: 2, size: 4, oldSize: '1Gi' }, 'forget-old-size 2Gi'],
  ])('%j: %s', (given, expected) => {
    expect(summary(decideResize(resizerView(given), 'n/c', NOW), ({ size }) => size.text)).toBe(expected);
  });

  test('calls the driver only with the marked size, and leaves that only once it was refused', () => {
    const size = fc.integer({ min: 1, max: 4 });
    const state = fc.constantFrom(undefined, GOING, INFEASIBLE, 'NodeResizePending', 'NodeResizeInfeasible');
    const oldSize = fc.constantFrom(undefined, '1Gi', '2Gi');
    const fields = { request: size, capacity: size, size, allocated: size, state, oldSize, refused: fc.boolean() };
    const holds = (given) => {
      const { action } = decideResize(resizerView(given), 'n/c', NOW);
      if (action?.kind === 'expand') expect(given.state).toMatch(/^Controller/);
      if (action?.kind === 'expand') expect(action.size.text).toBe(`${given.allocated}Gi`);
      if (action?.kind === 'hand-over') expect(parseInt(action.size.text)).toBeLessThanOrEqual(given.size);
      if (given.state === GOING && !given.refused) expect(action.kind).toBe('expand');
    };
    fc.assert(fc.property(fc.record(fields), holds), SEEDED);
  });
});

describe('decideModify', () => {
  const infeasible = { modify: ['Infeasible', 'b'], condition: 'ModifyVolumeError', current: 'a' };
  test.each([
    [{ wanted: 'a', current: 'a' }, 'settled'],
    [{ wanted: 'a' }, 'mark-modifying a'],
    [{ wanted: 'a', controller: [] }, 'DriverCannotModify'],
    [{ wanted: 'foreign' }, 'mark-pending foreign'],
    [{ wanted: 'absent', modify: ['Pending', 'absent'] }, 'AttributesClassMissing'],
    [{ wanted: 'a', current: 'a', modify: ['Pending', 'absent'] }, 'cancel a'],
    [{ wanted: 'b', modify: ['InProgress', 'a'] }, 'modify a'],
    [{ wanted: 'b', modify: ['InProgress', 'a'], refused: true }, 'mark-modifying b'],
    [{ wanted: 'b', ...infeasible }, 'ModifyInfeasible'],
    [{ wanted: 'b', ...infeasible, ageMs: 61_000 }, 'mark-modifying b'],
    [{ wanted: 'a', ...infeasible }, 'mark-modifying a'],
  ])('%j: %s', (given, expected) => {
    expect(summary(decideModify(resizerView(given), 'n/c', NOW), ({ target }) => target)).toBe(expected);
  });
});

describe('the attacher', () => {
  const name = attachmentName({ driver: 'd', handle: 'h' }, 'n');
  const finalizers = ['external-attacher/d'];
  const deleting = { deletionTimestamp: '2030-01-01T00:00:00Z', finalizers };
  const viewOf = ({
    volume = {},
    attached,
    attacher = 'd',
    capabilities = ['PUBLISH_UNPUBLISH_VOLUME'],
    ...metadata
  }) => ({
    driver: 'd',
    capabilities: new Set(capabilities),
    lost: new Set(),
    unrecorded: new Set(),
    volumes: storeOf(CsiVolumes, volume && volumeOf(volume)),
    csiNodes: storeOf(CsiNodes, wire.csiNode('n', { drivers: [{ name: 'd', nodeID: 'id' }] })),
    attachments: storeOf(
      CsiAttachments,
      wire.attachment(volumeOf(), wire.node('n'), { metadata, attacher, status: { attached } }),
    ),
  });
  const controllerRecord = { 'volume-controllers/attachment': '{"volume":"kubernetes.io/csi/d^h"}' };
  const onOldId = {
    finalizers,
    annotations: { 'csi.alpha.kubernetes.io/node-id': 'old', 'volume-controllers/published': '{"volumeHandle":"h"}' },
  };

  test.each([
    [onOldId, 'leave-old-node h'],
    [{ ...onOldId, attached: true }, 'NodeIdChanged'],
    [{ attacher: 'other' }, 'settled'],
    [{}, 'protect-volume'],
    [{ volume: { finalizers } }, 'record h'],
    [{ attached: true, finalizers }, 'record h'],
    [{ ...deleting, finalizers: ['other'] }, 'settled'],
    [deleting, 'unpublish h'],
    [{ ...deleting, volume: null, annotations: controllerRecord }, 'unpublish h'],
    [{ ...deleting, annotations: { 'volume-controllers/published': '{' } }, 'unpublish h'],
    [{ ...deleting, volume: { volumeHandle: 'replacement' } }, 'report'],
    [{ ...deleting, capabilities: [] }, 'report'],
  ])('%j: %s', (given, expected) => {
    expect(summary(decideAttachment(viewOf(given), name), ({ target }) => target?.volumeHandle ?? '')).toBe(expected);
  });

  test("keeps a deleting volume while any driver's attachment names it", () => {
    const view = viewOf({ volume: deleting, attacher: 'other' });
    expect(summary(decideVolume(view, 'v'))).toBe('settled');
    view.attachments.remove(name);
    expect(summary(decideVolume(view, 'v'))).toBe('release-volume');
  });

  test('draws no conclusion from a list that does not end', async () => {
    const endless = async () => ({ nextToken: 'again' });
    await expect(findDrift(viewOf({ attached: true }), endless, 1)).rejects.toThrow(/same page token/);
  });

  test('finds a migrated GCE disk under the name that its driver lists', () => {
    const listed = listedHandle('projects/UNSPECIFIED/zones/UNSPECIFIED/disks/x', 'projects/p/zones/z/instances/i');
    expect(listed).toBe('projects/p/zones/z/disks/x');
  });

  test('gives every node with work a slot, and beyond that keeps to the limit', async () => {
    const holds = async (limit, nodes) => {
      const clock = virtualClock();
      const slots = new Slots(limit, clock);
      const running = [];
      const waiting = [...nodes];
      const all = nodes.map((node) => slots.run(node, () => new Promise((end) => running.push({ node, end }))));
      for (await clock.advance(); running.length; await clock.advance()) {
        const busy = new Set(running.map(({ node }) => node));
        expect(busy).toEqual(new Set(waiting));
        expect(running.length).toBeGreaterThanOrEqual(Math.min(limit, waiting.length));
        expect(running.length).toBeLessThan(limit + busy.size);
        expect(slots.depth).toBe(waiting.length - running.length);
        const { node, end } = running.shift();
        waiting.splice(waiting.indexOf(node), 1);
        end();
      }
      await Promise.all(all);
    };
    const nodes = fc.array(fc.constantFrom('a', 'b', 'c'), { maxLength: 12 });
    await fc.assert(fc.asyncProperty(fc.integer({ min: 1, max: 4 }), nodes, holds), { ...SEEDED, numRuns: 100 });
  });
});

test.each([
  [['ReadWriteOnce'], 'SINGLE_NODE_WRITER', 'SINGLE_NODE_MULTI_WRITER'],
  [['ReadWriteOncePod'], 'SINGLE_NODE_WRITER', 'SINGLE_NODE_SINGLE_WRITER'],
  [['ReadOnlyMany'], 'MULTI_NODE_READER_ONLY', 'MULTI_NODE_READER_ONLY'],
  [['ReadWriteOnce', 'ReadOnlyMany', 'ReadWriteMany'], 'MULTI_NODE_MULTI_WRITER', 'MULTI_NODE_MULTI_WRITER'],
])('access modes %j are %s, or %s for a driver that tells writers apart', (modes, plain, apart) => {
  expect([accessModeOf(modes, false), accessModeOf(modes, true)]).toEqual([plain, apart]);
});

test("a driver's name is written as the sidecars write it", () => {
  expect(['ebs.csi.aws.com', 'odd_'].map(sanitizeName)).toEqual(['ebs-csi-aws-com', 'odd-X']);
});

test('no name or handle leads a path outside the root folder', () => {
  const paths = new Paths('/root-dir');
  const text = fc.array(fc.constantFrom('..', '.', '/', 'a', '\0')).map((parts) => parts.join(''));
  const holds = (podUid, volumeName, driver, handle, block) => {
    const mount = { podUid, volumeName, block };
    const staging = () => paths.staging(paths.newStagingPath(driver, handle, mount));
    for (const build of [() => paths.target(mount), () => paths.inPod(mount), staging, () => paths.staging(handle)]) {
      let outcome;
      try {
        outcome = build();
      } catch (error) {
        outcome = error.message;
      }
      expect(outcome).toMatch(/^\/root-dir\/.|cannot be part of a path$/);
    }
  };
  fc.assert(fc.property(text, text, text, text, fc.boolean(), holds), SEEDED);
});

test.each([
  ['d/digest/globalmount', true],
  ['volumeDevices/staging/v', true],
  ['d/digest/globalmount/file', false],
  ['../../pods', false],
])('a record may name the staging path %s: %s', (path, allowed) => {
  expect(isStagingPath(`plugins/kubernetes.io/csi/${path}`)).toBe(allowed);
});
