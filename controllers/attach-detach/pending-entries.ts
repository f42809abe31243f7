import type { Attachment } from '../../pkg/model/attachment.ts';
import type { Wait } from '../../pkg/model/decision.ts';
import type { DiskName } from '../../pkg/model/disk.ts';
import { attachmentsByNode } from '../../pkg/model/indexes.ts';
import type { EntryChange } from './actions.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

const LINGER_MS = 200;
/** An attach that is older than this is slow, and not worth waiting for. Creation times are in whole seconds. */
const YOUNG_MS = 3000;

const isAboutToComplete = ({ attached, attachError, deletedAt, createdAt }: Attachment, now: number): boolean =>
  !attached && attachError === undefined && deletedAt === undefined && createdAt > now - YOUNG_MS;

/** The disks whose `volumesAttached` entries need a change, by node. Only hints: the node's loop decides each again. */
export class PendingEntries {
  readonly #view: AttachView;
  readonly #byNode = new Map<string, Map<DiskName, EntryChange['change']>>();
  readonly #lingersUntil = new Map<string, number>();

  constructor(view: AttachView) {
    this.#view = view;
  }

  /** Takes the latest decision on a disk. Returns whether its node must be enqueued. */
  note({ node, disk }: VolumeOnNode, entry: EntryChange | undefined): boolean {
    const changes = this.#byNode.get(node);
    if (entry) this.#byNode.set(node, changes?.set(disk, entry.change) ?? new Map([[disk, entry.change]]));
    else if (!changes?.delete(disk)) return false;
    else if (changes.size === 0) this.#byNode.delete(node);
    return true;
  }

  disks(node: string): Iterable<DiskName> {
    return this.#byNode.get(node)?.keys() ?? [];
  }

  /** Holds a node's additions for a moment while more of its attaches are about to complete, so that one write reports them all. */
  lingering(node: string, now: number): Wait<'Attaching'> | undefined {
    const until = Math.min(this.#lingersUntil.get(node) ?? Infinity, now + LINGER_MS);
    const changes = this.#byNode.get(node);
    if (until <= now || !changes || [...changes.values()].some((change) => change !== 'add')) return undefined;
    if (!this.#view.attachments.by(attachmentsByNode, node).some((each) => isAboutToComplete(each, now)))
      return undefined;
    return { reason: 'Attaching', message: 'more volumes of this node are being attached', until, routine: true };
  }

  setLingering(node: string, until: number | undefined): void {
    if (until === undefined) this.#lingersUntil.delete(node);
    else this.#lingersUntil.set(node, until);
  }
}
