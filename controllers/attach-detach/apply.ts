import type { Collection } from '../../pkg/cache/collection.ts';
import { isConflict, isUncertain } from '../../pkg/kube/errors.ts';
import { formatRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import { warning, type Notice } from '../../pkg/model/decision.ts';
import { attachmentName, parseCsiDisk } from '../../pkg/model/disk.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { Attachments, Nodes, type Kind } from '../../pkg/model/kinds.ts';
import type { Meta } from '../../pkg/model/meta.ts';
import { ATTACHMENT_RECORD, SAFE_TO_DETACH } from '../../pkg/model/names.ts';
import type { Node } from '../../pkg/model/node.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { PODS, VOLUME_ATTACHMENTS } from '../../pkg/model/resources.ts';
import type { WireAttachment } from '../../pkg/model/wire.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import type { PairAction } from './decide.ts';
import { nodePatch, type NodeAction } from './node-status.ts';
import type { Outcomes } from './outcomes.ts';
import type { Unsettled } from './unsettled.ts';

export interface AttachTools {
  readonly attachments: Collection<Attachment>;
  readonly nodes: Collection<Node>;
  readonly pods: Collection<Pod>;
  readonly unsettled: Unsettled;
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
async function send<T extends Meta>(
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
  if (force ?? !pods.current) await confirmForce(pair.node, pair.disk);
  const node = nodes.get(pair.node);
  // A reading counts only if it was taken after the disk left volumesAttached. The reply to that removal is one.
  if (node?.attached.includes(pair.disk)) return;
  if (force ?? !(node && unlisted.get(node)?.delete(pair.disk))) await nodes.refresh(pair.node);
  const confirmed = (): Of<'detach'> | undefined => {
    const action = decideAgain();
    return action?.kind === 'detach' && (force ?? !action.force) ? action : undefined;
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

async function writeRecord({ attachments, record }: AttachTools, action: Of<'record'>): Promise<void> {
  const { attachment, revokes } = action;
  const annotations = {
    [ATTACHMENT_RECORD]: formatRecord(action.record),
    [SAFE_TO_DETACH]: revokes ? null : undefined,
  };
  await attachments.patch(attachment, { metadata: { annotations } });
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

export async function applyToNode(
  tools: AttachTools,
  first: NodeAction,
  decideAgain: () => NodeAction | undefined,
): Promise<void> {
  const { nodes, pods, unsettled, outcomes, confirmForce, unlisted } = tools;
  // For iSCSI and Fibre Channel the removal is the detach. The patch's version stands in for the live reading of the Node.
  const needsConfirming = ({ changes }: NodeAction): string[] =>
    changes.flatMap((entry) =>
      entry.change === 'remove' && !parseCsiDisk(entry.disk) && (entry.force ?? !pods.current) ? entry.disk : [],
    );
  const confirmed = needsConfirming(first);
  for (const disk of confirmed) await confirmForce(first.node.name, disk);
  const action = confirmed.length ? decideAgain() : first;
  if (!action || needsConfirming(action).some((disk) => !confirmed.includes(disk))) return;
  const { node, changes } = action;
  const disksTo = (kind: string): string[] => changes.filter(({ change }) => change === kind).map(({ disk }) => disk);
  const stillWanted = (): boolean => {
    const wanted = new Map(decideAgain()?.changes.map(({ disk, change }) => [disk, change]));
    return changes.every(({ disk, change }) => wanted.get(disk) === change);
  };
  const began = outcomes.begin();
  await send(tools, Nodes, { stillWanted, forced: confirmed.length > 0 }, (fenced) =>
    unsettled.during('report', node.name, disksTo('add'), async () => {
      const { metadata } = await fenced.patch(node, nodePatch(action), 'status');
      const latest = nodes.get(node.name);
      if (latest && latest.resourceVersion === metadata?.resourceVersion)
        unlisted.set(latest, new Set(disksTo('remove')));
      outcomes.nodeUpdated(action, began);
    }),
  );
}
