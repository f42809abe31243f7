import { formatRecord, formatRecords, type AttachmentRecord } from '../../../pkg/model/attachment-record.ts';
import { warning } from '../../../pkg/model/decision.ts';
import { NODE_RECORDS, NOTED_POLICY, SAFE_TO_DETACH, VOLUME_NODES } from '../../../pkg/model/names.ts';
import { projectNode } from '../../../pkg/model/node.ts';
import { NODES, PERSISTENT_VOLUMES } from '../../../pkg/model/resources.ts';
import type { WireNode } from '../../../pkg/model/wire.ts';
import type { ActionOf } from '../actions.ts';
import { annotate, recordNotStored } from '../apply-records.ts';
import type { NodeAction } from '../decide-node-status.ts';
import type { AttachTools } from '../tools.ts';

/** Half of what the API allows for all of an object's annotations. Past it, the server would refuse the whole patch. */
const MAX_RECORD_BYTES = 128 * 1024;

/** The records that fit the annotation. Those of claims go first, since a tenant can have any number of inline disks. */
function withinBudget(records: Iterable<AttachmentRecord>): AttachmentRecord[] {
  let bytes = 0;
  return [...records]
    .sort((a, b) => Math.sign(b.claims.length) - Math.sign(a.claims.length))
    .filter((record) => {
      const size = Buffer.byteLength(formatRecord(record)) + 1;
      if (bytes + size > MAX_RECORD_BYTES) return false;
      bytes += size;
      return true;
    });
}

/** The Node's annotation after these changes: null to remove it, and undefined if they do not concern it. */
export function recordsAfter({ node, changes }: NodeAction): string | null | undefined {
  if (!changes.some(({ isAttachment }) => isAttachment)) return undefined;
  const records = new Map(node.records);
  for (const entry of changes) {
    if (entry.change === 'remove') records.delete(entry.disk);
    else if (entry.record) records.set(entry.disk, entry.record);
  }
  return records.size ? formatRecords(withinBudget(records.values())) : null;
}

/** The same where admission refuses the annotation. A record that outlived its entry would keep the disk from other nodes. */
export const recordsIfRefused = ({ node, changes }: NodeAction): null | undefined =>
  changes.some(({ change, disk }) => change === 'remove' && node.records.has(disk)) ? null : undefined;

/** Where another disk's entry has been overwritten, removing the annotation would release that disk while it is mounted. */
export const hasMountWithOnlyRecord = ({ node, changes }: NodeAction): boolean =>
  [...node.records.keys()].some(
    (disk) => node.inUse.has(disk) && !node.attached.has(disk) && !changes.some((entry) => entry.disk === disk),
  );

/** Keeps in memory the records that the server's reply lacks. */
export function noteRecords({ memory, recorder }: AttachTools, { node, changes }: NodeAction, reply: WireNode): void {
  const written = changes.filter(({ isAttachment }) => isAttachment);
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

export async function noteNodes(tools: AttachTools, action: ActionOf<'note-nodes'>): Promise<void> {
  const { volumeOnNode, volume, nodes, policy, revokes, force } = action;
  const annotations = {
    [VOLUME_NODES]: nodes.join() || null,
    [NOTED_POLICY]: policy ?? null,
    ...(revokes && { [SAFE_TO_DETACH]: null }),
  };
  await annotate(tools, tools.volumes, PERSISTENT_VOLUMES, volume, annotations);
  if (force) tools.outcomes.forced(volumeOnNode, force);
  const message = `Removed ${SAFE_TO_DETACH}, because node ${volumeOnNode.node} exists and may be using the volume`;
  if (revokes) tools.recorder.event(warning(PERSISTENT_VOLUMES, volume, 'SafeToDetachRevoked', message));
}
