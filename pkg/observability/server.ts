import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import { messageOf } from '../model/error-text.ts';
import type { Metrics } from './metrics.ts';

export interface Health {
  /** What is wrong that a restart would mend. Empty when healthy. */
  liveness(): string[];
  /** What keeps the process from doing its work. Empty when ready. */
  readiness(): string[];
}

export interface Endpoint {
  /** Undefined listens on every interface. */
  readonly host: string | undefined;
  readonly port: number;
  readonly metricsPath: string;
}

/** Serves metrics, `/healthz` and `/readyz`. Rejects if the address cannot be bound. */
export async function serve({ host, port, metricsPath }: Endpoint, metrics: Metrics, health: Health): Promise<Server> {
  const server = createServer((request, response) => {
    const reply = (status: number, body: string, type = 'text/plain; charset=utf-8'): void => {
      response.writeHead(status, { 'content-type': type, 'x-content-type-options': 'nosniff' }).end(body);
    };
    const verdict = (problems: string[]): void =>
      reply(problems.length ? 503 : 200, `${problems.join('\n') || 'ok'}\n`);
    switch (request.url?.split('?')[0]) {
      case metricsPath:
        metrics.render().then(
          (text) => reply(200, text, metrics.contentType),
          (error: unknown) => reply(500, messageOf(error)),
        );
        return;
      case '/healthz':
      case '/healthz/leader-election':
        return verdict(health.liveness());
      case '/readyz':
        return verdict(health.readiness());
      default:
        return reply(404, 'not found\n');
    }
  });
  await once(server.listen(port, host), 'listening');
  return server;
}
