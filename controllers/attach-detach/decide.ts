import { SETTLED } from '../../pkg/model/decision.ts';
import { isInTreeAttachable, parseCsiDisk } from '../../pkg/model/disk.ts';
import type { AttachDecision } from './actions.ts';
import { decideCsiDisk } from './decide-csi.ts';
import { decideInTreeDisk } from './in-tree/decide.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

/** Decides one disk on one node. docs/safety.md states the guarantees that these rules keep. */
export function decideVolumeOnNode(view: AttachView, volumeOnNode: VolumeOnNode, now: number): AttachDecision {
  const csi = parseCsiDisk(volumeOnNode.disk);
  if (csi) return decideCsiDisk(view, volumeOnNode, csi, now);
  return isInTreeAttachable(volumeOnNode.disk) ? decideInTreeDisk(view, volumeOnNode, now) : SETTLED;
}
