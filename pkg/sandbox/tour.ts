import { execFile } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { formatDuration } from '../model/duration.ts';
import { metaOf, type Meta } from '../model/meta.ts';
import * as api from '../model/resources.ts';
import type { WireClaim, WireCsiNode, WireEvent, WireNode, WirePod } from '../model/wire.ts';
import { systemClock } from '../time/clock.ts';
import { sleep } from '../time/waiting.ts';
import { CLASS_NAME, NODE_NAMES, type Cluster } from './cluster.ts';
import { fillAndGrow } from './tour-autogrow.ts';
import { deleteAndBringBack } from './tour-keep.ts';

const STEP_LIMIT_MS = 120_000;
const CLAIM = { namespace: 'default', name: 'data' };
const [NODE_A, NODE_B] = NODE_NAMES;

/** Polls until `look` finds something. */
async function until<T>(cluster: Cluster, signal: AbortSignal, look: () => Promise<T | false | undefined>): Promise<T> {
  for (const began = performance.now(); performance.now() - began < STEP_LIMIT_MS;) {
    const found = await look();
    if (found) return found;
    await sleep(systemClock, 15, signal);
    signal.throwIfAborted();
    cluster.assertRunning();
  }
  throw new Error(`the sandbox made no progress for ${formatDuration(STEP_LIMIT_MS)}`);
}

/** Resolves when the driver is registered on both nodes. */
export async function nodesReady(cluster: Cluster, signal: AbortSignal): Promise<void> {
  for (const name of NODE_NAMES)
    await until(cluster, signal, () => cluster.client.get<WireCsiNode>(api.CSI_NODES, { name }));
}

/** `explain` exits 1 for a pod that waits. */
function explain({ plane }: Cluster, pod: Meta, signal: AbortSignal): Promise<string> {
  const args = [process.argv[1] ?? '', 'explain', `pod/${pod.name}`, `--kubeconfig=${plane.kubeconfig}`];
  return new Promise((resolve, reject) =>
    execFile(process.execPath, args, { signal }, (error, output, complaint) =>
      error && error.code !== 1 ? reject(new Error(`explain failed: ${complaint || error.message}`)) : resolve(output),
    ),
  );
}

/** Takes one volume through its whole life. Each line is printed when the API or the disk shows it to be true. */
export async function showTour(cluster: Cluster, say: (line: string) => void, signal: AbortSignal): Promise<void> {
  const client = cluster.client.with({ signal });
  const wait = <T>(look: () => Promise<T | false | undefined>): Promise<T> => until(cluster, signal, look);
  const began = performance.now();
  let last = began;
  function done(step: string, text: string): void {
    const now = performance.now();
    say(`${step.padEnd(8)}${`${Math.round(now - last)} ms`.padStart(8)}  ${text}`);
    last = now;
  }
  const claimWhen = (holds: (status: WireClaim['status']) => boolean): Promise<WireClaim> =>
    wait(async () => {
      const claim = await client.get<WireClaim>(api.PERSISTENT_VOLUME_CLAIMS, CLAIM);
      return holds(claim?.status) && claim;
    });
  const isAttached = async (name: string): Promise<boolean> =>
    Boolean((await client.get<WireNode>(api.NODES, { name }))?.status?.volumesAttached?.length);
  const running = (pod: Meta) =>
    wait(async () => (await client.get<WirePod>(api.PODS, pod))?.status?.phase === 'Running');
  const gone = (resource: api.Resource, name: string, namespace?: string) =>
    wait(async () => !(await client.get(resource, { name, namespace })));
  async function startPod(name: string, node: string): Promise<Meta> {
    const spec = {
      nodeSelector: { 'kubernetes.io/hostname': node },
      containers: [{ name: 'app', image: 'none', volumeMounts: [{ name: 'data', mountPath: '/data' }] }],
      volumes: [{ name: 'data', persistentVolumeClaim: { claimName: CLAIM.name } }],
    };
    return metaOf(await client.create<WirePod>(api.PODS, { metadata: { ...CLAIM, name }, spec }));
  }
  async function stopPod(pod: Meta): Promise<void> {
    await client.delete(api.PODS, pod);
    await gone(api.PODS, pod.name, pod.namespace);
    await wait(async () => (await client.list(api.VOLUME_ATTACHMENTS)).length === 0);
  }

  await client.create<WireClaim>(api.PERSISTENT_VOLUME_CLAIMS, {
    metadata: CLAIM,
    spec: { storageClassName: CLASS_NAME, accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } },
  });
  const claim = await claimWhen((status) => status?.phase === 'Bound');
  const volumeName = claim.spec?.volumeName ?? '';
  const fileOf = (pod: Meta, node: string): string =>
    join(cluster.layout.pathInPod(cluster.rootOf(node), { podUid: pod.uid, volumeName, block: false }), 'note.txt');
  done('bind', `claim ${CLAIM.name} is Bound to a new 1Gi volume`);

  const writer = await startPod('writer', NODE_A);
  await wait(() => isAttached(NODE_A));
  done('attach', `pod writer is scheduled, and ${NODE_A} reports the volume attached`);
  await running(writer);
  done('mount', 'the driver has staged the volume and published it for the pod');
  const note = `hello from ${NODE_A}`;
  writeFileSync(fileOf(writer, NODE_A), note);
  done('write', `note.txt: ${JSON.stringify(note)}`);

  const reader = await startPod('reader', NODE_B);
  const refusal = {
    namespace: CLAIM.namespace,
    fieldSelector: `involvedObject.uid=${reader.uid},reason=FailedAttachVolume`,
  };
  await wait(async () => (await client.list<WireEvent>(api.EVENTS, refusal)).length > 0);
  const explanation = await explain(cluster, reader, signal);
  done('explain', `pod reader on ${NODE_B} must wait. volume-controllers explain pod/reader:`);
  for (const line of explanation.trimEnd().split('\n')) say(`  | ${line}`.trimEnd());

  await client.delete(api.PODS, writer);
  await running(reader);
  done('move', `writer is deleted; the volume has left ${NODE_A} and is mounted on ${NODE_B}`);
  const read = readFileSync(fileOf(reader, NODE_B), 'utf8');
  if (read !== note) throw new Error(`note.txt now says ${JSON.stringify(read)}`);
  done('read', `note.txt: ${JSON.stringify(read)}`);

  await client.patch(api.PERSISTENT_VOLUME_CLAIMS, CLAIM, { spec: { resources: { requests: { storage: '2Gi' } } } });
  const grown = await claimWhen((status) => status?.capacity?.storage === '2Gi');
  done('expand', 'the volume has grown in the driver and on the node, and the claim shows 2Gi');

  await stopPod(reader);
  done('detach', 'reader is deleted; the volume is unmounted and detached');

  const restored = await deleteAndBringBack({ client, wait, done }, grown);
  const checker = await startPod('checker', NODE_A);
  await running(checker);
  const kept = readFileSync(fileOf(checker, NODE_A), 'utf8');
  if (kept !== note) throw new Error(`note.txt now says ${JSON.stringify(kept)}`);
  done('read', `note.txt: ${JSON.stringify(kept)}`);

  await stopPod(checker);
  await client.delete(api.PERSISTENT_VOLUME_CLAIMS, restored);
  await gone(api.PERSISTENT_VOLUMES, volumeName);
  done('release', 'without that annotation the claim is deleted; the volume is Released and then deleted');

  await fillAndGrow(cluster, { client, wait, done });

  const [breach] = cluster.backend.breaches();
  if (breach) throw new Error(`the driver got ${breach.method} out of order: ${breach.message}`);
  const seconds = ((performance.now() - began) / 1000).toFixed(1);
  say(`\n${seconds} s in all. The driver got ${cluster.backend.calls().length} calls, none of them out of order.`);
}
