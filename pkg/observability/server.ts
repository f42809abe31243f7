import { once } from 'node:events';
import { createServer, type RequestListener, type Server } from 'node:http';
import { messageOf } from '../model/error-text.ts';
import type { Logger } from './log.ts';
import type { Metrics } from './metrics.ts';
import { createTlsServer, type KeyPairFiles } from './secure-serving.ts';

export interface Health {
  /** What is wrong that a restart would fix. Empty when healthy. */
  liveness(): string[];
  /** What keeps the process from doing its work. Empty when ready. */
  readiness(): string[];
}

const REFUSALS = { unauthenticated: 401, forbidden: 403, throttled: 429, unverified: 503 };
export type Access = 'allowed' | keyof typeof REFUSALS;
/** Whether the holder of a bearer token may read the metrics. */
export type Authorize = (token: string) => Promise<Access>;

export interface Security extends KeyPairFiles {
  readonly authorize: Authorize;
  readonly log: Logger;
}

async function accessOf(header: string | undefined, { authorize, log }: Security): Promise<Access> {
  const [, token] = /^Bearer +(\S+)$/i.exec(header ?? '') ?? [];
  if (!token) return 'unauthenticated';
  return authorize(token).catch((error: unknown) => {
    log.warn('cannot review a request for the metrics', { error: messageOf(error).replaceAll(token, '[token]') });
    return 'unverified';
  });
}

export interface Endpoint {
  /** Undefined listens on every interface. */
  readonly host: string | undefined;
  readonly port: number;
  readonly metricsPath: string;
  /** Serve over TLS, and keep the metrics for authorised callers. Health stays open, since a kubelet sends no token. */
  readonly security?: Security;
}

/** Serves metrics, `/healthz` and `/readyz`. Rejects if the address cannot be bound. */
export async function serve(endpoint: Endpoint, metrics: Metrics, health: Health): Promise<Server> {
  const { host, port, metricsPath, security } = endpoint;
  const listener: RequestListener = (request, response) => {
    const reply = (status: number, body: string, type = 'text/plain; charset=utf-8'): void => {
      response.writeHead(status, { 'content-type': type, 'x-content-type-options': 'nosniff' }).end(body);
    };
    const verdict = (problems: string[]): void =>
      reply(problems.length ? 503 : 200, `${problems.join('\n') || 'ok'}\n`);
    const sendMetrics = async (): Promise<void> => {
      const access = security ? await accessOf(request.headers.authorization, security) : 'allowed';
      if (access === 'allowed') reply(200, await metrics.render(), metrics.contentType);
      else reply(REFUSALS[access], `${access}\n`);
    };
    switch (request.url?.split('?')[0]) {
      case metricsPath:
        sendMetrics().catch((error: unknown) => reply(500, messageOf(error)));
        return;
      case '/healthz':
      case '/healthz/leader-election':
        return verdict(health.liveness());
      case '/readyz':
        return verdict(health.readiness());
      default:
        return reply(404, 'not found\n');
    }
  };
  const server = security ? createTlsServer(security, security.log, listener) : createServer(listener);
  await once(server.listen(port, host), 'listening');
  return server;
}
