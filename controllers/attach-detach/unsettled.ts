import { WRITE_TIMEOUT_MS } from '../../pkg/kube/client.ts';
import { isUncertain } from '../../pkg/kube/errors.ts';
import type { DiskName } from '../../pkg/model/disk.ts';
import { pinTime, type Clock, type PinnedTime } from '../../pkg/time/clock.ts';
import type { Pair, UnsettledWrites, WriteKind } from './view.ts';

interface Write {
  open: boolean;
  /** Set once an attempt has ended with no answer. A later refusal says nothing about that attempt. */
  doubtUntil?: PinnedTime;
  /** Attempts that were not refused and have not been seen to take effect. */
  unseen: number;
}

/** Reserves a pair from the tick of the decision until the cache or a live read shows what became of the write. */
export class Unsettled implements UnsettledWrites {
  readonly #clock: Clock;
  readonly #changed: (pair: Pair) => void;
  readonly #byNode: Record<WriteKind, Map<string, Map<DiskName, Write>>> = {
    attach: new Map(),
    report: new Map(),
    detach: new Map(),
  };

  constructor(clock: Clock, changed: (pair: Pair) => void) {
    this.#clock = clock;
    this.#changed = changed;
  }

  until(kind: WriteKind, { node, disk }: Pair): number | undefined {
    const write = this.#byNode[kind].get(node)?.get(disk);
    return write?.open ? Infinity : write?.doubtUntil?.();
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
      const write: Write = { open: true, doubtUntil: earlier?.doubtUntil, unseen: (earlier?.unseen ?? 0) + 1 };
      this.#byNode[kind].set(node, onNode.set(disk, write));
      return { disk, write };
    });
    try {
      await send();
    } catch (error) {
      for (const { write } of writes) {
        if (isUncertain(error)) write.doubtUntil = pinTime(this.#clock, this.#clock.now() + WRITE_TIMEOUT_MS);
        else write.unseen--;
      }
      throw error;
    } finally {
      for (const { disk, write } of writes) {
        write.open = false;
        if (write.doubtUntil === undefined || write.unseen <= 0) this.settle(kind, { node, disk });
        else this.#changed({ node, disk });
      }
    }
  }

  settle(kind: WriteKind, pair: Pair): void {
    const onNode = this.#byNode[kind].get(pair.node);
    if (!onNode?.delete(pair.disk)) return;
    if (onNode.size === 0) this.#byNode[kind].delete(pair.node);
    this.#changed(pair);
  }

  /** A new VolumeAttachment accounts for one create. No version guards another, which can land after this one is gone. */
  sawCreated(pair: Pair): void {
    const write = this.#byNode.attach.get(pair.node)?.get(pair.disk);
    if (write && --write.unseen <= 0) this.settle('attach', pair);
  }

  /** Whether any write may still take effect. */
  get inDoubt(): boolean {
    const writes = Object.values(this.#byNode).flatMap((byNode) =>
      [...byNode.values()].flatMap((onNode) => [...onNode.values()]),
    );
    return writes.some(({ open, doubtUntil }) => open || (doubtUntil?.() ?? 0) > this.#clock.now());
  }

  /** A Node's patches are guarded by its version, so any newer version settles them all. */
  settleReports(node: string): void {
    for (const disk of [...(this.#byNode.report.get(node)?.keys() ?? [])]) this.settle('report', { node, disk });
  }
}
