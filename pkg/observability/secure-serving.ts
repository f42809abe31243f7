import { readFileSync } from 'node:fs';
import type { RequestListener } from 'node:http';
import { createServer, type Server } from 'node:https';
import { messageOf } from '../model/error-text.ts';
import type { Logger } from './log.ts';

export interface KeyPairFiles {
  readonly certFile: string;
  readonly keyFile: string;
}

const RELOAD_MS = 10_000;

/** An HTTPS server that picks up a renewed certificate. Throws if the files are unusable at the start. */
export function createTlsServer({ certFile, keyFile }: KeyPairFiles, log: Logger, listener: RequestListener): Server {
  const read = () => ({ cert: readFileSync(certFile, 'utf8'), key: readFileSync(keyFile, 'utf8') });
  let current = read();
  const server = createServer(current, listener);
  const reload = setInterval(() => {
    try {
      const next = read();
      if (next.cert === current.cert && next.key === current.key) return;
      server.setSecureContext(next);
      current = next;
    } catch (error) {
      log.warn('cannot reload the metrics certificate; keeping the old one', { error: messageOf(error) });
    }
  }, RELOAD_MS).unref();
  return server.on('close', () => clearInterval(reload));
}
