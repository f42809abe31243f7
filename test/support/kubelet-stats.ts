import { createServer } from 'node:https';
import { serve, tlsOf } from './proxy.ts';

export const GIB = 2 ** 30;
export const [LIMIT, AT, BY, COOLDOWN] = ['limit', 'at', 'by', 'cooldown'].map(
  (name) => `volume-controllers/grow-${name}`,
);

/** The figures of a filesystem, which is a little smaller than its disk of `size` GiB. */
export function filled(size, percent, more) {
  const capacityBytes = Math.round(0.98 * size * GIB);
  const availableBytes = Math.round((capacityBytes * (100 - percent)) / 100);
  return { capacityBytes, availableBytes, inodes: size * 2 ** 16, inodesFree: size * 2 ** 16 - 11, ...more };
}

/** A claim that is Bound to a volume of its own, as a binder would leave it. */
export async function boundClaim(w, name, size, { annotations, source, ...spec } = {}) {
  const volume = await w.volume(name, { size: `${size}Gi`, source, ...spec });
  const claim = await w.claim(name, {
    size: `${size}Gi`,
    volumeName: volume.metadata.name,
    metadata: { annotations },
    ...spec,
  });
  return w.api.patchStatus(claim, { phase: 'Bound', capacity: volume.spec.capacity });
}

export const requestOf = async (w, claim) => (await w.api.get(claim)).spec.resources.requests.storage;
export const growsTo = (w, claim, size) =>
  w.until(claim, `requests ${size}`, ({ spec }) => spec.resources.requests.storage === size);
/** Plays the resizer and the kubelet: the claim gets what it requests. */
export const finishResize = async (w, claim) =>
  w.api.patchStatus(claim, { capacity: { storage: await requestOf(w, claim) } });

/**
 * A Node, and on loopback the /stats/summary of its kubelet, which by default the cluster's authority certifies.
 * It reports `figures[claim]` as just measured, unless they have a `time`. `answer(response)` replaces its reply.
 */
export async function startKubeletStats(w, plane, name, tls = tlsOf(plane)) {
  const kubelet = { figures: {}, requests: [], answer: undefined };
  const server = createServer(tls, (request, response) => {
    kubelet.requests.push(request.headers);
    if (kubelet.answer) return kubelet.answer(response, request);
    const pods = Object.entries(kubelet.figures).map(([name, figures]) => ({
      podRef: { namespace: w.id, name },
      volume: [{ pvcRef: { namespace: w.id, name }, time: new Date().toISOString(), ...figures }],
    }));
    response.end(JSON.stringify({ node: {}, pods }));
  });
  const { port, close } = await serve(server);
  const addresses = [{ type: 'InternalIP', address: '127.0.0.1' }];
  const node = await w.node(name, { status: { addresses, daemonEndpoints: { kubeletEndpoint: { Port: port } } } });
  return Object.assign(kubelet, {
    node,
    close,
    /** A Bound claim of `size` GiB, and a running pod of the same name on this node. */
    async mount(name, size, figures, options) {
      const claim = await boundClaim(w, name, size, options);
      const spec = options?.volumeMode === 'Block' ? { containers: [{ name: 'app', image: 'app' }] } : {};
      await w.api.patchStatus(await w.pod(name, node, [claim], spec), { phase: 'Running' });
      if (figures) kubelet.figures[name] = figures;
      return claim;
    },
  });
}
