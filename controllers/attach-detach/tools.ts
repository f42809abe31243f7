import type { DetachCluster } from '../../pkg/fencing/cluster.ts';
import type { Recorder } from '../../pkg/model/decision.ts';
import { attachmentName, parseCsiDisk } from '../../pkg/model/disk.ts';
import { volumesByDisk } from '../../pkg/model/indexes.ts';
import type { Node } from '../../pkg/model/node.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import type { Expectations } from './expectations.ts';
import type { Memory } from './memory.ts';
import type { Outcomes } from './outcomes.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

/** What applying an action needs. */
export interface AttachTools extends DetachCluster, Pick<Context, 'withLeaseDeadline'> {
  readonly view: AttachView;
  readonly expectations: Expectations;
  readonly memory: Memory;
  readonly outcomes: Outcomes;
  readonly recorder: Recorder;
  /** By the version of a Node that a patch's reply showed: the disks that the patch took out of `volumesAttached`. */
  readonly unlisted: WeakMap<Node, Set<string>>;
}

/** The classes whose policy may cover a disk on a node: those of its volumes, and the one on record. */
export function classesOf({ volumes, attachments, nodes }: AttachTools, { node, disk }: VolumeOnNode): string[] {
  const csi = parseCsiDisk(disk);
  const record = csi ? attachments.get(attachmentName(csi, node))?.record : nodes.get(node)?.records.get(disk);
  return [record?.className ?? '', ...volumes.by(volumesByDisk, disk).map(({ className }) => className)];
}
