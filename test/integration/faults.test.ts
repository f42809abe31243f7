import { renameSync, writeFileSync } from 'node:fs';
import { createServer as createHttpsServer } from 'node:https';
import { expect } from '@jest/globals';
import { tlsOf } from '../support/proxy.ts';
import { useServers } from '../support/servers.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually, range, sleep } from '../support/wait.ts';

const suite = useCluster();
const { alone } = suite;
const QUICK = ['--backoff-initial=50ms', '--backoff-max=1s'];
const LONG_MS = 400_000;
const { cleanUps, listen, gateway, relay } = useServers(suite);

async function move(w, { node, volume, claim, pod }) {
  const other = await w.node('b');
  await w.api.remove(pod);
  await w.pod('second', other, [claim]);
  await w.completeDetach(volume, node);
  await w.completeAttach(volume, other);
  expect([await w.attachment(volume, node), await w.reported(node)]).toEqual([undefined, []]);
}

alone(
  'finds that its connections have gone silent, and catches up',
  async (w, run) => {
    const { flag, silence } = await relay();
    await run([...QUICK, flag]);
    const workload = await w.workload();
    silence();
    await move(w, workload);
  },
  LONG_MS,
);

alone(
  'writes nothing when it is resumed after its Lease has passed to another',
  async (w, run) => {
    const timing = [
      '--leader-elect-lease-duration=5s',
      '--leader-elect-renew-deadline=4s',
      '--leader-elect-retry-period=500ms',
    ];
    const flags = [...QUICK, '--leader-elect=true', `--leader-elect-resource-namespace=${w.id}`, ...timing];
    const writes = [];
    const viaGateway = await gateway(
      'kubeconfig-leader',
      ({ method, path }) => void (method === 'GET' || writes.push(path)),
    );
    const leader = await run([...flags, viaGateway]);
    const { node, volume, pod } = await w.workload();
    const holders = async () => (await w.api.list('Lease', { namespace: w.id })).map(({ spec }) => spec.holderIdentity);
    await eventually('it holds every Lease', async () => (await holders()).length === 3);
    const [first] = await holders();
    leader.signal('SIGSTOP');

    // The successor is played here and does no work, so the old leader wakes to find work undone.
    await w.api.remove(pod);
    const late = await w.volume('late');
    await consistently('its Leases run out', async () => (await holders()).every((holder) => holder === first), 5);
    for (const lease of await w.api.list('Lease', { namespace: w.id }))
      await w.api.patch(lease, { spec: { holderIdentity: 'successor', leaseDurationSeconds: 3600 } });
    writes.length = 0;
    leader.signal('SIGCONT');
    await eventually(
      'it has stood down',
      () => leader.logs().filter(({ message }) => message === 'stopped').length >= 3,
    );
    await sleep(2000);
    // A renewal or an event that passed its check before the pause may still sit in the process's buffers.
    expect(writes.filter((path) => !/\/(leases|events)\b/.test(path))).toEqual([]);
    expect(await holders()).toEqual(['successor', 'successor', 'successor']);
    expect([await w.phase(late), await w.isReported(volume, node)]).toEqual(['Pending', true]);

    for (const lease of await w.api.list('Lease', { namespace: w.id }))
      await w.api.patch(lease, { spec: { holderIdentity: '' } });
    await w.completeDetach(volume, node);
  },
  LONG_MS,
);

alone(
  'goes on with a new token when the old one is revoked',
  async (w, run) => {
    const { plane } = suite.cluster;
    const tokenFile = plane.file('rotating-token');
    const account = await w.api.create({ kind: 'ServiceAccount', metadata: { name: 'controller', namespace: w.id } });
    await w.api.create({
      kind: 'ClusterRoleBinding',
      metadata: { name: w.id },
      roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: 'cluster-admin' },
      subjects: [{ kind: 'ServiceAccount', name: account.metadata.name, namespace: w.id }],
    });
    async function issue(name) {
      const secret = await w.api.create({ kind: 'Secret', metadata: { name, namespace: w.id } });
      const spec = { boundObjectRef: { apiVersion: 'v1', kind: 'Secret', name } };
      const { status } = await w.api.json('POST', `/api/v1/namespaces/${w.id}/serviceaccounts/controller/token`, {
        spec,
      });
      writeFileSync(`${tokenFile}.new`, status.token);
      renameSync(`${tokenFile}.new`, tokenFile);
      return { secret, token: status.token };
    }
    const old = await issue('old');
    const controllers = await run([
      ...QUICK,
      `--kubeconfig=${plane.writeKubeconfig('kubeconfig-rotating', { user: { tokenFile } })}`,
    ]);
    const workload = await w.workload();
    const fresh = await issue('fresh');
    await w.api.remove(old.secret);
    const review = { spec: { token: old.token } };
    await eventually('the server refuses the old token', async () => {
      const { status } = await w.api.json('POST', '/apis/authentication.k8s.io/v1/tokenreviews', review);
      return !status.authenticated;
    });
    await move(w, workload);
    for (const { token } of [old, fresh]) expect(controllers.output()).not.toContain(token);
  },
  LONG_MS,
);

alone('backs off under a flood of 429s, and finishes its work after it', async (w, run) => {
  let turnedAway;
  const viaGateway = await gateway('kubeconfig-flooded', ({ path }, reply) => {
    if (!turnedAway || path.includes('watch=true')) return false;
    turnedAway.push({ path, at: performance.now() });
    return reply.writeHead(429, { 'retry-after': '1' }).end('Too many requests, please try again later.');
  });
  const controllers = await run([...QUICK, viaGateway]);
  const workload = await w.workload();
  turnedAway = [];
  const volumes = await Promise.all(range(20).map((index) => w.volume(`v${index}`)));
  const triesOf = ({ metadata }) =>
    turnedAway.filter(({ path }) => path.includes(`/${metadata.name}/`)).map(({ at }) => at);
  await eventually('each write was turned away thrice', () => volumes.every((volume) => triesOf(volume).length >= 3));
  for (const [first, second, third] of volumes.map(triesOf))
    expect(Math.min(second - first, third - second)).toBeGreaterThanOrEqual(990);
  turnedAway = undefined;
  await Promise.all([move(w, workload), ...volumes.map((volume) => w.reaches(volume, 'Available'))]);
  expect(await controllers.metric('rest_client_requests_total', { code: '429' })).toBeGreaterThanOrEqual(60);
});

alone('keeps a disk from other nodes while a create that got no answer may still land', async (w, run) => {
  let deliverLate;
  const viaGateway = await gateway('kubeconfig-late', ({ method, path }, reply, pass) => {
    if (deliverLate || method !== 'POST' || !path.includes('volumeattachments')) return false;
    deliverLate = () => new Promise(pass);
    return reply.writeHead(504).end();
  });
  const controllers = await run([...QUICK, viaGateway]);
  const { node, volume, claim, pod } = await w.workload();
  const other = await w.node('b');
  await w.api.remove(pod);
  await w.pod('second', other, [claim]);
  await w.completeDetach(volume, node);
  const wasInDoubt = () => controllers.logs().some(({ reason }) => reason === 'OutcomeUnknown');
  await eventually('it says why it waits', wasInDoubt);
  expect(await w.attachment(volume, other)).toBeUndefined();
  expect((await deliverLate()).resume().statusCode).toBe(201);
  await w.attachRequested(volume, other);
  expect(await w.attachment(volume, node)).toBeUndefined();
});

/** Holds back the answer to the first delete of an attachment, and then turns it away with a 429. */
async function throttledDelete(name) {
  const seen = { requests: [], turnAway: undefined };
  seen.flag = await gateway(name, ({ method, path }, reply) => {
    seen.requests.push(`${method} ${path}`);
    if (seen.turnAway || method !== 'DELETE') return false;
    return (seen.turnAway = () => reply.writeHead(429, { 'retry-after': '1' }).end());
  });
  return seen;
}

alone('drops a detach that waits out a 429 if the pod returns meanwhile', async (w, run) => {
  const seen = await throttledDelete('kubeconfig-returning');
  await run([...QUICK, seen.flag]);
  const { node, volume, claim, pod, attachment } = await w.workload();
  const marker = await w.bound('marker');
  await w.api.remove(pod);
  await eventually('the delete is sent', () => seen.turnAway);
  await w.pod('back', node, [claim, marker.claim]);
  await w.attachRequested(marker.volume, node);
  seen.turnAway();
  await eventually('it is reported again', () => w.isReported(volume, node));
  expect((await w.attachRequested(volume, node)).metadata.uid).toBe(attachment.metadata.uid);
});

alone('a delete that lands late spares an attachment that was made again under its name', async (w, run) => {
  let deliverLate;
  const viaGateway = await gateway('kubeconfig-remade', ({ method }, _reply, pass) => {
    if (deliverLate || method !== 'DELETE') return false;
    return (deliverLate = () => new Promise(pass));
  });
  await run([...QUICK, viaGateway]);
  const { node, volume, pod, attachment } = await w.workload();
  await w.api.remove(pod);
  await eventually('the delete is sent', () => deliverLate);
  await w.api.remove(attachment);
  await w.completeDetach(volume, node);
  await w.setInUse(node, volume);
  await w.api.create({ kind: attachment.kind, metadata: { name: attachment.metadata.name }, spec: attachment.spec });
  expect((await deliverLate()).resume().statusCode).toBe(409);
  expect(await w.isHeld(volume, node)).toBe(true);
});

alone('reads the Node again before it repeats a forced detach that got a 429', async (w, run) => {
  const seen = await throttledDelete('kubeconfig-forcing');
  await run([...QUICK, seen.flag]);
  const { node, volume, pod } = await w.workload();
  await w.setInUse(node, volume);
  await w.fence(node);
  await w.api.remove(pod);
  await eventually('the delete is sent', () => seen.turnAway);
  seen.requests.length = 0;
  seen.turnAway();
  await w.detachRequested(volume, node);
  const before = seen.requests.slice(
    0,
    seen.requests.findIndex((each) => each.startsWith('DELETE')),
  );
  expect(before).toContain(`GET /api/v1/nodes/${node.metadata.name}`);
});

alone('serves every other object while an admission webhook refuses some for good', async (w, run) => {
  const tls = tlsOf(suite.cluster.plane);
  const webhook = createHttpsServer(tls, async (incoming, reply) => {
    const { request: asked, ...review } = JSON.parse(Buffer.concat(await incoming.toArray()));
    const { metadata, spec } = asked.object;
    const allowed = !(asked.operation === 'UPDATE'
      ? metadata.name.endsWith('cursed')
      : spec.source?.persistentVolumeName.endsWith('jinxed'));
    reply.setHeader('content-type', 'application/json');
    reply.end(
      JSON.stringify({ ...review, response: { uid: asked.uid, allowed, status: { message: 'not this one' } } }),
    );
  });
  const url = `https://127.0.0.1:${await listen(webhook)}`;
  const rules = [
    {
      apiGroups: ['*'],
      apiVersions: ['v1'],
      operations: ['CREATE', 'UPDATE'],
      resources: ['persistentvolumes', 'volumeattachments'],
    },
  ];
  const clientConfig = { url, caBundle: tls.cert.toString('base64') };
  const configuration = await w.api.create({
    kind: 'ValidatingWebhookConfiguration',
    metadata: { name: w.id },
    webhooks: [
      {
        name: 'refuse.example.com',
        rules,
        clientConfig,
        sideEffects: 'None',
        admissionReviewVersions: ['v1'],
        timeoutSeconds: 15,
      },
    ],
  });
  cleanUps.push(() => w.api.remove(configuration));
  await run(QUICK);
  const cursed = await w.available('cursed');
  const touch = () => w.api.patch(cursed, { metadata: { labels: { at: String(Date.now()) } } });
  await eventually('the webhook is in force', () =>
    touch().then(
      () => false,
      ({ message }) => /not this one/.test(message),
    ),
  );

  const larger = await w.available('larger', { size: '2Gi' });
  expect((await w.reaches(await w.claim('any'), 'Bound')).spec.volumeName).toBe(larger.metadata.name);
  const [node, jinxed, sound] = await Promise.all([w.node('a'), w.bound('jinxed'), w.bound('sound')]);
  const pod = await w.pod('app', node, [jinxed.claim, sound.claim]);
  await w.completeAttach(sound.volume, node);
  await w.event(pod, 'FailedAttachVolume', /not this one/);
  await w.api.remove(configuration);
  await w.completeAttach(jinxed.volume, node);
});

for (const program of ['Etcd', 'ApiServer']) {
  alone(
    `disturbs nothing in use and carries on after a restart of ${program === 'Etcd' ? 'etcd' : 'the API server'}`,
    async (w, run) => {
      const controllers = await run(QUICK);
      const workload = await w.workload();
      const { attachment, volume, node } = workload;
      await suite.cluster.plane[`restart${program}`]();
      const probe = () => w.api.patch(node, { metadata: { labels: { at: String(Date.now()) } } });
      await eventually('the server takes writes', probe, 180);
      await w.bound('after');
      expect((await w.attachment(volume, node)).metadata.resourceVersion).toBe(attachment.metadata.resourceVersion);
      await move(w, workload);
      expect(controllers.alive()).toBe(true);
    },
    LONG_MS,
  );
}
