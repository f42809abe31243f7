import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, constants, createSecureServer } from 'node:http2';
import { eventually } from './wait.ts';

/**
 * A proxy in front of the API server that stops a process at an exact write. `after(n)` lets n writes through, keeps
 * the reply to the last from its sender, and resolves; its later writes are dropped. Call it before starting each process.
 */
export async function startCrashProxy({ plane }) {
  const ca = readFileSync(plane.caFile);
  const upstream = connect(`https://127.0.0.1:${plane.port}`, { ca }).on('error', () => undefined);
  const server = createSecureServer({ cert: ca, key: readFileSync(plane.file('apiserver.key')) });
  const sessions = new Set();
  let wire;
  /** Resolves when the server has answered. */
  const forward = (stream, headers, withholds) =>
    new Promise((answered) => {
      if (stream.destroyed) return answered();
      const target = { ...headers, ':authority': `127.0.0.1:${plane.port}` };
      const request = upstream.request(target, { endStream: false }).on('error', answered).on('close', answered);
      stream.on('close', () => request.close(constants.NGHTTP2_CANCEL)).pipe(request);
      request.on('response', (reply) => {
        answered();
        if (withholds(reply) || stream.destroyed) return;
        stream.respond(reply);
        request.pipe(stream);
      });
    });
  server.on('session', (session) => {
    const armed = wire;
    sessions.add(session.on('error', () => undefined));
    session.on('stream', (stream, headers) => {
      stream.on('error', () => undefined);
      if (headers[':method'] === 'GET' || /\/(events|leases)/.test(headers[':path']))
        return void forward(stream, headers, () => false);
      // One write at a time, or two could pass on the last count.
      const trips = (reply) => reply[':status'] < 300 && --armed.left === 0;
      armed.turn = armed.turn.then(() => armed.left > 0 && forward(stream, headers, trips));
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  const kubeconfig = plane.writeKubeconfig(`crash-proxy-${port}`, { cluster: { server: `https://127.0.0.1:${port}` } });
  return {
    flag: `--kubeconfig=${kubeconfig}`,
    after(left) {
      const armed = (wire = { left, turn: Promise.resolve() });
      return eventually('the process has written', () => armed.left === 0, 120);
    },
    close() {
      for (const session of [upstream, ...sessions]) session.destroy();
      server.close();
    },
  };
}
