import { formatRecord, formatRecords, type AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import { SETTLED, type Decision } from '../../pkg/model/decision.ts';
import type { DiskName } from '../../pkg/model/disk.ts';
import { NODE_RECORDS } from '../../pkg/model/names.ts';
import type { Node } from '../../pkg/model/node.ts';
import type { Patch } from '../../pkg/model/patch.ts';
import type { WireNode } from '../../pkg/model/wire.ts';
import type { EntryChange } from './actions.ts';
import { areInline, MAX_ENTRIES_FOR_INLINE } from './decide-in-tree.ts';
import { decideVolumeOnNode } from './decide.ts';
import type { AttachView } from './view.ts';

export interface NodeAction {
  readonly kind: 'update-node';
  readonly intent: string;
  readonly bookkeeping: boolean;
  readonly node: Node;
  readonly changes: readonly EntryChange[];
}

/** Half of what the API allows for all of an object's annotations. Past it, the server would refuse the whole patch. */
const MAX_RECORD_BYTES = 128 * 1024;

/** Gathers into one write all that these disks need changed on a node. */
export function decideNodeStatus(
  view: AttachView,
  nodeName: string,
  disks: Iterable<DiskName>,
  now: number,
): Decision<NodeAction, never> {
  const node = view.nodes.get(nodeName);
  let roomForInline = MAX_ENTRIES_FOR_INLINE - (node?.attached.size ?? 0);
  const changes = [...disks]
    .flatMap((disk) => decideVolumeOnNode(view, { node: nodeName, disk }, now).entry ?? [])
    .filter((entry) => entry.change !== 'add' || !entry.record || !areInline(entry.podVolumes) || roomForInline-- > 0);
  const [first] = changes;
  if (!node || !first) return SETTLED;
  const intent = `${first.change} ${first.disk}${changes.length > 1 ? ` and ${changes.length - 1} more` : ''}`;
  return {
    action: {
      kind: 'update-node',
      intent,
      bookkeeping: changes.every(({ change }) => change === 'record'),
      node,
      changes,
    },
  };
}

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

/** The status patch for these changes. Entries that they do not concern stay as they are, device path included. */
export function nodePatch({ node, changes }: Pick<NodeAction, 'node' | 'changes'>): Patch<WireNode> {
  const attached = new Set(node.attached);
  const records = new Map(node.records);
  for (const entry of changes) {
    if (entry.change === 'remove') {
      attached.delete(entry.disk);
      records.delete(entry.disk);
      continue;
    }
    if (entry.change === 'add') attached.add(entry.disk);
    if (entry.record) records.set(entry.disk, entry.record);
  }
  const volumesAttached = [...attached].map((name) => ({ name, devicePath: node.devicePaths?.[name] ?? '' }));
  const annotations = { [NODE_RECORDS]: records.size ? formatRecords(withinBudget(records.values())) : null };
  return {
    status: { volumesAttached: attached.size ? volumesAttached : null },
    metadata: records.size || node.records.size ? { annotations } : undefined,
  };
}
