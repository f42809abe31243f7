import { WRITE_TIMEOUT_MS } from '../../pkg/kube/client.ts';
import { isUncertain } from '../../pkg/kube/errors.ts';
import type { DiskName } from '../../pkg/model/disk.ts';
import { pinTime, type Clock, type PinnedTime } from '../../pkg/time/clock.ts';
import type { VolumeOnNode, ExpectedWrites, WriteKind } from './view.ts';

interface Write {
  open: boolean;
  /** Set once an attempt gets no answer. It stays if a retry is refused, since the first attempt may still land. */
  uncertainUntil?: PinnedTime;
}

/**
 * Reserves a disk for a node from the tick of the decision until it is known what became of the write. Seeing the
 * VolumeAttachment does not settle an unanswered create: someone else may have made that one, and a create carries no
 * version, so ours can still land after it is deleted.
 */
export class Expectations implements ExpectedWrites {
  readonly #clock: Clock;
  readonly #changed: (volumeOnNode: VolumeOnNode) => void;
  readonly #byNode: Record<WriteKind, Map<string, Map<DiskName, Write>>> = {
    attach: new Map(),
    report: new Map(),
    detach: new Map(),
  };

  constructor(clock: Clock, changed: (volumeOnNode: VolumeOnNode) => void) {
    this.#clock = clock;
    this.#changed = changed;
  }

  until(kind: WriteKind, { node, disk }: VolumeOnNode): number | undefined {
    const write = this.#byNode[kind].get(node)?.get(disk);
    return write?.open ? Infinity : write?.uncertainUntil?.();
  }

  nodes(kind: WriteKind, disk: DiskName): string[] {
    const found: string[] = [];
    for (const [node, writes] of this.#byNode[kind]) if (writes.has(disk)) found.push(node);
    return found;
  }

  /** Reserves before `send` is called. */
  async during(kind: WriteKind, node: string, disks: readonly DiskName[], send: () => Promise<unknown>): Promise<void> {
    const writes = disks.map((disk) => {
      const onNode = this.#byNode[kind].get(node) ?? new Map<DiskName, Write>();
      const earlier = onNode.get(disk);
      const write: Write = { open: true, uncertainUntil: earlier?.uncertainUntil };
      this.#byNode[kind].set(node, onNode.set(disk, write));
      return { disk, write };
    });
    try {
      await send();
    } catch (error) {
      if (isUncertain(error))
        for (const { write } of writes)
          write.uncertainUntil = pinTime(this.#clock, this.#clock.now() + WRITE_TIMEOUT_MS);
      throw error;
    } finally {
      for (const { disk, write } of writes) {
        write.open = false;
        if (write.uncertainUntil === undefined) this.settle(kind, { node, disk });
        else this.#changed({ node, disk });
      }
    }
  }

  settle(kind: WriteKind, volumeOnNode: VolumeOnNode): void {
    const onNode = this.#byNode[kind].get(volumeOnNode.node);
    if (!onNode?.delete(volumeOnNode.disk)) return;
    if (onNode.size === 0) this.#byNode[kind].delete(volumeOnNode.node);
    this.#changed(volumeOnNode);
  }

  /** Whether any write may still take effect. */
  get hasUncertainWrites(): boolean {
    const writes = Object.values(this.#byNode).flatMap((byNode) =>
      [...byNode.values()].flatMap((onNode) => [...onNode.values()]),
    );
    return writes.some(({ open, uncertainUntil }) => open || (uncertainUntil?.() ?? 0) > this.#clock.now());
  }

  /** A Node's patches are guarded by its version, so any newer version settles them all. */
  settleReports(node: string): void {
    for (const disk of [...(this.#byNode.report.get(node)?.keys() ?? [])]) this.settle('report', { node, disk });
  }
}
