import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A TCP relay in front of the API server that delays every reply. Returns a kubeconfig that goes through it. */
export async function startDelayingRelay(plane, delayMs) {
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: '127.0.0.1', port: plane.port, noDelay: true });
    client.pipe(upstream);
    upstream.on('data', (bytes) => setTimeout(() => client.write(bytes), delayMs));
    upstream.on('error', () => undefined).on('close', () => setTimeout(() => client.destroy(), delayMs));
    client.on('error', () => undefined).on('close', () => upstream.destroy());
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return plane.writeKubeconfig('kubeconfig-delayed', {
    cluster: { server: `https://127.0.0.1:${server.address().port}` },
  });
}
