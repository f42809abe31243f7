import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createSecureServer } from 'node:http2';

/**
 * A proxy in front of the API server that stops a process at an exact write. `after(n)` lets n writes through, keeps
 * the reply to the last from its sender, and resolves; every later write is dropped until `after` is called again.
 */
export async function startTripwire({ plane }, counts = (path) => !/\/(events|leases)/.test(path)) {
  const ca = readFileSync(plane.caFile);
  const upstream = connect(`https://127.0.0.1:${plane.port}`, { ca }).on('error', () => undefined);
  const server = createSecureServer({ cert: ca, key: readFileSync(plane.file('apiserver.key')) });
  const sessions = new Set();
  let wire = { left: Infinity };
  server.on('session', (session) => sessions.add(session.on('error', () => undefined)));
  server.on('stream', (stream, headers) => {
    stream.on('error', () => undefined);
    const armed = wire;
    const isWrite = headers[':method'] !== 'GET' && counts(headers[':path']);
    if (isWrite && armed.left === 0) return;
    const request = upstream
      .request({ ...headers, ':authority': `127.0.0.1:${plane.port}` }, { endStream: false })
      .on('error', () => undefined);
    stream.on('close', () => request.close(8)).pipe(request);
    request.on('response', (reply) => {
      if (isWrite && reply[':status'] < 300 && --armed.left === 0) return armed.trip();
      if (stream.destroyed) return;
      stream.respond(reply);
      request.pipe(stream);
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  const kubeconfig = plane.writeKubeconfig(`tripwire-${port}`, { cluster: { server: `https://127.0.0.1:${port}` } });
  return {
    flag: `--kubeconfig=${kubeconfig}`,
    after: (left) => new Promise((trip) => (wire = { left, trip })),
    close() {
      for (const session of [upstream, ...sessions]) session.destroy();
      server.close();
    },
  };
}
