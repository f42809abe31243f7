import { execFile } from 'node:child_process';
import { existsSync, lstatSync, mkdirSync, readdirSync, readFileSync, realpathSync } from 'node:fs';
import { rmdirSync, statfsSync, symlinkSync, unlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { CsiError } from '../../csi/errors.ts';
import type { Backend, NodeState, StoredVolume } from './backend.ts';

/** How a node reaches a volume's data. Every step may be repeated. */
export interface Medium {
  stage(path: string, flags: readonly string[]): Promise<void>;
  unstage(path: string): Promise<void>;
  publish(stagingPath: string, target: string, readonly: boolean): Promise<void>;
  unpublish(target: string): Promise<void>;
  grow(state: NodeState): Promise<void>;
}

async function run(command: string, ...args: string[]): Promise<string> {
  const env = { ...process.env, PATH: `${process.env.PATH ?? ''}:/usr/sbin:/sbin` };
  return (await promisify(execFile)(command, args, { env })).stdout.trim();
}

const succeeds = (work: Promise<unknown>): Promise<boolean> =>
  work.then(
    () => true,
    () => false,
  );

function isMounted(path: string): boolean {
  if (!existsSync(path)) return false;
  const escaped = realpathSync(path).replace(/[ \t\n\\]/g, (c) => `\\${c.charCodeAt(0).toString(8).padStart(3, '0')}`);
  const rows = readFileSync('/proc/self/mountinfo', 'utf8').split('\n');
  return rows.some((row) => row.split(' ')[4] === escaped);
}

async function unmount(path: string): Promise<void> {
  if (isMounted(path)) await run('umount', path);
}

function removeEntry(path: string): void {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  if (stats) (stats.isDirectory() ? rmdirSync : unlinkSync)(path);
}

const loopDevices = async (image: string): Promise<string[]> =>
  (await run('losetup', '--noheadings', '--output=NAME', '--associated', image)).split('\n').filter(Boolean);

async function bind(source: string, target: string, readonly: boolean): Promise<void> {
  if (!isMounted(target)) await run('mount', '-o', readonly ? 'bind,ro' : 'bind', source, target);
}

async function unbind(target: string): Promise<void> {
  await unmount(target);
  removeEntry(target);
}

/** Without root there are no mounts: the target is a link, so neither the size nor read-only is enforced. */
const linked = (data: string): Medium => ({
  stage: () => Promise.resolve(),
  unstage: () => Promise.resolve(),
  grow: () => Promise.resolve(),
  publish(_stagingPath, target) {
    removeEntry(target);
    return Promise.resolve(symlinkSync(data, target));
  },
  unpublish: (target) => Promise.resolve(removeEntry(target)),
});

const rawLoop = (image: string): Medium => ({
  async stage() {
    await run('losetup', '--find', '--nooverlap', image);
  },
  async unstage() {
    for (const device of await loopDevices(image)) await run('losetup', '--detach', device);
  },
  async publish(_stagingPath, target, readonly) {
    if (!existsSync(target)) writeFileSync(target, '');
    await bind(await run('losetup', '--find', '--show', '--nooverlap', image), target, readonly);
  },
  unpublish: unbind,
  async grow() {
    for (const device of await loopDevices(image)) await run('losetup', '--set-capacity', device);
  },
});

function ext4(image: string): Medium {
  const medium: Medium = {
    async stage(path, flags) {
      if (isMounted(path)) return;
      if (!(await succeeds(run('dumpe2fs', '-h', image)))) await run('mkfs.ext4', '-q', image);
      await run('mount', '-t', 'ext4', '-o', ['loop', ...flags].join(), image, path);
    },
    unstage: unmount,
    async publish(stagingPath, target, readonly) {
      if (!isMounted(stagingPath)) throw new CsiError('FailedPrecondition', `nothing is mounted at ${stagingPath}`);
      mkdirSync(target, { recursive: true });
      await bind(stagingPath, target, readonly);
    },
    unpublish: unbind,
    async grow({ staged, targets }) {
      const [device] = await loopDevices(image);
      if (!device || !staged) throw new CsiError('FailedPrecondition', 'the volume is not mounted');
      await run('losetup', '--set-capacity', device);
      if (await succeeds(run('resize2fs', device))) return;
      // Growing a mounted ext4 takes CAP_SYS_RESOURCE. Without it, it can grow while no container holds it.
      try {
        for (const path of [...Object.keys(targets), staged.path]) await unmount(path);
        if ((await loopDevices(image)).length)
          throw new CsiError('FailedPrecondition', 'this host cannot grow a file system that is in use');
        await succeeds(run('e2fsck', '-f', '-p', image));
        await run('resize2fs', image);
      } finally {
        await medium.stage(staged.path, staged.flags);
        for (const [target, { readonly }] of Object.entries(targets)) await bind(staged.path, target, readonly);
      }
    },
  };
  return medium;
}

export function mediumOf(backend: Backend, { id, storage, block }: StoredVolume): Medium {
  const onLoopDevice = block ? rawLoop : ext4;
  return (storage === 'folder' ? linked : onLoopDevice)(backend.dataPath(id));
}

/** How full the filesystem at `path` is, if it is mounted. A folder counts the sizes of its files against the volume's. */
export function measure({ storage, bytes }: StoredVolume, path: string) {
  if (storage === 'ext4') {
    if (!isMounted(path)) return undefined;
    const { bsize, blocks, bavail, files, ffree } = statfsSync(path);
    return { capacityBytes: blocks * bsize, availableBytes: bavail * bsize, inodes: files, inodesFree: ffree };
  }
  if (!existsSync(path)) return undefined;
  const names = readdirSync(path, { recursive: true, encoding: 'utf8' });
  const used = names.reduce(
    (sum, name) => sum + (lstatSync(join(path, name), { throwIfNoEntry: false })?.size ?? 0),
    0,
  );
  return { capacityBytes: bytes, availableBytes: Math.max(0, bytes - used) };
}

/** Undoes every mount that this mount namespace can see, and frees every loop device. */
export async function releaseAll(backend: Backend): Promise<void> {
  for (const { id } of backend.volumes().filter(({ storage }) => storage === 'ext4')) {
    const paths = backend.onAllNodes(id).flatMap(({ staged, targets }) => [...Object.keys(targets), staged?.path]);
    for (const path of paths) if (path && isMounted(path)) await run('umount', '--lazy', path);
    for (const device of await loopDevices(backend.dataPath(id))) await succeeds(run('losetup', '--detach', device));
  }
}
