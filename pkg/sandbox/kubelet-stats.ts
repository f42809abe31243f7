import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { SETTLED, type Decision } from '../model/decision.ts';
import { messageOf } from '../model/error-text.ts';
import { podsByNode } from '../model/indexes.ts';
import { Claims, Pods } from '../model/kinds.ts';
import { CsiVolumes } from '../model/csi-volume.ts';
import { NODES } from '../model/resources.ts';
import type { Pod } from '../model/pod.ts';
import { ownLease, type Context, type Controller } from '../runtime/controller.ts';
import { onAbort } from '../time/waiting.ts';
import { Kubelets, type Kubelet } from '../usage/kubelet.ts';
import type { ControlPlane } from './control-plane/control-plane.ts';
import type { Backend } from './csi-driver/backend.ts';
import { measure } from './csi-driver/media.ts';
import type { NodeLayout } from './kubelet.ts';

const LOOPBACK = '127.0.0.1';

interface Surroundings {
  readonly plane: ControlPlane;
  readonly backend: Backend;
  readonly layout: NodeLayout;
}

function summarizer(context: Context, nodeName: string, root: string, { backend, layout }: Surroundings): () => object {
  const pods = context.cachedClient(Pods);
  const claims = context.cachedClient(Claims);
  const volumes = context.cachedClient(CsiVolumes);
  function volumeStats(pod: Pod, key: string): object[] {
    const claim = claims.get(key);
    const stored = backend.volume(volumes.get(claim?.volumeName ?? '')?.spec?.csi.volumeHandle ?? '');
    if (!claim || !stored || stored.block) return [];
    const figures = measure(
      stored,
      layout.pathInPod(root, { podUid: pod.uid, volumeName: claim.volumeName, block: false }),
    );
    const pvcRef = { namespace: claim.namespace, name: claim.name };
    return figures ? [{ pvcRef, time: new Date(context.clock.now()).toISOString(), ...figures }] : [];
  }
  return () => ({
    node: { nodeName },
    pods: pods.by(podsByNode, nodeName).map((pod) => ({
      podRef: { namespace: pod.namespace, name: pod.name, uid: pod.uid },
      volume: pod.claims.flatMap((key) => volumeStats(pod, key)),
    })),
  });
}

function start(context: Context, nodeName: string, root: string, surroundings: Surroundings): void {
  const { plane } = surroundings;
  const summary = summarizer(context, nodeName, root, surroundings);
  // The API server's certificate is one that the cluster's authority has signed for this address.
  const keyPair = { cert: readFileSync(plane.caFile), key: readFileSync(plane.file('apiserver.key')) };
  const server = createServer(keyPair, (request, response) => {
    try {
      if (request.url?.startsWith('/stats/summary')) response.end(JSON.stringify(summary()));
      else response.writeHead(404).end('no container runs in the sandbox');
    } catch (error) {
      response.writeHead(500).end(messageOf(error));
    }
  });
  onAbort(context.signal, () => server.close().closeAllConnections());

  const kubelets = context.cachedClient(Kubelets);
  const loop = context.loop({
    name: `address_of_${nodeName}`,
    decide(): Decision<{ kind: 'publish-address'; kubelet: Kubelet; port: number }> {
      const [kubelet, port] = [kubelets.get(nodeName), (server.address() as AddressInfo | null)?.port];
      return kubelet && port && kubelet.port !== port
        ? { action: { kind: 'publish-address', kubelet, port } }
        : SETTLED;
    },
    async apply({ kubelet, port }) {
      const addresses = [{ type: 'InternalIP', address: LOOPBACK }];
      const status = { addresses, daemonEndpoints: { kubeletEndpoint: { Port: port } } };
      await context.client.patch(NODES, kubelet, { status }, 'status');
      await kubelets.refresh(nodeName);
    },
  });
  kubelets.onChange(() => loop.add(nodeName));
  server.listen(0, LOOPBACK, () => loop.add(nodeName));
}

/** Stands in for one kubelet's /stats/summary. It measures at each request, where a real one does so once a minute. */
export const kubeletStats = (nodeName: string, root: string, surroundings: Surroundings): Controller => ({
  name: `stats-of-${nodeName}`,
  leaseName: ownLease(`sandbox-stats-of-${nodeName}`),
  eventSource: 'sandbox-kubelet',
  watches: [Kubelets, Pods, Claims, CsiVolumes],
  start: (context) => start(context, nodeName, root, surroundings),
});
