import { isRefused } from '../../pkg/kube/errors.ts';
import { warning } from '../../pkg/model/decision.ts';
import { isInTreeAttachable, type DiskName } from '../../pkg/model/disk.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { Nodes } from '../../pkg/model/kinds.ts';
import { NODE_RECORDS } from '../../pkg/model/names.ts';
import { projectNode } from '../../pkg/model/node.ts';
import { NODES } from '../../pkg/model/resources.ts';
import type { WireNode } from '../../pkg/model/wire.ts';
import { recordNotStored, send, type AttachTools } from './apply.ts';
import { attachFailed } from './decide-common.ts';
import { nodePatch, type NodeAction } from './decide-node-status.ts';

type DecideFor = (disks: readonly DiskName[]) => NodeAction | undefined;

const disksOf = (changes: NodeAction['changes'], kind?: string): DiskName[] =>
  changes.filter(({ change }) => !kind || change === kind).map(({ disk }) => disk);

/** For iSCSI and Fibre Channel the removal is the detach. The patch's version stands in for the live reading of the Node. */
function needingLiveReads({ pods }: AttachTools, { changes }: NodeAction): DiskName[] {
  return disksOf(
    changes.filter(
      (entry) =>
        entry.change === 'remove' && isInTreeAttachable(entry.disk) && (entry.force !== undefined || !pods.current),
    ),
  );
}

function noteRecords({ memory, recorder }: AttachTools, { node, changes }: NodeAction, reply: WireNode): void {
  const written = changes.filter(({ disk }) => isInTreeAttachable(disk));
  if (written.length === 0) return;
  const { records } = projectNode(reply);
  let isNewlyLost = false;
  for (const entry of written) {
    const volumeOnNode = { node: node.name, disk: entry.disk };
    if (entry.change === 'remove') memory.forgetUnsaved(volumeOnNode);
    else if (entry.record && memory.noteWritten(volumeOnNode, node.uid, entry.record, records.get(entry.disk)))
      isNewlyLost = true;
  }
  if (isNewlyLost) recorder.event(warning(NODES, node, 'RecordNotStored', recordNotStored(NODE_RECORDS)));
}

async function writeEntries(tools: AttachTools, first: NodeAction, decideFor: DecideFor): Promise<void> {
  const { nodes, expectations, outcomes, confirmForce, unlisted } = tools;
  const decideAgain = () => decideFor(disksOf(first.changes));
  const confirmed = new Set(needingLiveReads(tools, first));
  await Promise.all([...confirmed].map((disk) => confirmForce(first.node.name, disk)));
  const action = confirmed.size ? decideAgain() : first;
  if (!action || needingLiveReads(tools, action).some((disk) => !confirmed.has(disk))) return;
  const { node, changes } = action;
  const stillWanted = (): boolean => {
    const wanted = new Map(decideAgain()?.changes.map(({ disk, change }) => [disk, change]));
    return changes.every(({ disk, change }) => wanted.get(disk) === change);
  };
  const began = outcomes.begin();
  for (const disk of disksOf(changes, 'add')) tools.memory.neverListed.end({ node: node.name, disk });
  await send(tools, Nodes, { stillWanted, forced: confirmed.size > 0 }, (client) =>
    expectations.during('report', node.name, disksOf(changes, 'add'), async () => {
      const reply = await client.patch(node, nodePatch(action), 'status');
      const latest = nodes.get(node.name);
      if (latest && latest.resourceVersion === reply.metadata?.resourceVersion)
        unlisted.set(latest, new Set(disksOf(changes, 'remove')));
      noteRecords(tools, action, reply);
      outcomes.nodeUpdated(action, began);
    }),
  );
}

/** Writes a node's changes in one patch. If the server refuses that, it halves the batch until only the cause is left. */
export async function applyToNode(tools: AttachTools, action: NodeAction, decideFor: DecideFor): Promise<void> {
  try {
    await writeEntries(tools, action, decideFor);
  } catch (error) {
    if (!isRefused(error)) throw error;
    const [only, ...others] = action.changes;
    if (others.length === 0) {
      if (only?.change === 'add') attachFailed(only.podVolumes, messageOf(error)).forEach(tools.recorder.event);
      throw error;
    }
    const disks = disksOf(action.changes);
    const refusals: unknown[] = [];
    for (const half of [disks.splice(0, disks.length >> 1), disks]) {
      const part = decideFor(half);
      try {
        if (part) await applyToNode(tools, part, decideFor);
      } catch (failure) {
        if (!isRefused(failure)) throw failure;
        refusals.push(failure);
      }
    }
    if (refusals.length) throw refusals[0];
  }
}
