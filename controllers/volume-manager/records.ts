import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { open, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { MultiMap } from '../../pkg/cache/multimap.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { isJsonObject, parseJson, type JsonObject } from '../../pkg/model/wire.ts';
import { digest, isSegment, isStagingPath } from './paths.ts';
import { mountKey, type MountRecord, type RecordReader, type VolumeRecord } from './view.ts';

const VERSION = 1;

const recordFolder = (root: string): string => join(root, 'volume-manager', 'records');

/** A file's name tells its volume even when its content is lost. */
const volumeFile = (handle: string): string => `${digest(handle)}.json`;
const mountFile = ({ handle, podUid, volumeName }: MountRecord): string =>
  `${digest(handle)}.${podUid}.${digest(volumeName).slice(0, 16)}.json`;

/** Whether any volume may still be published for this pod. */
export const holdsPod = (root: string, podUid: string): boolean =>
  existsSync(recordFolder(root)) && readdirSync(recordFolder(root)).some((name) => name.includes(`.${podUid}.`));

function readMount({ handle, podUid, volumeName, block }: JsonObject): MountRecord {
  const isName = (value: unknown): value is string => typeof value === 'string' && isSegment(value);
  if (typeof handle !== 'string' || !isName(podUid) || !isName(volumeName) || typeof block !== 'boolean')
    throw new Error('a field is missing or is not a plain name');
  return { handle, podUid, volumeName, block };
}

function readVolume({ handle, attachable, stagingPath, devicePath, bytes }: JsonObject): VolumeRecord {
  if (typeof handle !== 'string' || typeof attachable !== 'boolean') throw new Error('a field is missing');
  if (stagingPath !== undefined && !isStagingPath(stagingPath))
    throw new Error('its staging path is not in the folder for staging');
  return {
    handle,
    attachable,
    stagingPath,
    devicePath: typeof devicePath === 'string' ? devicePath : undefined,
    bytes: typeof bytes === 'string' && /^\d+$/.test(bytes) ? bytes : undefined,
  };
}

/**
 * What may be staged and published on this node, as one file each. So that a crash leaks no mount, a record is
 * saved before the mount call, and deleted only after the unmount. A change shows in memory at once.
 */
export class Records implements RecordReader {
  readonly volumes = new Map<string, VolumeRecord>();
  readonly mounts = new Map<string, MountRecord>();
  /** Why each file cannot be used, by its path. It is never removed, only overwritten when a pod needs its volume. */
  readonly damaged = new Map<string, string>();
  readonly #mountKeys = new MultiMap();
  readonly #folder: string;
  readonly #owner: { node: string; driver: string };
  readonly #changed: (handle: string) => void;

  constructor(root: string, owner: { node: string; driver: string }, changed: (handle: string) => void) {
    this.#folder = recordFolder(root);
    this.#owner = owner;
    this.#changed = changed;
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
    for (const name of readdirSync(this.#folder)) {
      const path = join(this.#folder, name);
      try {
        if (name.endsWith('.tmp')) rmSync(path);
        else this.#load(name, parseJson(readFileSync(path, 'utf8')));
      } catch (error) {
        this.damaged.set(path, messageOf(error));
      }
    }
  }

  mountsOf(handle: string): MountRecord[] {
    return [...this.#mountKeys.get(handle)].flatMap((key) => this.mounts.get(key) ?? []);
  }

  damageOf(handle: string): string[] {
    if (this.damaged.size === 0) return [];
    const prefix = join(this.#folder, digest(handle));
    return [...this.damaged.keys()].filter((path) => path.startsWith(prefix));
  }

  /** Changes only what is known in memory. */
  noteVolume(record: VolumeRecord): void {
    this.volumes.set(record.handle, record);
    this.#changed(record.handle);
  }

  noteMount(record: MountRecord): void {
    this.#addMount(record);
    this.#changed(record.handle);
  }

  saveVolume(record: VolumeRecord): Promise<void> {
    this.noteVolume(record);
    return this.#write(volumeFile(record.handle), record);
  }

  saveMount(record: MountRecord): Promise<void> {
    this.noteMount(record);
    return this.#write(mountFile(record), record);
  }

  async removeVolume(record: VolumeRecord): Promise<void> {
    this.noteVolume({ ...record, certain: false });
    await rm(join(this.#folder, volumeFile(record.handle)), { force: true });
    this.volumes.delete(record.handle);
    this.#changed(record.handle);
  }

  async removeMount(record: MountRecord): Promise<void> {
    await rm(join(this.#folder, mountFile(record)), { force: true });
    this.mounts.delete(mountKey(record));
    this.#mountKeys.delete(record.handle, mountKey(record));
    this.#changed(record.handle);
  }

  #addMount(record: MountRecord): void {
    this.mounts.set(mountKey(record), record);
    this.#mountKeys.add(record.handle, mountKey(record));
  }

  #load(name: string, stored: unknown): void {
    if (!isJsonObject(stored) || stored.version !== VERSION)
      throw new Error(`it is not a record of version ${VERSION}`);
    if (stored.node !== this.#owner.node || stored.driver !== this.#owner.driver)
      throw new Error('it is for another node or driver');
    const record = 'podUid' in stored ? readMount(stored) : readVolume(stored);
    if (name !== ('podUid' in record ? mountFile(record) : volumeFile(record.handle)))
      throw new Error('its content does not match its name');
    if ('podUid' in record) this.#addMount(record);
    else this.volumes.set(record.handle, record);
  }

  async #write(name: string, record: VolumeRecord | MountRecord): Promise<void> {
    const path = join(this.#folder, name);
    const content = JSON.stringify({ version: VERSION, ...this.#owner, ...record, certain: undefined });
    await writeFile(`${path}.tmp`, content, { mode: 0o600, flush: true });
    await rename(`${path}.tmp`, path);
    this.damaged.delete(path);
    const folder = await open(this.#folder);
    await folder.sync().finally(() => folder.close());
  }
}
