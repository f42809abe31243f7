import type { Client } from '../../pkg/kube/client.ts';
import { CONTROLLER_MANAGED } from '../../pkg/model/names.ts';
import { NODES, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS } from '../../pkg/model/resources.ts';
import type { WireClaim, WireNode, WirePod, WireVolume } from '../../pkg/model/wire.ts';
import { systemClock } from '../../pkg/time/clock.ts';
import { sleep } from '../../pkg/time/waiting.ts';

const STEP_LIMIT_MS = 60_000;

/** Binds, attaches and detaches an iSCSI volume, which needs no driver, and tells what the API shows at each step. */
export async function showExample(client: Client, say: (line: string) => void, signal: AbortSignal): Promise<void> {
  async function step(name: string, look: () => Promise<string | false | undefined>): Promise<void> {
    const began = performance.now();
    for (; performance.now() - began < STEP_LIMIT_MS; await sleep(systemClock, 10, signal)) {
      const seen = await look();
      if (seen) return say(`${name.padEnd(8)}${seen} (${Math.round(performance.now() - began)} ms)`);
    }
    throw new Error(`the example did not get past its step "${name}"`);
  }
  const claim = { namespace: 'default', name: 'data' };
  const node = { name: 'node-a' };
  const accessModes = ['ReadWriteOnce'];
  const iscsi = { targetPortal: 'portal.invalid:3260', iqn: 'iqn.2001-04.com.example:disk', lun: 0 };
  const reported = async (): Promise<string[]> =>
    (await client.get<WireNode>(NODES, node))?.status?.volumesAttached?.map(({ name }) => name) ?? [];

  await client.create<WireNode>(NODES, {
    metadata: { ...node, annotations: { [CONTROLLER_MANAGED]: 'true' } },
    status: { conditions: [{ type: 'Ready', status: 'True' }] },
  });
  await client.create<WireVolume>(PERSISTENT_VOLUMES, {
    metadata: { name: 'disk' },
    spec: { capacity: { storage: '1Gi' }, accessModes, iscsi },
  });
  await client.create<WireClaim>(PERSISTENT_VOLUME_CLAIMS, {
    metadata: claim,
    spec: { accessModes, resources: { requests: { storage: '1Gi' } } },
  });
  await step(
    'bind',
    async () =>
      (await client.get<WireClaim>(PERSISTENT_VOLUME_CLAIMS, claim))?.status?.phase === 'Bound' &&
      'claim data is Bound to volume disk',
  );

  const volumes = [{ name: 'data', persistentVolumeClaim: { claimName: claim.name } }];
  const pod = await client.create<WirePod>(PODS, {
    metadata: { ...claim, name: 'app' },
    spec: { nodeName: node.name, containers: [{ name: 'app', image: 'app' }], volumes },
  });
  await step('attach', async () => (await reported()).map((name) => `${node.name} reports ${name}`)[0]);

  await client.delete(PODS, { ...claim, name: 'app', uid: pod.metadata?.uid ?? '' }, { gracePeriodSeconds: 0 });
  await step(
    'detach',
    async () => (await reported()).length === 0 && `the pod is gone and ${node.name} reports no volume`,
  );
}
