import { sameRecord, type AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import { pinTime, type Clock, type PinnedTime } from '../../pkg/time/clock.ts';
import { pairKey, type Pair, type PairMemory } from './view.ts';

type Timers = Partial<Pick<AttachmentRecord, 'strandedSince' | 'nodeDeletedAt'>>;

interface Entry {
  strandedSince?: PinnedTime;
  nodeDeletedAt?: PinnedTime;
  unsaved?: { readonly uid: string; readonly record: AttachmentRecord };
}

/**
 * Keeps the force-detach timers, and the records that the API server would not. Only pairs in trouble have an entry.
 * The timers run on the monotonic clock, and work even if a webhook strips every annotation.
 */
export class Memory implements PairMemory {
  readonly #clock: Clock;
  readonly #entries = new Map<string, Entry>();

  readonly #pairByUid = new Map<string, Pair>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  strandedSince(pair: Pair): number | undefined {
    return this.#get(pair)?.strandedSince?.();
  }

  nodeDeletedAt(pair: Pair): number | undefined {
    return this.#get(pair)?.nodeDeletedAt?.();
  }

  unsavedRecord(attachmentUid: string): AttachmentRecord | undefined {
    const pair = this.#pairByUid.get(attachmentUid);
    return pair && this.#get(pair)?.unsaved?.record;
  }

  unsavedNodeRecord(pair: Pair, uid: string): AttachmentRecord | undefined {
    const unsaved = this.#get(pair)?.unsaved;
    return unsaved?.uid === uid ? unsaved.record : undefined;
  }

  /** Starts and stops the timers as a decision says. With none, the disk has left the node and all is forgotten. */
  setTimers(pair: Pair, timers: Timers | undefined): void {
    const pin = (time: number | undefined) => (time === undefined ? undefined : pinTime(this.#clock, time));
    this.#set(pair, {
      strandedSince: pin(timers?.strandedSince),
      nodeDeletedAt: pin(timers?.nodeDeletedAt),
      unsaved: timers && this.#get(pair)?.unsaved,
    });
  }

  /** Changes can follow each other faster than decisions do, and even a brief recovery restarts the timeout. */
  restartTimeout(pair: Pair): void {
    this.#set(pair, { ...this.#get(pair), strandedSince: undefined });
  }

  /** Compares a record that was written with the server's reply. True when a loss is first noticed. */
  noteWritten(pair: Pair, uid: string, record: AttachmentRecord, inReply: AttachmentRecord | undefined): boolean {
    const wasLost = this.#get(pair)?.unsaved?.uid === uid;
    const isLost = !inReply || !sameRecord(record, inReply);
    this.#set(pair, { ...this.#get(pair), unsaved: isLost ? { uid, record } : undefined });
    return isLost && !wasLost;
  }

  forgetUnsaved(pair: Pair): void {
    this.#set(pair, { ...this.#get(pair), unsaved: undefined });
  }

  #get(pair: Pair): Entry | undefined {
    return this.#entries.size ? this.#entries.get(pairKey(pair)) : undefined;
  }

  #set(pair: Pair, entry: Entry): void {
    this.#pairByUid.delete(this.#get(pair)?.unsaved?.uid ?? '');
    if (entry.unsaved) this.#pairByUid.set(entry.unsaved.uid, pair);
    if (Object.values(entry).some(Boolean)) this.#entries.set(pairKey(pair), entry);
    else if (this.#entries.size) this.#entries.delete(pairKey(pair));
  }
}
