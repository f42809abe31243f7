import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import { isRefused } from '../../pkg/kube/errors.ts';
import { warning } from '../../pkg/model/decision.ts';
import { parsePolicy } from '../../pkg/model/detach-policy.ts';
import {
  asStatusMessage,
  hasRecordInStatus,
  hasStoredWait,
  isSameRecord,
  KEPT_RECORD_KEYS,
} from '../../pkg/model/kept-record.ts';
import { Claims, StorageClasses, Volumes } from '../../pkg/model/kinds.ts';
import { keyOf, metaOf } from '../../pkg/model/meta.ts';
import { KEPT } from '../../pkg/model/names.ts';
import { toBytes } from '../../pkg/model/quantity.ts';
import type { Index } from '../../pkg/model/reader.ts';
import { PERSISTENT_VOLUMES, STORAGE_CLASSES } from '../../pkg/model/resources.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import type { Sample } from '../../pkg/observability/metrics.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import type { Loop } from '../../pkg/runtime/loop.ts';
import { SharedReads } from '../../pkg/runtime/shared-reads.ts';
import type { KeepAction, VolumeAction } from './actions.ts';
import { keptVolume, unreadableKeepFor, type KeepView } from './decide-kept.ts';
import { ServerClock } from './server-clock.ts';
import { SERVER_TIME_TOPIC, type Keeping } from './view.ts';

const SYNC_EVERY_MS = 60_000;

export const volumesWithWait: Index<Volume> = (volume) => (hasStoredWait(volume) ? KEPT : undefined);

/** What keeping deleted volumes needs besides decide-kept.ts: the server's clock, the writes and the gauge. */
export class Keeper implements Keeping {
  readonly #context: Context;
  readonly #volumes: CachedClient<Volume>;
  readonly #view: KeepView & { readonly classes: CachedClient<StorageClass> };
  readonly #serverClock: ServerClock;
  readonly #startedAt: number;
  readonly #reads = new SharedReads();

  constructor(context: Context) {
    this.#context = context;
    this.#volumes = context.cachedClient(Volumes);
    this.#view = { claims: context.cachedClient(Claims), classes: context.cachedClient(StorageClasses), keeping: this };
    this.#serverClock = new ServerClock(context);
    this.#startedAt = context.clock.monotonic();
  }

  serverTime(): number {
    return this.#serverClock.at(this.#context.clock.monotonic());
  }

  times(): ReturnType<Keeping['times']> {
    const { restoredAt = -Infinity } = this.#context;
    return { leadingSince: this.#serverClock.at(this.#startedAt), restoredAt: this.#serverClock.at(restoredAt) };
  }

  start(loop: Loop<VolumeAction>): void {
    const { metrics, signal, dryRun } = this.#context;
    const { classes } = this.#view;
    const help = 'Capacity of the volumes that are kept after their claims were deleted.';
    metrics.gauge('volume_controllers_kept_bytes', help, ['storage_class'], () => this.#keptBytes(), signal);

    for (const storageClass of classes.values()) this.#warnIfUnreadable(storageClass);
    classes.onChange(({ name }, before, after) => {
      if (before && after && before.keepDeletedFor === after.keepDeletedFor) return;
      if (after) this.#warnIfUnreadable(after);
      loop.addBacklog([...this.#volumes.values()].filter(({ className }) => className === name).map(keyOf));
    });
    // A leader whose own clock is slow would otherwise sleep through the deadlines that it inherits.
    this.#context.every(SYNC_EVERY_MS, "read the API server's clock", async () => {
      if (dryRun || this.#waiting().length === 0) return;
      await this.#serverClock.sync();
      loop.wake(SERVER_TIME_TOPIC);
    });
  }

  /** A late watch could hide that the class now asks to keep the volume, and this machine's clock could be fast. */
  async readBeforeRelease(volume: Volume): Promise<void> {
    if (volume.reclaimPolicy === 'Retain' || volume.deletedAt !== undefined) return;
    await Promise.all([
      volume.className && this.#reads.read('classes', () => this.#view.classes.refreshAll({})),
      hasStoredWait(volume) && this.#serverClock.sync(),
    ]);
  }

  async record(first: KeepAction, decideAgain: () => VolumeAction | undefined): Promise<void> {
    const { claimRef } = first.volume;
    if (KEPT in first.record && claimRef) {
      // The claim may only be missing from the cache, and then this wait would count for its real deletion.
      await this.#context.cachedClient(Claims).refresh(keyOf(claimRef));
      await this.#serverClock.sync();
    }
    const action = decideAgain();
    if (action?.kind === 'record-keeping' && KEPT in action.record === KEPT in first.record) await this.#write(action);
  }

  async #write({ volume, record }: KeepAction): Promise<void> {
    const annotations = Object.fromEntries(KEPT_RECORD_KEYS.map((key) => [key, record[key] ?? null]));
    const reply = await this.#volumes.patch(volume, { metadata: { annotations } }).catch((error: unknown) => {
      if (!isRefused(error)) throw error;
      return undefined;
    });
    const written = reply ? metaOf(reply) : volume;
    if (reply && isSameRecord(reply.metadata?.annotations ?? {}, record)) {
      if (hasRecordInStatus(volume)) await this.#volumes.patch(written, { status: { message: null } }, 'status');
      return;
    }
    await this.#volumes.patch(written, { status: { message: asStatusMessage(record) } }, 'status');
    const message = `The annotations for keeping this volume were not stored; an admission policy or webhook may refuse or change them. They are in status.message instead`;
    this.#context.recorder.event(warning(PERSISTENT_VOLUMES, volume, 'RecordNotStored', message));
  }

  #waiting(): readonly Volume[] {
    return this.#volumes.by(volumesWithWait, KEPT);
  }

  #keptBytes(): Sample[] {
    const now = this.#context.clock.now();
    const bytes = new Map<string, number>();
    for (const { name, keepDeletedFor } of this.#view.classes.values())
      if (keepDeletedFor !== undefined) bytes.set(name, 0);
    for (const volume of this.#waiting()) {
      if (keptVolume(this.#view, volume, now))
        bytes.set(volume.className, (bytes.get(volume.className) ?? 0) + Number(toBytes(volume.capacity)));
    }
    return [...bytes].map(([name, sum]) => [{ storage_class: name }, sum]);
  }

  #warnIfUnreadable(storageClass: StorageClass): void {
    const value = storageClass.keepDeletedFor;
    if (value === undefined || parsePolicy(value) !== undefined) return;
    const message = `${unreadableKeepFor(value)}. Until it is fixed, no volume of this class is deleted after its claim`;
    this.#context.recorder.event(warning(STORAGE_CLASSES, storageClass, 'InvalidKeepDeletedPolicy', message));
  }
}
