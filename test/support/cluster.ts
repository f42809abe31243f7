import { execFile, execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { freePort } from '../../pkg/sandbox/control-plane/child.ts';
import { ControlPlane } from '../../pkg/sandbox/control-plane/control-plane.ts';
import { findPrograms } from '../../pkg/sandbox/control-plane/programs.ts';
import { apiOf } from './api.ts';
import { eventually } from './wait.ts';

/** The built command, as users run it. */
export const CLI = fileURLToPath(new URL('../../dist/volume-controllers.js', import.meta.url));

export const UPSTREAM_VOLUME_CONTROLLERS = ['attachdetach', 'persistentvolume-binder', 'persistentvolume-expander'];

/** Runs the command to its end. */
export function cli(args, env = {}) {
  return new Promise((resolve) => {
    execFile(
      process.execPath,
      [CLI, ...args],
      { env: { ...process.env, ...env }, maxBuffer: 2 ** 28 },
      (error, stdout, stderr) => resolve({ code: error ? error.code : 0, stdout, stderr }),
    );
  });
}

/** The sum of the samples of one metric whose labels include these. Undefined if there is none. */
export function sampleOf(text, name, labels = {}) {
  const rows = text.split('\n').filter((row) => row.startsWith(`${name}{`) || row.startsWith(`${name} `));
  const chosen = rows.filter((row) =>
    Object.entries(labels).every(([key, value]) => ['{', ','].some((lead) => row.includes(`${lead}${key}="${value}"`))),
  );
  return chosen.length ? chosen.reduce((sum, row) => sum + Number(row.split(' ').at(-1)), 0) : undefined;
}

/** A real etcd and kube-apiserver. By default, admission that would need other controllers is off. */
export async function startCluster(options = {}) {
  const plane = await ControlPlane.start({
    withoutAdmission: ['ServiceAccount', 'StorageObjectInUseProtection', 'TaintNodesByCondition'],
    ...options,
  });
  const api = apiOf(plane);
  let started = 0;

  return {
    plane,
    api,
    kubeconfig: plane.kubeconfig,
    minor: Number((await api.json('GET', '/version')).minor),

    /** Starts `volume-controllers run`. A later flag overrides an earlier one. Resolves when it is ready, unless `ready` is false. */
    async run(flags = [], { ready = true, env = {} } = {}) {
      const port = await freePort();
      const defaults = [
        `--kubeconfig=${plane.kubeconfig}`,
        '--leader-elect=false',
        `--metrics-bind-address=127.0.0.1:${port}`,
      ];
      const child = plane.launch(`run-${++started}`, process.execPath, [CLI, 'run', ...defaults, ...flags], {
        ...process.env,
        ...env,
      });
      const http = (path) => fetch(`http://127.0.0.1:${port}${path}`, { headers: { connection: 'close' } });
      const metrics = async () => (await http('/metrics')).text();
      const running = {
        ...child,
        http,
        metrics,
        metric: async (name, labels) => sampleOf(await metrics(), name, labels),
        logs: () =>
          child
            .output()
            .split('\n')
            .slice(0, -1)
            .filter((line) => line.startsWith('{'))
            .map((line) => JSON.parse(line)),
        isReady: () =>
          http('/readyz').then(
            ({ ok }) => ok,
            () => false,
          ),
      };
      if (ready) await eventually('the controllers are ready', async () => !child.alive() || running.isReady(), 120);
      if (ready && !child.alive()) throw new Error(`the controllers exited: ${child.output().slice(-1000)}`);
      return running;
    },

    /** Starts the real kube-controller-manager with these controllers. */
    async runUpstream(controllers = UPSTREAM_VOLUME_CONTROLLERS, flags = []) {
      const { 'kube-controller-manager': program } = await findPrograms(['kube-controller-manager']);
      const defaults = [
        `--kubeconfig=${plane.kubeconfig}`,
        '--leader-elect=false',
        '--secure-port=0',
        '-v=1',
        `--flex-volume-plugin-dir=${plane.file('flex')}`,
      ];
      const child = plane.launch(`upstream-${++started}`, program, [
        ...defaults,
        `--controllers=${controllers}`,
        ...flags,
      ]);
      await eventually(
        'kube-controller-manager has started',
        () => !child.alive() || /Caches are synced/.test(child.output()),
        120,
      );
      if (!child.alive()) throw new Error(`kube-controller-manager exited: ${child.output().slice(-1000)}`);
      return child;
    },

    /** A kubeconfig that acts as a user who has exactly these rights, cluster-wide or in one namespace. */
    async kubeconfigWith(user, rules, namespace) {
      const kind = namespace ? 'Role' : 'ClusterRole';
      const metadata = { name: user, namespace };
      const apiGroup = 'rbac.authorization.k8s.io';
      await api.create({ kind, metadata, rules });
      await api.create({
        kind: `${kind}Binding`,
        metadata,
        roleRef: { apiGroup, kind, name: user },
        subjects: [{ apiGroup, kind: 'User', name: user }],
      });
      return plane.writeKubeconfig(`kubeconfig-${user}`, {
        user: { token: plane.token, as: user },
        context: { namespace },
      });
    },

    async stop() {
      api.close();
      await plane.stop();
    },
  };
}

/** The API server's flags for MutatingAdmissionPolicy, or undefined if its version has none. */
export async function mutatingPolicyFlags() {
  const { 'kube-apiserver': program } = await findPrograms(['kube-apiserver']);
  const minor = Number(/v1\.(\d+)/.exec(execFileSync(program, ['--version']).toString())[1]);
  const beta = [
    '--feature-gates=MutatingAdmissionPolicy=true',
    '--runtime-config=admissionregistration.k8s.io/v1beta1',
  ];
  if (minor < 34) return undefined;
  return minor < 36 ? beta : [];
}
