// The pod of `helm test`: waits until the test claim is bound, then deletes it so that its volume can be deleted too.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port, NAMESPACE, CLAIM } = process.env;
const server = `https://${host.includes(':') ? `[${host}]` : host}:${port}`;
const token = readFileSync('/var/run/secrets/kubernetes.io/serviceaccount/token', 'utf8');

async function ask(method) {
  const response = await fetch(`${server}/api/v1/namespaces/${NAMESPACE}/persistentvolumeclaims/${CLAIM}`, {
    method,
    headers: { authorization: `Bearer ${token}` },
    signal: AbortSignal.timeout(30_000),
  });
  if (!response.ok) throw new Error(`${method} of claim ${CLAIM}: ${await response.text()}`);
  return response.json();
}

const deadline = Date.now() + 60_000;
let claim;
while ((claim = await ask('GET')).status.phase !== 'Bound' && Date.now() < deadline) await sleep(500);
await ask('DELETE');
if (claim.status.phase === 'Bound') {
  console.log(`Claim ${CLAIM} was bound to volume ${claim.spec.volumeName}.`);
} else {
  console.error(`Claim ${CLAIM} was still ${claim.status.phase} after a minute. Does pv-binder have a leader?`);
  process.exitCode = 1;
}
