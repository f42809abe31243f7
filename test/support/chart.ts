import { execFile, execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { loadAll } from 'js-yaml';
import { findHelm } from './tools.ts';
import { eventually } from './wait.ts';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** The flags to run the one process of these objects, under its account. */
function flagsOf(plane, namespace, objects) {
  const { serviceAccountName, containers } = objects.find(({ kind }) => kind === 'Deployment').spec.template.spec;
  const as = `system:serviceaccount:${namespace}:${serviceAccountName}`;
  const kubeconfig = plane.writeKubeconfig(`kubeconfig-${namespace}`, { user: { token: plane.token, as } });
  const own = containers[0].args.slice(1).filter((flag) => !flag.startsWith('--metrics-bind-address'));
  return [...own, '--leader-elect=true', `--kubeconfig=${kubeconfig}`];
}

/** A real Helm release, with no hooks, on a cluster where no pod runs. */
export function releaseOn({ plane }, namespace, values = {}) {
  async function helm(...args) {
    const env = { PATH: process.env.PATH, HOME: plane.folder, KUBECONFIG: plane.kubeconfig };
    const running = promisify(execFile)(findHelm(), [...args, `--namespace=${namespace}`], { cwd: ROOT, env });
    running.child.stdin.end(args.includes('--values=-') ? JSON.stringify({ allInOne: true, ...values }) : undefined);
    return (await running).stdout;
  }
  return {
    helm,
    /** Installs or upgrades, and resolves with the flags to run its process. */
    async install(...flags) {
      await helm('upgrade', '--install', namespace, 'charts/volume-controllers', '--no-hooks', '--values=-', ...flags);
      return flagsOf(plane, namespace, loadAll(await helm('get', 'manifest', namespace)).filter(Boolean));
    },
    uninstall: () => helm('uninstall', namespace),
  };
}

/** The chart's rights and admission policies on a cluster with no kubelets, and the flags to run its one process. */
export async function chartOn({ api, plane }, namespace, values = {}) {
  const served = [];
  for (const { groupVersion } of (await api.json('GET', '/apis/admissionregistration.k8s.io')).versions) {
    const { resources } = await api.json('GET', `/apis/${groupVersion}`);
    served.push(...resources.map(({ kind }) => `--api-versions=${groupVersion}/${kind}`));
  }
  const args = ['template', namespace, 'charts/volume-controllers', `--namespace=${namespace}`, '--no-hooks'];
  const input = JSON.stringify({ allInOne: true, ...values });
  const render = (...flags) =>
    loadAll(execFileSync(findHelm(), [...args, ...served, '--values=-', ...flags], { cwd: ROOT, input }));
  const isPolicy = ({ kind }) => kind.includes('AdmissionPolicy');
  const objects = render();
  const policies = objects.filter(isPolicy);
  for (const object of objects.filter(({ kind }) => /Role|ServiceAccount/.test(kind))) await api.create(object);

  const probe = (name) =>
    api.json('POST', `/api/v1/namespaces/default/events?dryRun=All`, {
      metadata: { name: `${name}-probe` },
      involvedObject: { namespace: 'default' },
    });
  const interlocks = policies.filter(({ metadata }) => metadata.name !== 'volume-controllers-keep-deleted');
  const enforcement = (wanted) =>
    eventually(`the policies are ${wanted}`, async () => {
      const probes = await Promise.allSettled(interlocks.map(({ metadata }) => probe(metadata.name)));
      return probes.every(({ status }) => status === (wanted === 'in force' ? 'rejected' : 'fulfilled'));
    });
  return {
    policies,
    flags: flagsOf(plane, namespace, objects),
    async lock() {
      for (const policy of policies) await api.create(policy);
      await enforcement('in force');
    },
    async unlock() {
      for (const policy of policies) await api.remove(policy);
      await enforcement('gone');
    },
  };
}
