import type { Collection } from '../../pkg/cache/collection.ts';
import { isConflict, isUncertain } from '../../pkg/kube/errors.ts';
import { formatRecord, parseRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import { warning, type Notice } from '../../pkg/model/decision.ts';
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
import type { PairAction } from './actions.ts';
import type { Memory } from './memory.ts';
import type { Outcomes } from './outcomes.ts';
import type { Unsettled } from './unsettled.ts';

export interface AttachTools {
  readonly attachments: Collection<Attachment>;
  readonly nodes: Collection<Node>;
  readonly pods: Collection<Pod>;
  readonly unsettled: Unsettled;
  readonly memory: Memory;
  readonly outcomes: Outcomes;
  /** Reads live whatever a forced detach rests on: the node's pods and the policy. */
  readonly confirmForce: (node: string, disk: string) => Promise<unknown>;
  readonly record: (notice: Notice) => void;
  readonly fenced: Context['fenced'];
  /** By the version of a Node that a patch's reply showed: the disks that the patch took out of `volumesAttached`. */
  readonly unlisted: WeakMap<Node, Set<string>>;
}

type Of<Kind extends PairAction['kind']> = Extract<PairAction, { kind: Kind }>;

/**
 * Sends a write that moves a disk. It can wait long in the client, for the rate limit or after a 429, so it is decided
 * once more as it leaves, and dropped if it is no longer wanted. One that rests on live readings leaves only once.
 */
export async function send<T extends Meta>(
  tools: AttachTools,
  kind: Kind<T>,
  { stillWanted, forced }: { stillWanted: () => boolean; forced: boolean },
  write: (collection: Collection<T>, wasDropped: () => boolean) => Promise<unknown>,
): Promise<void> {
  const state = { sent: false, dropped: false };
  const collection = tools.fenced(kind, () => {
    state.dropped = !stillWanted();
    if (state.dropped) throw new Error('it is no longer wanted');
    if (forced && state.sent) throw new Error('the server turned it away, and its readings must be taken again');
    state.sent = true;
  });
  await write(collection, () => state.dropped).catch((error: unknown) => {
    if (!state.dropped) throw error;
  });
}

async function attach(
  tools: AttachTools,
  first: Of<'attach'>,
  decideAgain: () => PairAction | undefined,
): Promise<void> {
  const { attachments, nodes, unsettled, outcomes } = tools;
  let action: PairAction | undefined = first;
  if (first.overridden.length) {
    // A second attachment is as dangerous as a forced detach.
    await Promise.all(
      first.overridden.flatMap(({ node, attachment }) => [
        tools.confirmForce(node, first.pair.disk),
        nodes.refresh(node),
        ...(attachment ? [attachments.refresh(attachment.name)] : []),
      ]),
    );
    action = decideAgain();
    if (action?.kind !== 'attach') return;
  }
  const { name, driver, pair, use } = action;
  const body: WireAttachment = {
    metadata: { name, annotations: { [ATTACHMENT_RECORD]: formatRecord(action.record) } },
    spec: {
      attacher: driver,
      nodeName: pair.node,
      source: use.volume ? { persistentVolumeName: use.volume.name } : { inlineVolumeSpec: use.inline?.spec },
    },
  };
  const began = outcomes.begin();
  const forced = first.overridden.length > 0;
  const stillWanted = (): boolean => {
    const again = decideAgain();
    return again?.kind === 'attach' && again.overridden.length <= first.overridden.length;
  };
  await send(tools, Attachments, { stillWanted, forced }, async (fenced, wasDropped) => {
    try {
      await unsettled.during('attach', pair.node, [pair.disk], () => fenced.create(body));
      outcomes.attachRequested(name, pair.disk, began);
    } catch (error) {
      if (isConflict(error) || wasDropped()) throw error;
      outcomes.failed('volume_attach', pair.disk, began);
      const message = `AttachVolume.Attach failed for volume "${use.name}" : ${messageOf(error)}`;
      if (!isUncertain(error)) tools.record(warning(PODS, use.pod, 'FailedAttachVolume', message));
      throw error;
    }
  });
}

async function detach(
  tools: AttachTools,
  { pair, force }: Of<'detach'>,
  decideAgain: () => PairAction | undefined,
): Promise<void> {
  const { nodes, pods, unsettled, outcomes, confirmForce, unlisted } = tools;
  // An ordinary detach rests on the kubelet's word. A forced one, or one while pods are not being watched, needs more.
  const forced = force !== undefined;
  if (forced || !pods.current) await confirmForce(pair.node, pair.disk);
  const node = nodes.get(pair.node);
  // A reading counts only if it was taken after the disk left volumesAttached. The reply to that removal is one.
  if (node?.attached.has(pair.disk)) return;
  const hasReading = node !== undefined && unlisted.get(node)?.delete(pair.disk) === true;
  if (forced || !hasReading) await nodes.refresh(pair.node);
  const confirmed = (): Of<'detach'> | undefined => {
    const action = decideAgain();
    // A detach that has become a forced one since it was decided lacks the readings that those need.
    return action?.kind === 'detach' && (forced || !action.force) ? action : undefined;
  };
  const action = confirmed();
  if (!action) return;
  const stillWanted = (): boolean => confirmed()?.attachment.uid === action.attachment.uid;
  await send(tools, Attachments, { stillWanted, forced: action.force !== undefined }, (attachments) =>
    outcomes.detaching(action, () =>
      unsettled.during('detach', pair.node, [pair.disk], () => attachments.delete(action.attachment)),
    ),
  );
}

export const recordNotStored = (annotation: string): string =>
  `The annotation ${annotation} was not stored as written; an admission webhook may be changing it. The controller keeps it in memory, so a restart will start force-detach timeouts again`;

async function writeRecord({ attachments, memory, record }: AttachTools, action: Of<'record'>): Promise<void> {
  const { attachment, revokes } = action;
  const annotations = {
    [ATTACHMENT_RECORD]: formatRecord(action.record),
    [SAFE_TO_DETACH]: revokes ? null : undefined,
  };
  const { metadata } = await attachments.patch(attachment, { metadata: { annotations } });
  const stored = parseRecord(metadata?.annotations?.[ATTACHMENT_RECORD]);
  if (memory.noteWritten(action.pair, attachment.uid, action.record, stored))
    record(warning(VOLUME_ATTACHMENTS, attachment, 'RecordNotStored', recordNotStored(ATTACHMENT_RECORD)));
  const message = `Removed ${SAFE_TO_DETACH}, because node ${attachment.nodeName} is Ready and may be using the volume`;
  if (revokes) record(warning(VOLUME_ATTACHMENTS, attachment, 'SafeToDetachRevoked', message));
}

export async function applyToPair(
  tools: AttachTools,
  action: PairAction,
  decideAgain: () => PairAction | undefined,
): Promise<unknown> {
  const { attachments, nodes, unsettled } = tools;
  switch (action.kind) {
    case 'attach':
      return attach(tools, action, decideAgain);
    case 'detach':
      return detach(tools, action, decideAgain);
    case 'record':
      return writeRecord(tools, action);
    case 'settle': {
      const { pair, write } = action;
      const csi = parseCsiDisk(pair.disk);
      await (csi && write !== 'report'
        ? attachments.refresh(attachmentName(csi, pair.node))
        : nodes.refresh(pair.node));
      // The node's loop may have begun another write meanwhile.
      if (unsettled.until(write, pair) === action.until) unsettled.settle(write, pair);
      return undefined;
    }
  }
}
