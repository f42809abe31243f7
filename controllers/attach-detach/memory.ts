import { sameRecord, type AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import type { Meta } from '../../pkg/model/meta.ts';
import { pinTime, type Clock, type PinnedTime } from '../../pkg/time/clock.ts';
import { Declarations } from './declarations.ts';
import { NeverListed } from './never-listed.ts';
import { volumeOnNodeKey, type ControllerMemory, type VolumeOnNode } from './view.ts';

type Timers = Partial<Pick<AttachmentRecord, 'strandedSince' | 'nodeDeletedAt'>>;

interface Entry {
  strandedSince?: PinnedTime;
  nodeDeletedAt?: PinnedTime;
  unsaved?: { readonly uid: string; readonly record: AttachmentRecord };
}

/**
 * Keeps the force-detach timers, and the records that the API server would not. Most disks need no entry.
 * The timers run on the monotonic clock, and work even if a webhook strips every annotation.
 */
export class Memory implements ControllerMemory {
  readonly startedAt: PinnedTime;
  readonly neverListed = new NeverListed();
  readonly declarations = new Declarations();
  readonly notAnnotated = new WeakSet<Meta>();
  readonly #clock: Clock;
  readonly #entries = new Map<string, Entry>();
  readonly #volumeOnNodeByUid = new Map<string, VolumeOnNode>();
  readonly #detachesSeen = new Map<string, PinnedTime>();

  constructor(clock: Clock) {
    this.#clock = clock;
    this.startedAt = pinTime(clock);
  }

  detachSeenAt(attachmentUid: string): number | undefined {
    return this.#detachesSeen.get(attachmentUid)?.();
  }

  attachmentChanged(before: Attachment | undefined, after: Attachment | undefined): void {
    const isSame = before?.uid === after?.uid;
    if (before && !isSame) this.#detachesSeen.delete(before.uid);
    if (after?.deletedAt !== undefined && (!isSame || before?.deletedAt === undefined))
      this.#detachesSeen.set(after.uid, pinTime(this.#clock));
  }

  strandedSince(volumeOnNode: VolumeOnNode): number | undefined {
    return this.#get(volumeOnNode)?.strandedSince?.();
  }

  nodeDeletedAt(volumeOnNode: VolumeOnNode): number | undefined {
    return this.#get(volumeOnNode)?.nodeDeletedAt?.();
  }

  unsavedRecord(attachmentUid: string): AttachmentRecord | undefined {
    const volumeOnNode = this.#volumeOnNodeByUid.get(attachmentUid);
    return volumeOnNode && this.#get(volumeOnNode)?.unsaved?.record;
  }

  unsavedNodeRecord(volumeOnNode: VolumeOnNode, uid: string): AttachmentRecord | undefined {
    const unsaved = this.#get(volumeOnNode)?.unsaved;
    return unsaved?.uid === uid ? unsaved.record : undefined;
  }

  /** Starts and stops the timers as a decision says. With none, the disk has left the node and all is forgotten. */
  setTimers(volumeOnNode: VolumeOnNode, timers: Timers | undefined): void {
    const pin = (time: number | undefined) => (time === undefined ? undefined : pinTime(this.#clock, time));
    this.#set(volumeOnNode, {
      strandedSince: pin(timers?.strandedSince),
      nodeDeletedAt: pin(timers?.nodeDeletedAt),
      unsaved: timers && this.#get(volumeOnNode)?.unsaved,
    });
  }

  /** Changes can follow each other faster than decisions do, and even a brief recovery restarts the timeout. */
  restartTimeout(volumeOnNode: VolumeOnNode): void {
    this.#set(volumeOnNode, { ...this.#get(volumeOnNode), strandedSince: undefined });
  }

  /** Compares a record that was written with the server's reply. True when a loss is first noticed. */
  noteWritten(
    volumeOnNode: VolumeOnNode,
    uid: string,
    record: AttachmentRecord,
    inReply: AttachmentRecord | undefined,
  ): boolean {
    const wasLost = this.#get(volumeOnNode)?.unsaved?.uid === uid;
    const isLost = !inReply || !sameRecord(record, inReply);
    this.#set(volumeOnNode, { ...this.#get(volumeOnNode), unsaved: isLost ? { uid, record } : undefined });
    return isLost && !wasLost;
  }

  forgetUnsaved(volumeOnNode: VolumeOnNode): void {
    this.#set(volumeOnNode, { ...this.#get(volumeOnNode), unsaved: undefined });
  }

  #get(volumeOnNode: VolumeOnNode): Entry | undefined {
    return this.#entries.size ? this.#entries.get(volumeOnNodeKey(volumeOnNode)) : undefined;
  }

  #set(volumeOnNode: VolumeOnNode, entry: Entry): void {
    this.#volumeOnNodeByUid.delete(this.#get(volumeOnNode)?.unsaved?.uid ?? '');
    if (entry.unsaved) this.#volumeOnNodeByUid.set(entry.unsaved.uid, volumeOnNode);
    if (Object.values(entry).some(Boolean)) this.#entries.set(volumeOnNodeKey(volumeOnNode), entry);
    else if (this.#entries.size) this.#entries.delete(volumeOnNodeKey(volumeOnNode));
  }
}
