import { createHash } from 'node:crypto';
import { mkdirSync, rmdirSync, symlinkSync } from 'node:fs';
import { lstat, mkdir, rmdir, unlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { MountRecord } from './view.ts';

const PLUGIN = 'plugins/kubernetes.io/csi';
const FOLDER_MODE = 0o750;

export const digest = (text: string): string => createHash('sha256').update(text).digest('hex');

export const isSegment = (name: string): boolean => !/^\.{0,2}$|[/\0]/.test(name);

/** Staging paths have a fixed depth. A deeper one could lead through a mount point, into a volume's data. */
export function isStagingPath(path: unknown): path is string {
  if (typeof path !== 'string' || !path.startsWith(`${PLUGIN}/`)) return false;
  const parts = path.slice(PLUGIN.length + 1).split('/');
  return parts.length === 3 && parts.every(isSegment);
}

function segment(name: string): string {
  if (!isSegment(name)) throw new Error(`${JSON.stringify(name)} cannot be part of a path`);
  return name;
}

const hasCode = (error: unknown, ...codes: string[]): boolean =>
  codes.includes((error as NodeJS.ErrnoException).code ?? '');

/** Removes a link, an empty file or an empty folder. The kernel refuses a mount point, and nothing here descends. */
async function removeEmpty(path: string): Promise<void> {
  try {
    const stats = await lstat(path);
    if (stats.isFile() && stats.size > 0) throw new Error(`${path} still holds data`);
    await (stats.isDirectory() ? rmdir : unlink)(path);
  } catch (error) {
    if (!hasCode(error, 'ENOENT')) throw error;
  }
}

/** Removes the folders above `path` that are empty, up to that many levels. */
function prune(path: string, levels: number): void {
  for (let folder = dirname(path), left = levels; left > 0; folder = dirname(folder), left--) {
    try {
      rmdirSync(folder);
    } catch (error) {
      if (!hasCode(error, 'ENOENT')) return;
    }
  }
}

type Mount = Pick<MountRecord, 'podUid' | 'volumeName' | 'block'>;

/** The kubelet's layout under a root folder. */
export class Paths {
  readonly root: string;

  constructor(root: string) {
    this.root = root;
  }

  /** Relative to the root, as records keep it. */
  newStagingPath(driver: string, handle: string, { block, volumeName }: Omit<Mount, 'podUid'>): string {
    return block
      ? `${PLUGIN}/volumeDevices/staging/${segment(volumeName)}`
      : `${PLUGIN}/${segment(driver)}/${digest(handle)}/globalmount`;
  }

  staging(stagingPath: string): string {
    return join(this.root, ...stagingPath.split('/').map(segment));
  }

  /** Where the pod finds the volume: the mount, or for a block volume a link to the device. */
  inPod({ podUid, volumeName, block }: Mount): string {
    const folder = join(this.root, 'pods', segment(podUid), block ? 'volumeDevices' : 'volumes', 'kubernetes.io~csi');
    return join(folder, segment(volumeName), block ? '' : 'mount');
  }

  target(mount: Mount): string {
    if (!mount.block) return this.inPod(mount);
    return join(this.root, PLUGIN, 'volumeDevices/publish', segment(mount.volumeName), segment(mount.podUid));
  }

  async prepareStaging(stagingPath: string): Promise<void> {
    await mkdir(this.staging(stagingPath), { recursive: true, mode: FOLDER_MODE });
  }

  async clearStaging(stagingPath: string): Promise<void> {
    await removeEmpty(this.staging(stagingPath));
    if (stagingPath.endsWith('/globalmount')) prune(this.staging(stagingPath), 1);
  }

  /** Synchronous, like `prune`, so that another volume's clean-up cannot remove a parent folder meanwhile. */
  prepareTarget(mount: Mount): void {
    mkdirSync(dirname(this.target(mount)), { recursive: true, mode: FOLDER_MODE });
  }

  async linkDevice(mount: Mount): Promise<void> {
    await removeEmpty(this.inPod(mount));
    mkdirSync(dirname(this.inPod(mount)), { recursive: true, mode: FOLDER_MODE });
    symlinkSync(this.target(mount), this.inPod(mount));
  }

  /** The targets of a block volume share one folder, which goes only when `isLast` says so. */
  async clearTarget(mount: Mount, isLast: () => boolean): Promise<void> {
    await removeEmpty(this.target(mount));
    if (mount.block) await removeEmpty(this.inPod(mount));
    if (mount.block && isLast()) prune(this.target(mount), 1);
    prune(this.inPod(mount), mount.block ? 3 : 4);
  }
}
