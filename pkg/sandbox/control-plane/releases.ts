import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import { messageOf } from '../../model/error-text.ts';
import { systemClock } from '../../time/clock.ts';
import { retry } from '../../time/retry.ts';

export interface ReleaseSites {
  readonly kubernetes: string;
  readonly etcd: string;
}

export const OFFICIAL_SITES: ReleaseSites = {
  kubernetes: 'https://dl.k8s.io/release',
  etcd: 'https://github.com/etcd-io/etcd/releases/download',
};
export const ETCD_VERSION = 'v3.6.8';
const ARCHITECTURES: Readonly<Record<string, string>> = {
  x64: 'amd64',
  arm64: 'arm64',
  ppc64: 'ppc64le',
  s390x: 's390x',
};
const DOWNLOAD_TIMEOUT_MS = 900_000;

class Refused extends Error {}

function fetchWith<T>(url: string, read: (response: Response) => Promise<T>): Promise<T> {
  const attempt = async (): Promise<T> => {
    const response = await fetch(url, { signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS) });
    if (!response.ok) throw new (response.status < 500 ? Refused : Error)(`status ${response.status}`);
    return read(response);
  };
  const options = {
    retries: 2,
    clock: systemClock,
    backoff: { initialMs: 500, maxMs: 2000 },
    retryIf: (error: unknown) => !(error instanceof Refused),
  };
  return retry(attempt, options).catch((cause: unknown) => {
    throw new Error(`cannot download ${url}: ${messageOf(cause instanceof Error ? (cause.cause ?? cause) : cause)}`, {
      cause,
    });
  });
}

const fetchText = (url: string): Promise<string> => fetchWith(url, (response) => response.text());

async function download(
  url: string,
  sha256: string | undefined,
  file: string,
  progress: (line: string) => void,
): Promise<void> {
  const actual = await fetchWith(url, async ({ body, headers }) => {
    const total = Number(headers.get('content-length'));
    const hash = createHash('sha256');
    progress(`Downloading ${url}`);
    async function* metered(): AsyncGenerator<Uint8Array> {
      let received = 0;
      for await (const chunk of (body ?? []) as AsyncIterable<Uint8Array>) {
        const quarters = Math.floor((4 * received) / total);
        received += chunk.length;
        if (total && Math.floor((4 * received) / total) > quarters)
          progress(`  ${Math.floor((100 * received) / total)}% of ${Math.ceil(total / 2 ** 20)} MiB`);
        hash.update(chunk);
        yield chunk;
      }
    }
    await pipeline(metered, createWriteStream(file, { mode: 0o755 }));
    return hash.digest('hex');
  });
  if (actual !== sha256)
    throw new Error(`the SHA-256 checksum of ${url} is ${actual}, but the release says ${sha256 ?? 'nothing'}`);
}

/** Puts the named Kubernetes programs and etcd in `folder`, from the projects' own releases, checked against their checksums. */
export async function downloadReleases(
  programs: readonly string[],
  minor: string,
  folder: string,
  sites: ReleaseSites,
  progress: (line: string) => void,
): Promise<void> {
  const architecture = ARCHITECTURES[process.arch];
  if (process.platform !== 'linux' || !architecture) {
    throw new Error(
      `Kubernetes releases no server for ${process.platform}/${process.arch}; install micromamba or conda, or set KUBEBUILDER_ASSETS`,
    );
  }
  const version = (await fetchText(`${sites.kubernetes}/stable-${minor}.txt`)).trim();
  if (!/^v\d+\.\d+\.\d+$/.test(version)) throw new Error(`${sites.kubernetes} names no release of Kubernetes ${minor}`);
  for (const program of programs.filter((name) => name !== 'etcd')) {
    const url = `${sites.kubernetes}/${version}/bin/linux/${architecture}/${program}`;
    await download(url, /^[0-9a-f]{64}/.exec(await fetchText(`${url}.sha256`))?.[0], join(folder, program), progress);
  }
  const etcd = `etcd-${ETCD_VERSION}-linux-${architecture}`;
  const sums = (await fetchText(`${sites.etcd}/${ETCD_VERSION}/SHA256SUMS`))
    .split('\n')
    .map((line) => line.trim().split(/[\s*]+/));
  const archive = join(folder, 'etcd.tar.gz');
  await download(
    `${sites.etcd}/${ETCD_VERSION}/${etcd}.tar.gz`,
    sums.find(([, name]) => name === `${etcd}.tar.gz`)?.[0],
    archive,
    progress,
  );
  await promisify(execFile)('tar', [
    '-xzf',
    archive,
    '-C',
    folder,
    '--no-same-owner',
    '--strip-components=1',
    `${etcd}/etcd`,
  ]);
  await rm(archive);
}
