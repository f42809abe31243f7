import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { accessSync, constants, statSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { messageOf } from '../../model/error-text.ts';
import { PRODUCT } from '../../model/names.ts';
import { downloadReleases, OFFICIAL_SITES, type ReleaseSites } from './releases.ts';

const PROGRAMS = ['etcd', 'kube-apiserver', 'kube-scheduler', 'kube-controller-manager', 'kubectl'] as const;
export type Program = (typeof PROGRAMS)[number];

/** What is installed unless $KUBERNETES_MINOR says otherwise. conda-forge has no release that is still in support. */
const DEFAULT_MINORS = { releases: '1.36', conda: '1.34' };
type Minors = typeof DEFAULT_MINORS;

export interface ProgramSearch {
  readonly env?: NodeJS.ProcessEnv;
  readonly sites?: ReleaseSites;
  readonly progress?: (line: string) => void;
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

const locate = (name: string, folders: readonly string[]): string | undefined =>
  folders.map((folder) => join(folder, name)).find(isExecutable);

async function installWithConda(conda: string, minor: string, prefix: string, env: NodeJS.ProcessEnv): Promise<void> {
  const packages = [`kubernetes-server=${minor}`, `kubernetes-client=${minor}`, 'etcd'];
  const child = spawn(
    conda,
    ['create', '--yes', '--prefix', prefix, '--override-channels', '--channel', 'conda-forge', ...packages],
    { stdio: ['ignore', 2, 2], env },
  );
  const [code] = (await once(child, 'exit')) as [number | null];
  if (code !== 0) throw new Error(`${conda} failed`);
}

/** Installs beside the cache and then renames, so that an interrupted install is never taken for a whole one. */
async function install(
  minors: Minors,
  cacheOf: (minor: string) => string,
  conda: string | undefined,
  search: Required<ProgramSearch>,
): Promise<void> {
  const { env, sites, progress } = search;
  let minor = conda ? minors.conda : minors.releases;
  let cache = cacheOf(minor);
  await mkdir(dirname(cache), { recursive: true });
  const scratch = await mkdtemp(`${cache}.partial-`);
  const prefix = join(scratch, 'programs');
  const fromReleases = async (): Promise<void> => {
    minor = minors.releases;
    cache = cacheOf(minor);
    await rm(prefix, { recursive: true, force: true });
    await mkdir(join(prefix, 'bin'), { recursive: true });
    await downloadReleases(PROGRAMS, minor, join(prefix, 'bin'), sites, progress);
  };
  try {
    progress(`Installing Kubernetes ${minor} and etcd from ${conda ? 'conda-forge' : 'their releases'} into ${cache}`);
    if (!conda) await fromReleases();
    else {
      await installWithConda(conda, minor, prefix, env).catch((error: unknown) => {
        progress(`${messageOf(error)}; trying the projects' own releases`);
        return fromReleases();
      });
    }
    // Another process may have finished first.
    if (PROGRAMS.every((name) => locate(name, [join(cache, 'bin')]))) return;
    await rm(cache, { recursive: true, force: true });
    await rename(prefix, cache);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

/**
 * The paths of Kubernetes programs: from $KUBEBUILDER_ASSETS or PATH, else from the user's cache, which is filled
 * from conda-forge or the projects' releases. $KUBERNETES_MINOR, such as 1.30, asks for that version from the cache.
 */
export async function findPrograms<Name extends Program>(
  names: readonly Name[],
  search: ProgramSearch = {},
): Promise<Record<Name, string>> {
  const {
    env = process.env,
    sites = OFFICIAL_SITES,
    progress = (line) => void process.stderr.write(`${line}\n`),
  } = search;
  const asked = env.KUBERNETES_MINOR;
  if (asked && !/^1\.\d+$/.test(asked))
    throw new Error(`KUBERNETES_MINOR must be a version such as 1.36, not ${JSON.stringify(asked)}`);
  const minors = asked ? { releases: asked, conda: asked } : DEFAULT_MINORS;
  const path = (env.PATH ?? '').split(delimiter).filter(Boolean);
  const caches = join(env.XDG_CACHE_HOME || join(env.HOME ?? homedir(), '.cache'), PRODUCT);
  const cacheOf = (minor: string): string => join(caches, `kubernetes-${minor}`);
  const own = asked ? [] : [...(env.KUBEBUILDER_ASSETS ? [env.KUBEBUILDER_ASSETS] : []), ...path];
  const folders = [...own, ...[minors.releases, minors.conda].map((minor) => join(cacheOf(minor), 'bin'))];
  if (!names.every((name) => locate(name, folders))) {
    const conda = ['micromamba', 'mamba', 'conda'].map((name) => locate(name, path)).find(Boolean);
    await install(minors, cacheOf, conda, { env, sites, progress }).catch((cause: unknown) => {
      const missing = names.filter((name) => !locate(name, folders));
      throw new Error(
        `${messageOf(cause)}. Put ${missing.join(', ')} on PATH or in $KUBEBUILDER_ASSETS, or install micromamba`,
        { cause },
      );
    });
  }
  const paths = names.map((name) => {
    const found = locate(name, folders);
    if (!found) throw new Error(`${name} is missing from ${caches}`);
    return [name, found];
  });
  return Object.fromEntries(paths) as Record<Name, string>;
}
