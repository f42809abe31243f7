import { SETTLED, type Decision } from '../../pkg/model/decision.ts';
import type { DiskName } from '../../pkg/model/disk.ts';
import type { Node } from '../../pkg/model/node.ts';
import type { EntryChange } from './actions.ts';
import { decideVolumeOnNode } from './decide.ts';
import { withinInlineLimit } from './in-tree/decide.ts';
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
  if (!node) return SETTLED;
  const wanted = [...disks].flatMap((disk) => decideVolumeOnNode(view, { node: nodeName, disk }, now).entry ?? []);
  const changes = withinInlineLimit(node, wanted);
  const [first] = changes;
  if (!first) return SETTLED;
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

/** The node's `volumesAttached` after these changes. Other entries stay as they are, device path included. */
export function volumesAttachedAfter({ node, changes }: NodeAction): { name: string; devicePath: string }[] | null {
  const attached = new Set(node.attached);
  for (const { change, disk } of changes) {
    if (change === 'remove') attached.delete(disk);
    else if (change === 'add') attached.add(disk);
  }
  return attached.size ? [...attached].map((name) => ({ name, devicePath: node.devicePaths?.[name] ?? '' })) : null;
}
