import { isInTreeAttachable, type DiskName } from '../../pkg/model/disk.ts';
import type { Node } from '../../pkg/model/node.ts';
import { podVolumesOfDisk } from './desired-state.ts';
import { inTreeAttachablesOf } from './in-tree/view.ts';
import { volumeOnNodeKey, type AttachView, type VolumeOnNode } from './view.ts';

/**
 * Knows the disks for which a node has only ever waited. A kubelet mounts nothing that `volumesAttached` does not list,
 * so these are not mounted, whatever `volumesInUse` says. It takes an unbroken view, and so is never stored.
 */
export class NeverListed {
  readonly #waiting = new Map<string, Set<DiskName>>();
  /**
   * Disks that were taken from a node which still reports them in use. They never count as only waited for, since the
   * old mount can write again as soon as the disk is attached again.
   */
  readonly #pulled = new Set<string>();

  has({ node, disk }: VolumeOnNode): boolean {
    return this.#waiting.get(node)?.has(disk) ?? false;
  }

  /** The node does not have the disk, and from now on every listing of it will be seen. */
  begin(view: AttachView, volumeOnNode: VolumeOnNode): void {
    const { node, disk } = volumeOnNode;
    if (this.#pulled.has(volumeOnNodeKey(volumeOnNode)) || view.nodes.get(node)?.attached.has(disk)) return;
    if (podVolumesOfDisk(view, disk, node).some(({ pod }) => pod.phase === 'Running')) return;
    this.#waiting.set(node, (this.#waiting.get(node) ?? new Set<DiskName>()).add(disk));
  }

  end({ node, disk }: VolumeOnNode): void {
    const disks = this.#waiting.get(node);
    if (disks?.delete(disk) && disks.size === 0) this.#waiting.delete(node);
  }

  /** `isWatched` is false if the change was found by a list, after a gap in which anything may have happened. */
  nodeChanged(
    view: AttachView,
    name: string,
    before: Node | undefined,
    after: Node | undefined,
    isWatched: boolean,
  ): void {
    if (!isWatched || after?.managed === false) this.#waiting.delete(name);
    for (const disk of this.#waiting.get(name) ?? []) {
      const isListed = (after ?? before)?.attached.has(disk) === true;
      if (isListed || (isInTreeAttachable(disk) && !after?.inUse.has(disk))) this.end({ node: name, disk });
    }
    for (const disk of before?.attached ?? [])
      if (after?.inUse.has(disk) && !after.attached.has(disk)) this.#pulled.add(volumeOnNodeKey({ node: name, disk }));
    for (const disk of this.#pulled.size ? (before?.inUse ?? []) : [])
      if (!after?.inUse.has(disk)) this.#pulled.delete(volumeOnNodeKey({ node: name, disk }));
    if (!isWatched || !before || !after?.managed) return;
    // iSCSI and Fibre Channel have no attachment to begin with. A node that starts to report a disk which another has is waiting for it.
    for (const disk of after.inUse) {
      if (!isInTreeAttachable(disk) || before.inUse.has(disk) || after.records.has(disk)) continue;
      if (view.nodes.by(inTreeAttachablesOf, disk, 1).length) this.begin(view, { node: name, disk });
    }
  }
}
