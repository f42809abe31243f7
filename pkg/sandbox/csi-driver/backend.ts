import { createHash, randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import type { Code } from '../../csi/errors.ts';
import type { Method } from '../../model/csi-messages.ts';
import type { JsonObject, StringMap } from '../../model/wire.ts';

/** `ext4` uses loop devices and needs root. `folder` uses plain folders, or a plain file for a block volume. */
export const STORAGES = ['ext4', 'folder'] as const;
export type Storage = (typeof STORAGES)[number];

/** Written by the controller service only. */
export interface StoredVolume {
  readonly id: string;
  readonly bytes: number;
  readonly block: boolean;
  readonly storage: Storage;
  readonly parameters?: StringMap;
  readonly segments?: StringMap;
  /** The nodes to which it is published, each with whether it allows others. */
  readonly attached: Readonly<Record<string, { shared: boolean }>>;
}

/** Written by the node service of one node only. */
export interface NodeState {
  readonly staged?: { readonly path: string; readonly flags: readonly string[] };
  readonly targets: Readonly<Record<string, { readonly: boolean }>>;
}

export interface Fault {
  readonly method: Method;
  readonly volumeId?: string;
  /** The node that the request names, or else the node of the instance that serves it. */
  readonly nodeId?: string;
  /**
   * `fail` does nothing and returns `code`. `hang` waits until the fault is cleared, and then goes on if the caller
   * still waits. `lose-reply` does the work, and then returns `code` or never answers. `reply` does the work and
   * answers with `reply`.
   */
  readonly action: 'fail' | 'hang' | 'lose-reply' | 'reply';
  readonly code?: Code;
  readonly message?: string;
  readonly reply?: object;
  /** How many calls it strikes. Without it, every call until it is cleared. */
  readonly times?: number;
}

export interface LoggedCall {
  readonly time: number;
  readonly method: Method;
  readonly volumeId?: string;
  readonly nodeId: string;
  /** Each secret's value is replaced with its SHA-256. */
  readonly request: JsonObject;
}

export interface Breach extends Omit<LoggedCall, 'request'> {
  readonly rule: string;
  readonly message: string;
}

export const sha256 = (text: string): string => createHash('sha256').update(text).digest('hex');

function read(path: string): string | undefined {
  try {
    return fs.readFileSync(path, 'utf8');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}

const readJson = (path: string): unknown => JSON.parse(read(path) ?? 'null') ?? undefined;

function writeJson(path: string, value: object): void {
  fs.writeFileSync(`${path}.${process.pid}.tmp`, JSON.stringify(value));
  fs.renameSync(`${path}.${process.pid}.tmp`, path);
}

/** The folder that plays the storage system. Every instance of the driver, and any test, may open the same one. */
export class Backend {
  readonly folder: string;

  constructor(folder: string) {
    this.folder = folder;
    for (const name of ['volumes', 'faults', 'dead']) fs.mkdirSync(join(folder, name), { recursive: true });
  }

  #file(id: string, name = ''): string {
    return join(this.folder, 'volumes', sha256(id).slice(0, 24), name);
  }

  /** The volume's disk image, or its folder. */
  dataPath(id: string): string {
    return this.#file(id, 'data');
  }

  volume(id: string): StoredVolume | undefined {
    return readJson(this.#file(id, 'volume.json')) as StoredVolume | undefined;
  }

  volumes(): StoredVolume[] {
    const root = join(this.folder, 'volumes');
    return fs.readdirSync(root).flatMap((name) => (readJson(join(root, name, 'volume.json')) ?? []) as StoredVolume[]);
  }

  /** Returns the volume of this ID, which is made if it does not exist. */
  create(id: string, { bytes = 2 ** 30, block = false, storage = 'folder' }: Partial<StoredVolume> = {}): StoredVolume {
    const known = this.volume(id);
    if (known) return known;
    fs.mkdirSync(this.#file(id, 'nodes'), { recursive: true });
    if (block || storage === 'ext4') fs.writeFileSync(this.dataPath(id), '');
    else fs.mkdirSync(this.dataPath(id), { recursive: true });
    return this.resize({ id, bytes, block, storage, attached: {} }, bytes);
  }

  resize(volume: StoredVolume, bytes: number): StoredVolume {
    if (volume.block || volume.storage === 'ext4') fs.truncateSync(this.dataPath(volume.id), bytes);
    return this.save({ ...volume, bytes });
  }

  save(volume: StoredVolume): StoredVolume {
    writeJson(this.#file(volume.id, 'volume.json'), volume);
    return volume;
  }

  remove(id: string): void {
    fs.rmSync(this.#file(id), { recursive: true, force: true });
  }

  onNode(id: string, nodeId: string): NodeState {
    return (readJson(this.#file(id, `nodes/${sha256(nodeId)}.json`)) ?? { targets: {} }) as NodeState;
  }

  onAllNodes(id: string): NodeState[] {
    const names = fs.readdirSync(this.#file(id, 'nodes')).filter((name) => name.endsWith('.json'));
    return names.map((name) => readJson(this.#file(id, `nodes/${name}`)) as NodeState);
  }

  saveOnNode(id: string, nodeId: string, state: NodeState): void {
    writeJson(this.#file(id, `nodes/${sha256(nodeId)}.json`), state);
  }

  /** Whether a file `dead/<node ID>` says that the node is powered off, so that its mounts no longer count. */
  isDead(nodeId: string): boolean {
    return fs.readdirSync(join(this.folder, 'dead')).includes(nodeId);
  }

  /** Returns the function that clears the fault. */
  inject(fault: Fault): () => void {
    const path = join(this.folder, 'faults', `${randomUUID()}.json`);
    writeJson(path, fault);
    return () => fs.rmSync(path, { force: true });
  }

  /** The fault that strikes this call, if any. It is counted against the fault's `times`. */
  takeFault({ method, volumeId, nodeId }: LoggedCall): (Fault & { isCleared(): boolean }) | undefined {
    const root = join(this.folder, 'faults');
    for (const name of fs.readdirSync(root).filter((each) => each.endsWith('.json'))) {
      const path = join(root, name);
      const fault = readJson(path) as Fault | undefined;
      if (fault?.method !== method || fault.times === 0) continue;
      if ((fault.volumeId ?? volumeId) !== volumeId || (fault.nodeId ?? nodeId) !== nodeId) continue;
      if (fault.times) writeJson(path, { ...fault, times: fault.times - 1 });
      return { ...fault, isCleared: () => !fs.existsSync(path) };
    }
    return undefined;
  }

  note(log: 'calls' | 'breaches', entry: LoggedCall | Breach): void {
    fs.appendFileSync(join(this.folder, `${log}.jsonl`), `${JSON.stringify(entry)}\n`);
  }

  /** Every call that names a volume, and ListVolumes, in order of arrival. */
  calls(): LoggedCall[] {
    return this.#entries('calls') as LoggedCall[];
  }

  breaches(): Breach[] {
    return this.#entries('breaches') as Breach[];
  }

  #entries(log: string): unknown[] {
    const lines = read(join(this.folder, `${log}.jsonl`))?.split('\n') ?? [];
    return lines.slice(0, -1).map((line) => JSON.parse(line) as unknown);
  }
}
