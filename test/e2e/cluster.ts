import * as fs from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { launch } from '../../pkg/sandbox/control-plane/child.ts';
import { ControlPlane } from '../../pkg/sandbox/control-plane/control-plane.ts';
import { Backend } from '../../pkg/sandbox/csi-driver/backend.ts';
import { apiOf } from '../support/api.ts';
import { mutatingPolicyFlags } from '../support/cluster.ts';
import { startRelay } from '../support/proxy.ts';
import { eventually, sleep } from '../support/wait.ts';
import { COMMANDS, RELEASE } from './commands.ts';
import { run } from './shell.ts';

export const STATE = join(process.env.E2E, 'state');
export const LOGS = join(process.env.E2E, 'logs');
export const NODES = ['node-a', 'node-b'];
export const DRIVER = 'test.csi.volume-controllers';
export const BUSYBOX = 'localhost/busybox:e2e';
/** The nodes reach this registry through a mirror on the bridge. */
export const IMAGE = 'localhost:5000/volume-controllers';
const SERVICE = { host: '10.0.0.1', port: 443 };
/** The API server's own address. It shares the Service's IP, which its certificate lists. */
export const API_SERVER = { host: SERVICE.host, port: 6443 };

/** Waits far longer than anything should take, since the machine may be busy. */
export const until = (what, probe) => eventually(what, probe, 240, 100);

export function writeState(name, value) {
  fs.writeFileSync(join(STATE, name), JSON.stringify(value));
  return join(STATE, name);
}

let reportCrash;
/** Rejects when a program that `start` began exits with an error. */
export const crash = new Promise((_resolve, reject) => (reportCrash = reject));

/** Starts a program that ends with the test and logs to `<name>.log`. */
export function start(name, program, args) {
  const child = launch(program, args, join(LOGS, `${name}.log`));
  void child.exited.then((code) => code && reportCrash(new Error(`${name} failed:\n${child.output().slice(-2000)}`)));
  return child;
}

async function startControlPlane() {
  const policy = writeState('audit.json', {
    apiVersion: 'audit.k8s.io/v1',
    kind: 'Policy',
    omitStages: ['RequestReceived'],
    rules: [{ level: 'Metadata', userGroups: [`system:serviceaccounts:${RELEASE}`] }],
  });
  const plane = await ControlPlane.start({
    withoutAdmission: [],
    apiServerFlags: [
      `--audit-policy-file=${policy}`,
      `--audit-log-path=${join(LOGS, 'audit.jsonl')}`,
      '--enable-admission-plugins=OwnerReferencesPermissionEnforcement',
      ...((await mutatingPolicyFlags()) ?? []),
      '--kubelet-preferred-address-types=InternalIP',
      // Kubernetes' tests of local volumes make their folders from a privileged pod.
      `--allow-privileged=${Boolean(process.env.UPSTREAM_SUITE)}`,
    ],
  });
  await startRelay(plane.port, API_SERVER);
  await plane.startScheduler();
  for (const name of ['etcd.log', 'kube-apiserver.log', 'kube-scheduler.log'])
    fs.linkSync(plane.file(name), join(LOGS, name));
  return plane;
}

/** The kubelet deletes a pod's log with the pod, so each gets a second name. */
function keepPodLogs() {
  fs.mkdirSync(join(LOGS, 'pods'));
  setInterval(() => {
    for (const root of NODES.map((node) => join(STATE, node, 'log/containers'))) {
      for (const name of fs.existsSync(root) ? fs.readdirSync(root) : []) {
        try {
          const file = fs.readlinkSync(join(root, name)).replace('/var/log', dirname(root));
          fs.linkSync(file, join(LOGS, 'pods', name.replace(/(?<=-.{8}).{56}(?=\.log$)/, '')));
        } catch (error) {
          if (error.code !== 'EEXIST' && error.code !== 'ENOENT') throw error;
        }
      }
    }
  }, 500);
}

function helmShim(program) {
  const folder = join(STATE, basename(join(program, '../..')));
  fs.mkdirSync(folder, { recursive: true });
  if (!fs.existsSync(join(folder, 'helm'))) fs.symlinkSync(program, join(folder, 'helm'));
  return folder;
}

/** The control plane, two nodes, and the test driver with our three sidecars. Nothing of the chart is installed. */
export async function startCluster() {
  const env = { ...process.env, IMAGE };
  const storage = { filesystem: { rootdirectory: join(STATE, 'registry') } };
  start('registry', 'docker-registry', [
    'serve',
    writeState('registry.json', { version: '0.1', storage, http: { addr: ':5000' } }),
  ]);
  const images = launch('bash', ['hack/e2e/images.sh', COMMANDS.build, COMMANDS.push], join(LOGS, 'images.log'), env);
  const plane = await startControlPlane();
  // In place of kube-proxy.
  let service = await startRelay(plane.port, SERVICE);
  const api = apiOf(plane);
  const backend = new Backend(join(STATE, 'storage'));
  const controllerSocket = join(STATE, 'controller.sock');
  const serveDriver = ['dist/test-driver.js', 'serve', `--folder=${backend.folder}`, `--name=${DRIVER}`];
  const nodes = new Map();
  const kubeconfig = plane.writeKubeconfig('kubelet', {
    cluster: { server: `https://${API_SERVER.host}:${API_SERVER.port}` },
  });
  const excused = [];
  let controllerManager;
  let controllerManagerRestarts = 0;

  const cluster = {
    api,
    backend,
    kubeconfig: plane.kubeconfig,
    plane,

    /** Runs a command line as a user would type it. */
    async shell(line, helm = process.env.HELM_4) {
      fs.appendFileSync(join(LOGS, 'commands.log'), `$ ${line}\n`);
      const keep = (output) => (fs.appendFileSync(join(LOGS, 'commands.log'), output), output);
      return run('bash', ['-c', `exec 2>&1; ${line}`], {
        env: { ...env, KUBECONFIG: plane.kubeconfig, PATH: `${helmShim(helm)}:${env.PATH}` },
      }).then(keep, (error) => (keep(error.output), Promise.reject(error)));
    },
    exec: ({ metadata: { namespace, name } }, ...command) =>
      run('kubectl', [`--kubeconfig=${plane.kubeconfig}`, `--namespace=${namespace}`, 'exec', name, '--', ...command]),

    /** Starts kube-controller-manager, or restarts it with other flags. As a static pod, it starts again when it exits. */
    async runControllerManager(...flags) {
      const last = controllerManager;
      controllerManager = undefined;
      await last?.stop();
      const lease = { kind: 'Lease', metadata: { namespace: 'kube-system', name: 'kube-controller-manager' } };
      await api.remove(lease);
      // A takeover ends through the Lease. Once the flag is set, a long one keeps a busy machine from restarting it.
      const election = flags.length ? ['--leader-elect-lease-duration=10m', '--leader-elect-renew-deadline=9m'] : [];
      const args = [
        `--kubeconfig=${plane.kubeconfig}`,
        `--root-ca-file=${plane.caFile}`,
        `--flex-volume-plugin-dir=${join(STATE, 'flex')}`,
        '--secure-port=0',
        '--use-service-account-credentials',
        '--kube-api-qps=200',
        '--kube-api-burst=300',
        '--node-monitor-period=2s',
        '--node-monitor-grace-period=25s',
        ...election,
        ...flags,
      ];
      void (async () => {
        for (; ; controllerManagerRestarts++) {
          const child = launch('kube-controller-manager', args, join(LOGS, 'kube-controller-manager.log'));
          controllerManager = child;
          await child.exited;
          await sleep(1000);
          if (controllerManager !== child) return;
        }
      })();
      await until('kube-controller-manager leads', () => api.get(lease));
    },
    controllerManagerRestarts: () => controllerManagerRestarts,
    signalControllerManager: (signal) => controllerManager.signal(signal),

    /** Cuts the power: every process of the node dies at once. */
    async killNode(name) {
      await run('ip', ['link', 'set', name, 'down']);
      await nodes.get(name).stop();
      fs.writeFileSync(join(backend.folder, 'dead', name), '');
    },

    /** Starts a node that was killed, with the disk that it had. Its taints stay. */
    async restartNode(name) {
      fs.rmSync(join(backend.folder, 'dead', name));
      await startNode(name, NODES.indexOf(name));
    },

    async withServiceDown(work) {
      service.close();
      await work();
      service = await startRelay(plane.port, SERVICE);
    },

    /** For a change that takes rights from pods which are still stopping. Resolves when those pods are gone. */
    async revoking(work) {
      const from = Date.now();
      const pods = await api.list('Pod', { namespace: RELEASE, labelSelector: 'pod-template-hash' });
      await work();
      for (const pod of pods) await until(`pod ${pod.metadata.name} is gone`, async () => !(await api.get(pod)));
      excused.push([from, Date.now()]);
    },
    wasRevoking: (time) => excused.some(([from, to]) => from <= time && time <= to),

    /** Every request that a ServiceAccount of the chart has made. */
    audit: () =>
      fs
        .readFileSync(join(LOGS, 'audit.jsonl'), 'utf8')
        .split('\n')
        .slice(0, -1)
        .map((line) => JSON.parse(line)),
  };

  // The API server has no client certificate for `kubectl exec`. A request with a token gets only that token's rights.
  await cluster.shell(
    'kubectl create clusterrolebinding exec --clusterrole=system:kubelet-api-admin --user=system:anonymous',
  );
  await cluster.runControllerManager();
  start('driver-controller', process.execPath, [...serveDriver, `--socket=${controllerSocket}`, '--node-id=none']);
  await api.create({ kind: 'CSIDriver', metadata: { name: DRIVER }, spec: { attachRequired: true } });
  start('sidecars', process.execPath, [
    ...[
      'dist/volume-controllers.js',
      'run',
      '--controllers=csi-provisioner,csi-attacher,expand',
      '--metrics-bind-address=0',
    ],
    ...[`--csi-address=${controllerSocket}`, `--kubeconfig=${plane.kubeconfig}`],
  ]);
  if ((await images.exited) !== 0) throw new Error(`the images were not built:\n${images.output()}`);

  keepPodLogs();
  async function startNode(name, index) {
    const node = start(name, 'bash', ['hack/e2e/node.sh', name, String(index + 1), kubeconfig]);
    nodes.set(name, node);
    await until(`${name} is ready`, async () => isReady(await api.get(nodeRef(name))));
    const init = (await run('pgrep', ['--parent', String(node.pid)])).trim();
    start(`${name}-driver`, 'nsenter', [
      ...[`--target=${init}`, '--mount', '--pid', '--net', '--uts', `--wd=${process.cwd()}`, process.execPath],
      ...[...serveDriver, `--node-id=${name}`, `--socket=/var/lib/kubelet/plugins/${DRIVER}/csi.sock`],
      '--registration-folder=/var/lib/kubelet/plugins_registry',
    ]);
    await until(`the driver is registered on ${name}`, async () => {
      const { spec } = await api.get({ kind: 'CSINode', metadata: { name } });
      return spec.drivers.some((driver) => driver.name === DRIVER);
    });
  }
  await Promise.all(NODES.map(startNode));
  return cluster;
}

export const nodeRef = (name) => ({ kind: 'Node', metadata: { name } });

/** For a node or a pod. */
export const isReady = (object) =>
  !object?.metadata.deletionTimestamp &&
  object?.status.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True');
