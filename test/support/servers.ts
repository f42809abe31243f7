import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { request } from 'node:https';
import { afterEach } from '@jest/globals';

/** Servers on loopback that stand between the controllers and a suite's cluster, and are closed after each test. */
export function useServers(suite) {
  const cleanUps = [];
  afterEach(() => Promise.all(cleanUps.splice(0).map((cleanUp) => cleanUp())));

  async function listen(server) {
    const sockets = new Set();
    server.on('connection', (socket) => sockets.add(socket));
    cleanUps.push(() => [server.close(), sockets.forEach((socket) => socket.destroy())]);
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return server.address().port;
  }

  /** A gateway to the API server. `intercept` may answer a request itself, and is given the means to pass it on. */
  async function gateway(name, intercept) {
    const { plane } = suite.cluster;
    const [ca, authorization] = [readFileSync(plane.caFile), `Bearer ${plane.token}`];
    const server = createServer(async (incoming, reply) => {
      const body = Buffer.concat(await incoming.toArray().catch(() => []));
      const { method, url: path } = incoming;
      const pass = (onAnswer = (answer) => answer.on('error', () => reply.destroy()).pipe(head(answer))) => {
        const headers = { ...incoming.headers, authorization };
        const outgoing = request(
          { host: '127.0.0.1', port: plane.port, servername: '', method, path, headers, ca },
          onAnswer,
        );
        cleanUps.push(() => outgoing.destroy());
        outgoing.on('error', () => reply.destroy()).end(body);
      };
      const head = ({ statusCode, headers }) => (reply.writeHead(statusCode, headers).flushHeaders(), reply);
      if (!intercept({ method, path }, reply, pass)) pass();
    });
    const cluster = {
      server: `http://127.0.0.1:${await listen(server)}`,
      'certificate-authority': undefined,
      'insecure-skip-tls-verify': true,
    };
    return `--kubeconfig=${plane.writeKubeconfig(name, { cluster, user: {} })}`;
  }

  return { cleanUps, listen, gateway };
}
