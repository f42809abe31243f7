import type { Collection } from '../../pkg/cache/collection.ts';
import { isConflict, isUncertain } from '../../pkg/kube/errors.ts';
import { formatRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import { warning, type Notice } from '../../pkg/model/decision.ts';
import { attachmentName, parseCsiDisk } from '../../pkg/model/disk.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { ATTACHMENT_RECORD } from '../../pkg/model/names.ts';
import type { Node } from '../../pkg/model/node.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { PODS } from '../../pkg/model/resources.ts';
import type { WireAttachment } from '../../pkg/model/wire.ts';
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
}

type Of<Kind extends PairAction['kind']> = Extract<PairAction, { kind: Kind }>;

async function attach(
  tools: AttachTools,
  first: Of<'attach'>,
  decideAgain: () => PairAction | undefined,
): Promise<void> {
  const { attachments, nodes, unsettled, outcomes, record } = tools;
  let action: PairAction | undefined = first;
  if (first.overridden.length) {
    // A second attachment is as dangerous as a forced detach.
    await Promise.all(
      first.overridden.flatMap(({ node, attachment }) => [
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
  try {
    await unsettled.during('attach', pair.node, [pair.disk], () => attachments.create(body));
    outcomes.attachRequested(name, pair.disk, began);
  } catch (error) {
    if (isConflict(error)) throw error;
    outcomes.failed('volume_attach', pair.disk, began);
    if (!isUncertain(error))
      record(
        warning(
          PODS,
          use.pod,
          'FailedAttachVolume',
          `AttachVolume.Attach failed for volume "${use.name}" : ${messageOf(error)}`,
        ),
      );
    throw error;
  }
}

async function detach(
  tools: AttachTools,
  { pair, force }: Of<'detach'>,
  decideAgain: () => PairAction | undefined,
): Promise<void> {
  const { attachments, nodes, pods, unsettled, outcomes, confirmForce } = tools;
  // An ordinary detach rests on the kubelet's word. A forced one, or one while pods are not being watched, needs more.
  if (force ?? !pods.current) await confirmForce(pair.node, pair.disk);
  const wasListed = nodes.get(pair.node)?.attached.includes(pair.disk);
  await nodes.refresh(pair.node);
  const action = decideAgain();
  // The reading counts only if it was taken after the disk left volumesAttached.
  if (action?.kind !== 'detach' || (action.force && !force) || wasListed) return;
  await outcomes.detaching(action, () =>
    unsettled.during('detach', pair.node, [pair.disk], () => attachments.delete(action.attachment)),
  );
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
      return attachments.patch(action.attachment, {
        metadata: { annotations: { [ATTACHMENT_RECORD]: formatRecord(action.record) } },
      });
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
  const { nodes, pods, unsettled, outcomes, confirmForce } = tools;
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
  const added = changes.filter(({ change }) => change === 'add').map(({ disk }) => disk);
  const began = outcomes.begin();
  await unsettled.during('report', node.name, added, () => nodes.patch(node, nodePatch(action), 'status'));
  outcomes.nodeUpdated(action, began);
}
