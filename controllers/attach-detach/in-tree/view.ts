import { isInTreeAttachable, type DiskName } from '../../../pkg/model/disk.ts';
import { NONE } from '../../../pkg/model/intern.ts';
import type { Node } from '../../../pkg/model/node.ts';
import type { Volume } from '../../../pkg/model/volume.ts';

/** The iSCSI and Fibre Channel disks that a node holds. */
export const inTreeAttachablesOf = (node: Node): DiskName[] => [
  ...new Set([...node.attached, ...node.records.keys()].filter(isInTreeAttachable)),
];

export const nodesByInTreeInUse = (node: Node): DiskName[] => [...node.inUse].filter(isInTreeAttachable);

/** The nodes that an iSCSI or Fibre Channel volume's annotations name. */
export function notedNodesOf({ nodeNotes, disk = '' }: Volume): readonly string[] {
  if (!nodeNotes || !isInTreeAttachable(disk)) return NONE;
  return nodeNotes.declaredSafe ? [...nodeNotes.nodes, nodeNotes.declaredSafe] : nodeNotes.nodes;
}
