import { formatRecords } from '../../pkg/model/attachment-record.ts';
import { SETTLED, type Decision } from '../../pkg/model/decision.ts';
import type { DiskName } from '../../pkg/model/disk.ts';
import { NODE_RECORDS } from '../../pkg/model/names.ts';
import type { Node } from '../../pkg/model/node.ts';
import { decidePair, type EntryChange } from './decide.ts';
import type { AttachView } from './view.ts';

export interface NodeAction {
  readonly kind: 'update-node';
  readonly intent: string;
  readonly bookkeeping: boolean;
  readonly node: Node;
  readonly changes: readonly EntryChange[];
}

/** Gathers into one write all that these disks need changed on a node. */
export function decideNodeStatus(
  view: AttachView,
  nodeName: string,
  disks: Iterable<DiskName>,
  now: number,
): Decision<NodeAction, never> {
  const node = view.nodes.get(nodeName);
  const changes = [...disks].flatMap((disk) => decidePair(view, { node: nodeName, disk }, now).entry ?? []);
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

/** The status patch for these changes. Entries that they do not concern stay as they are, device path included. */
export function nodePatch({ node, changes }: Pick<NodeAction, 'node' | 'changes'>): {
  metadata?: object;
  status: object;
} {
  const attached = new Set(node.attached);
  const records = new Map(node.records.map((record) => [record.disk, record]));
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
  const annotations = { [NODE_RECORDS]: records.size ? formatRecords([...records.values()]) : null };
  return {
    status: { volumesAttached: attached.size ? volumesAttached : null },
    metadata: records.size || node.records.length ? { annotations } : undefined,
  };
}
