import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { createServer as createHttpsServer, request } from 'node:https';
import { connect, createServer as createTcpServer } from 'node:net';
import { pipeline } from 'node:stream';

const LOOPBACK = '127.0.0.1';
const ignore = () => undefined;

/** The API server's own key pair, with which its clients trust a test's server too. */
export const tlsOf = (plane) => ({ cert: readFileSync(plane.caFile), key: readFileSync(plane.file('apiserver.key')) });

/** Starts a server, by default on a free port of loopback. `close` also drops its connections. */
export async function serve(server, { host = LOOPBACK, port = 0 } = {}) {
  const sockets = new Set();
  server.on('connection', (socket) => sockets.add(socket.on('close', () => sockets.delete(socket))));
  await once(server.listen(port, host), 'listening');
  return {
    port: server.address().port,
    close() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}

/** Joins a client's socket to a port of loopback. Replies arrive `delayMs` late. */
export function splice(client, port, delayMs = 0) {
  const server = connect({ host: LOOPBACK, port, noDelay: true });
  let silent = false;
  const later = (act) => setTimeout(() => silent || act(), delayMs);
  client.pipe(server);
  if (delayMs) server.on('data', (bytes) => later(() => client.write(bytes)));
  else server.pipe(client);
  server.on('error', ignore).on('close', () => later(() => client.destroySoon()));
  client.on('error', ignore).on('close', () => silent || server.destroy());
  return {
    silence() {
      silent = true;
      client.unpipe();
      server.unpipe();
    },
    close: () => void server.destroy(),
  };
}

/** A TCP relay. `target` is a port of loopback, or a function that chooses one for each connection. */
export async function startRelay(target, { delayMs, ...address } = {}) {
  const links = [];
  const targetPort = typeof target === 'function' ? target : () => target;
  const relay = createTcpServer({ noDelay: true }, (client) => links.push(splice(client, targetPort(), delayMs)));
  const { port, close } = await serve(relay, address);
  return {
    port,
    /** The open connections carry nothing more, not even a FIN, as after a NAT has dropped them. New ones work. */
    silence: () => links.forEach((link) => link.silence()),
    close() {
      close();
      for (const link of links) link.close();
    },
  };
}

/** A `--kubeconfig` flag that leads to the API server through this port of loopback. */
export const flagFor = (plane, port) =>
  `--kubeconfig=${plane.writeKubeconfig(`kubeconfig-${port}`, { cluster: { server: `https://${LOOPBACK}:${port}` } })}`;

/** Streams the API server's answer to the client. The head goes at once, since a watch may have no body for long. */
export function forward(answer, reply) {
  reply.writeHead(answer.statusCode, answer.headers).flushHeaders();
  pipeline(answer, reply, ignore);
}

/**
 * An HTTP/1.1 gateway to the API server, which `flag` leads through. `intercept({ method, path }, reply, pass)` returns
 * a truthy value to take a request over. It may call `pass(onAnswer)` at any time, even after the client has left.
 * Without `tls` a client sends no credentials, so the gateway adds the administrator's, as `kubectl proxy` does.
 */
export async function startGateway(plane, { intercept = ignore, name, tls = false, prefix = '' } = {}) {
  const keyPair = tlsOf(plane);
  const credentials = tls ? {} : { authorization: `Bearer ${plane.token}` };
  const requests = new Set();
  async function handle(incoming, reply) {
    const body = Buffer.concat(await incoming.toArray().catch(() => []));
    const { method, url, headers } = incoming;
    if (!url.startsWith(`${prefix}/`)) return void reply.writeHead(404).end();
    const path = url.slice(prefix.length);
    const pass = (onAnswer = (answer) => forward(answer, reply)) => {
      const target = { host: LOOPBACK, port: plane.port, servername: '', ca: keyPair.cert };
      const outgoing = request({ ...target, method, path, headers: { ...headers, ...credentials } }, onAnswer);
      requests.add(outgoing.on('close', () => requests.delete(outgoing)));
      outgoing.on('error', () => reply.destroy()).end(body);
    };
    if (!intercept({ method, path }, reply, pass)) pass();
  }
  const { port, close } = await serve(tls ? createHttpsServer(keyPair, handle) : createHttpServer(handle));
  const server = `${tls ? 'https' : 'http'}://${LOOPBACK}:${port}${prefix && `${prefix}/`}`;
  const insecure = { 'certificate-authority': undefined, 'insecure-skip-tls-verify': true };
  const changes = tls ? { cluster: { server } } : { cluster: { server, ...insecure }, user: {} };
  return {
    flag: `--kubeconfig=${plane.writeKubeconfig(name ?? `kubeconfig-${port}`, changes)}`,
    close() {
      close();
      for (const outgoing of requests) outgoing.destroy();
    },
  };
}
