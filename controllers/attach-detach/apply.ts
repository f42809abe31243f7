import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import { isConflict, isUncertain } from '../../pkg/kube/errors.ts';
import { formatRecord, parseRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import { warning, type Recorder } from '../../pkg/model/decision.ts';
import { attachmentName, parseCsiDisk } from '../../pkg/model/disk.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { Attachments, type Kind } from '../../pkg/model/kinds.ts';
import type { Meta } from '../../pkg/model/meta.ts';
import { ATTACHMENT_RECORD, SAFE_TO_DETACH } from '../../pkg/model/names.ts';
import type { Node } from '../../pkg/model/node.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { PODS, VOLUME_ATTACHMENTS } from '../../pkg/model/resources.ts';
import type { WireAttachment } from '../../pkg/model/wire.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import type { AttachAction } from './actions.ts';
import type { Expectations } from './expectations.ts';
import type { Memory } from './memory.ts';
import type { Outcomes } from './outcomes.ts';
import type { AttachView } from './view.ts';

export interface AttachTools {
  readonly attachments: CachedClient<Attachment>;
  readonly nodes: CachedClient<Node>;
  readonly pods: CachedClient<Pod>;
  readonly view: AttachView;
  readonly expectations: Expectations;
  readonly memory: Memory;
  readonly outcomes: Outcomes;
  /** Reads live whatever a forced detach rests on: the node's pods and the policy. */
  readonly confirmForce: (node: string, disk: string) => Promise<unknown>;
  /** Reads a Node live. The reading is from the version that is cached now, or later. */
  readonly readNode: (name: string) => Promise<unknown>;
  readonly recorder: Recorder;
  readonly withLeaseDeadline: Context['withLeaseDeadline'];
  /** By the version of a Node that a patch's reply showed: the disks that the patch took out of `volumesAttached`. */
  readonly unlisted: WeakMap<Node, Set<string>>;
}

type Of<Kind extends AttachAction['kind']> = Extract<AttachAction, { kind: Kind }>;

/**
 * Sends a write that moves a disk. It can wait long in the client, for the rate limit or after a 429, so it is decided
 * once more as it leaves, and dropped if it is no longer wanted. One that rests on live readings leaves only once.
 */
export async function send<T extends Meta>(
  tools: AttachTools,
  kind: Kind<T>,
  { stillWanted, forced }: { stillWanted: () => boolean; forced: boolean },
  write: (cachedClient: CachedClient<T>, wasDropped: () => boolean) => Promise<unknown>,
): Promise<void> {
  const state = { sent: false, dropped: false };
  const cachedClient = tools.withLeaseDeadline(kind, () => {
    state.dropped = !stillWanted();
    if (state.dropped) throw new Error('it is no longer wanted');
    if (forced && state.sent)
      throw new Error('the server refused it for now, and the live reads before a forced step must be repeated');
    state.sent = true;
  });
  await write(cachedClient, () => state.dropped).catch((error: unknown) => {
    if (!state.dropped) throw error;
  });
}

async function attach(
  tools: AttachTools,
  first: Of<'attach'>,
  decideAgain: () => AttachAction | undefined,
): Promise<void> {
  const { attachments, expectations, outcomes, memory } = tools;
  let action: AttachAction | undefined = first;
  if (first.overridden.length) {
    // A second attachment is as dangerous as a forced detach.
    await Promise.all(
      first.overridden.flatMap(({ node, attachment }) => [
        tools.confirmForce(node, first.volumeOnNode.disk),
        ...(attachment ? [attachments.refresh(attachment.name)] : []),
      ]),
    );
    // Last, or a slow reply to one of the others would leave time for the node to return unseen.
    await Promise.all(first.overridden.map(({ node }) => tools.readNode(node)));
    action = decideAgain();
    if (action?.kind !== 'attach') return;
  }
  const { name, driver, volumeOnNode, podVolume } = action;
  const body: WireAttachment = {
    metadata: { name, annotations: { [ATTACHMENT_RECORD]: formatRecord(action.record) } },
    spec: {
      attacher: driver,
      nodeName: volumeOnNode.node,
      source: podVolume.volume
        ? { persistentVolumeName: podVolume.volume.name }
        : { inlineVolumeSpec: podVolume.inline?.spec },
    },
  };
  const began = outcomes.begin();
  const forced = first.overridden.length > 0;
  const stillWanted = (): boolean => {
    const again = decideAgain();
    return again?.kind === 'attach' && again.overridden.length <= first.overridden.length;
  };
  await send(tools, Attachments, { stillWanted, forced }, async (client, wasDropped) => {
    memory.neverListed.begin(tools.view, volumeOnNode);
    try {
      await expectations.during('attach', volumeOnNode.node, [volumeOnNode.disk], () => client.create(body));
      outcomes.attachRequested(name, volumeOnNode.disk, began);
    } catch (error) {
      memory.neverListed.end(volumeOnNode);
      if (isConflict(error) || wasDropped()) throw error;
      outcomes.failed('volume_attach', volumeOnNode.disk, began);
      const message = `AttachVolume.Attach failed for volume "${podVolume.name}" : ${messageOf(error)}`;
      if (!isUncertain(error)) tools.recorder.event(warning(PODS, podVolume.pod, 'FailedAttachVolume', message));
      throw error;
    }
  });
}

async function detach(
  tools: AttachTools,
  { volumeOnNode, force }: Of<'detach'>,
  decideAgain: () => AttachAction | undefined,
): Promise<void> {
  const { nodes, pods, expectations, outcomes, confirmForce, unlisted } = tools;
  // An ordinary detach needs only volumesInUse. A forced one could hit a pod that the cache has not shown yet.
  const forced = force !== undefined;
  if (forced || !pods.current) await confirmForce(volumeOnNode.node, volumeOnNode.disk);
  const node = nodes.get(volumeOnNode.node);
  // A reading counts only if it was taken after the disk left volumesAttached. The reply to that removal is one.
  if (node?.attached.has(volumeOnNode.disk)) return;
  const hasReading = node !== undefined && unlisted.get(node)?.delete(volumeOnNode.disk) === true;
  if (forced || !hasReading) await tools.readNode(volumeOnNode.node);
  const confirmed = (): Of<'detach'> | undefined => {
    const action = decideAgain();
    // A detach that has become a forced one since it was decided lacks the readings that those need.
    return action?.kind === 'detach' && (forced || !action.force) ? action : undefined;
  };
  const action = confirmed();
  if (!action) return;
  const stillWanted = (): boolean => confirmed()?.attachment.uid === action.attachment.uid;
  // A forced delete that lands late must fail if the node has recovered meanwhile, which changes the record.
  const options = action.force && { resourceVersion: action.attachment.resourceVersion };
  await send(tools, Attachments, { stillWanted, forced: action.force !== undefined }, (attachments) =>
    outcomes.detaching(action, () =>
      expectations.during('detach', volumeOnNode.node, [volumeOnNode.disk], () =>
        attachments.delete(action.attachment, options),
      ),
    ),
  );
}

export const recordNotStored = (annotation: string): string =>
  `The annotation ${annotation} was not stored as written; an admission webhook may be changing it. The controller keeps it in memory, so a restart will start force-detach timeouts again`;

async function writeRecord({ attachments, memory, recorder }: AttachTools, action: Of<'record'>): Promise<void> {
  const { attachment, revokes } = action;
  const annotations = {
    [ATTACHMENT_RECORD]: formatRecord(action.record),
    [SAFE_TO_DETACH]: revokes ? null : undefined,
  };
  const { metadata } = await attachments.patch(attachment, { metadata: { annotations } });
  const stored = parseRecord(metadata?.annotations?.[ATTACHMENT_RECORD]);
  if (memory.noteWritten(action.volumeOnNode, attachment.uid, action.record, stored))
    recorder.event(warning(VOLUME_ATTACHMENTS, attachment, 'RecordNotStored', recordNotStored(ATTACHMENT_RECORD)));
  const message = `Removed ${SAFE_TO_DETACH}, because node ${attachment.nodeName} is Ready and may be using the volume`;
  if (revokes) recorder.event(warning(VOLUME_ATTACHMENTS, attachment, 'SafeToDetachRevoked', message));
}

export async function applyToVolumeOnNode(
  tools: AttachTools,
  action: AttachAction,
  decideAgain: () => AttachAction | undefined,
): Promise<unknown> {
  const { attachments, nodes, expectations } = tools;
  switch (action.kind) {
    case 'attach':
      return attach(tools, action, decideAgain);
    case 'detach':
      return detach(tools, action, decideAgain);
    case 'record':
      return writeRecord(tools, action);
    case 'settle': {
      const { volumeOnNode, write } = action;
      const csi = parseCsiDisk(volumeOnNode.disk);
      await (csi && write !== 'report'
        ? attachments.refresh(attachmentName(csi, volumeOnNode.node))
        : nodes.refresh(volumeOnNode.node));
      // The node's loop may have begun another write meanwhile.
      if (expectations.until(write, volumeOnNode) === action.until) expectations.settle(write, volumeOnNode);
      return undefined;
    }
  }
}
