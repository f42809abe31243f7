import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, openSync, readdirSync, renameSync, unlinkSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { digest } from './paths.ts';

function isAbandoned(path: string): Promise<boolean> {
  return new Promise((resolve) => {
    const probe = connect(path, () => {
      probe.destroy();
      resolve(false);
    }).on('error', (error: NodeJS.ErrnoException) => resolve(error.code === 'ECONNREFUSED'));
  });
}

/**
 * The name under which this process holds its node's Lease. Each manager listens on a socket of that name in the root
 * folder. A socket with no listener proves that its process is dead, so a successor takes the name, and with it the
 * Lease, without waiting for that to expire. Where this cannot be done, the name is simply new.
 */
export async function claimIdentity(root: string): Promise<string> {
  const folder = join(root, 'volume-manager', 'holders');
  // A socket on a shared file system says nothing about a process on another host.
  const host = digest(hostname()).slice(0, 8);
  const fresh = `${host}-${randomUUID()}`;
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    // The folder's own path may be too long for a socket's address.
    const near = `/proc/self/fd/${openSync(folder, 'r')}`;
    const starting = `${near}/.${fresh}`;
    const server = createServer((peer) => peer.destroy()).unref();
    await once(server.listen(starting), 'listening');
    let name = fresh;
    for (const other of readdirSync(near).filter((each) => each.startsWith(host))) {
      if (name !== fresh || !(await isAbandoned(`${near}/${other}`))) continue;
      // Of two successors only one can move the socket, and it then checks that it moved a dead one.
      const moved = `${starting}.old`;
      renameSync(`${near}/${other}`, moved);
      if (await isAbandoned(moved)) name = other;
      unlinkSync(moved);
    }
    renameSync(starting, `${near}/${name}`);
    return `${hostname()}_${name}`;
  } catch {
    return `${hostname()}_${fresh}`;
  }
}
