// Runs the scenarios in the order of their file names, on one cluster. Started by hack/e2e/run.sh.
import { cpSync, existsSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { crash, LOGS, startCluster, STATE } from './cluster.ts';
import { startPrometheus } from './prometheus.ts';
import { runUpstreamSuite } from './upstream-suite.ts';

const names = readdirSync(new URL('scenarios', import.meta.url)).sort();
const text = { type: 'string' };
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { keep: { type: 'boolean' }, 'upstream-suite': text, focus: text },
});
const { keep, 'upstream-suite': program, focus } = values;
// For hack/e2e/images.sh.
if (program) process.env.UPSTREAM_SUITE = program;
// That scenario leaves our protection and ephemeral controllers on.
const wanted = program ? [...positionals, 'protection'] : positionals;
let cluster;

async function step(title, work) {
  const began = performance.now();
  console.log(`... ${title}`);
  await Promise.race([work(), crash]);
  console.log(`ok  ${title} (${Math.round((performance.now() - began) / 1000)} s)`);
}

async function keepEvidence() {
  cpSync(join(STATE, 'storage'), LOGS, { recursive: true, filter: (path) => /(storage|\.jsonl)$/.test(path) });
  const kinds = 'nodes,pods,pvc,pv,volumeattachments,leases';
  await cluster.shell(`kubectl get ${kinds} --all-namespaces --output=yaml >${join(LOGS, 'objects.yaml')}`);
  return cluster.shell('kubectl get pods,pvc,volumeattachments -A -o wide; kubectl events -A');
}

try {
  const unknown = wanted.find((word) => !names.some((name) => name.includes(word)));
  if (unknown) throw new Error(`no scenario is named ${unknown}; choose from ${names.join(', ')}`);
  if ((program ?? focus) !== undefined && !(program && existsSync(program)))
    throw new Error('--upstream-suite must be the path of e2e.test');
  await step('the image is built, and the cluster starts', async () => {
    cluster = await startCluster();
    cluster.prometheus = await startPrometheus(cluster);
  });
  for (const name of names) {
    const { title, always, default: scenario } = await import(`./scenarios/${name}`);
    if (program && name === names.at(-1))
      await step("Kubernetes' own storage tests pass", () => runUpstreamSuite(cluster, { program, focus }));
    if (always || wanted.length === 0 || wanted.some((word) => name.includes(word)))
      await step(title, () => scenario(cluster));
  }
} catch (error) {
  console.error('FAILED', error);
  process.exitCode = 1;
}
const overview = cluster && (await keepEvidence().catch(String));
if (process.exitCode && overview)
  console.error(
    overview
      .split('\n')
      .filter((line) => !/ (Normal|MissingClusterDNS) /.test(line))
      .join('\n'),
  );
if (keep && cluster) {
  symlinkSync(cluster.kubeconfig, join(STATE, 'kubeconfig'));
  console.log(`The cluster stays up until Ctrl-C. For a shell in it, run as root: ${join(STATE, 'enter')}`);
  await new Promise(() => setInterval(() => undefined, 3_600_000));
}
process.exit();
