import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { get } from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { PRODUCT } from '../../model/names.ts';
import { freePort, launch, type Child } from './child.ts';
import { findPrograms } from './programs.ts';

export interface ControlPlaneOptions {
  /** Admission plugins to switch off, for want of the controllers that they rely on. */
  readonly withoutAdmission: readonly string[];
  readonly apiServerFlags?: readonly string[];
  /** Lets etcd sync to disk, as it does in production. */
  readonly durable?: boolean;
  readonly signal?: AbortSignal;
}

const START_LIMIT_MS = 180_000;
const START_ATTEMPTS = 3;

/** A real etcd and kube-apiserver on loopback, with their files in a private temporary folder. */
export class ControlPlane {
  readonly folder = mkdtempSync(join(tmpdir(), `${PRODUCT}-`));
  /** An administrator's. */
  readonly token = randomUUID();
  readonly kubeconfig = this.file('kubeconfig');
  readonly caFile = this.file('apiserver.crt');
  readonly port: number;
  readonly #options: ControlPlaneOptions;
  readonly #etcdPorts: readonly [client: number, peer: number];
  readonly #children: Child[] = [];
  #etcd: Child | undefined;
  #apiServer: Child | undefined;

  private constructor(options: ControlPlaneOptions, port: number, etcdPorts: [number, number]) {
    this.#options = options;
    this.port = port;
    this.#etcdPorts = etcdPorts;
    const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
    writeFileSync(this.file('service-account.key'), privateKey.export({ type: 'sec1', format: 'pem' }), {
      mode: 0o600,
    });
    writeFileSync(this.file('tokens.csv'), `${this.token},admin,admin,system:masters\n`, { mode: 0o600 });
    this.writeKubeconfig('kubeconfig');
  }

  static async start(options: ControlPlaneOptions): Promise<ControlPlane> {
    for (let attempt = 1; ; attempt++) {
      const plane = new ControlPlane(options, await freePort(), [await freePort(), await freePort()]);
      try {
        await plane.restartEtcd();
        await plane.restartApiServer();
        return plane;
      } catch (error) {
        // Another process can take a port between our check and the server's start.
        const lostPort = plane.#children.some((child) => child.output().includes('address already in use'));
        await plane.stop();
        if (!lostPort || attempt === START_ATTEMPTS) throw error;
      }
    }
  }

  get apiServer(): Child | undefined {
    return this.#apiServer;
  }

  get etcd(): Child | undefined {
    return this.#etcd;
  }

  get etcdUrl(): string {
    return `http://127.0.0.1:${this.#etcdPorts[0]}`;
  }

  file(name: string): string {
    return join(this.folder, name);
  }

  /** Writes a kubeconfig for this server, by default the administrator's, and returns its path. */
  writeKubeconfig(name: string, changes: { cluster?: object; user?: object; context?: object } = {}): string {
    const config = {
      apiVersion: 'v1',
      kind: 'Config',
      'current-context': 'sandbox',
      clusters: [
        {
          name: 'sandbox',
          cluster: {
            server: `https://127.0.0.1:${this.port}`,
            'certificate-authority': this.caFile,
            ...changes.cluster,
          },
        },
      ],
      users: [{ name: 'admin', user: changes.user ?? { token: this.token } }],
      contexts: [{ name: 'sandbox', context: { cluster: 'sandbox', user: 'admin', ...changes.context } }],
    };
    writeFileSync(this.file(name), JSON.stringify(config, undefined, 2), { mode: 0o600 });
    return this.file(name);
  }

  /** Starts a program that logs to `<name>.log` and is stopped with the control plane. */
  launch(name: string, command: string, args: readonly string[], env?: NodeJS.ProcessEnv): Child {
    const child = launch(command, args, this.file(`${name}.log`), env);
    this.#children.push(child);
    return child;
  }

  async startScheduler(): Promise<Child> {
    const { 'kube-scheduler': program } = await findPrograms(['kube-scheduler']);
    return this.launch('kube-scheduler', program, [
      `--kubeconfig=${this.kubeconfig}`,
      '--leader-elect=false',
      '--secure-port=0',
    ]);
  }

  async restartEtcd(): Promise<void> {
    const { etcd } = await findPrograms(['etcd', 'kube-apiserver']);
    const [client, peer] = this.#etcdPorts.map((port) => `http://127.0.0.1:${port}`) as [string, string];
    await this.#etcd?.stop('SIGKILL');
    this.#etcd = this.launch('etcd', etcd, [
      ...[`--data-dir=${this.file('etcd')}`, `--listen-client-urls=${client}`, `--advertise-client-urls=${client}`],
      ...[`--listen-peer-urls=${peer}`, `--initial-advertise-peer-urls=${peer}`, `--initial-cluster=default=${peer}`],
      ...(this.#options.durable ? [] : ['--unsafe-no-fsync']),
    ]);
  }

  /** Resolves when the server is ready. */
  async restartApiServer(): Promise<void> {
    await this.#apiServer?.stop('SIGKILL');
    this.#apiServer = await this.startApiServer(this.port, this.etcdUrl);
  }

  /** Also starts a further server of the same cluster. Resolves when it is ready. */
  async startApiServer(port: number, etcdUrl: string): Promise<Child> {
    const { withoutAdmission, apiServerFlags = [], signal } = this.#options;
    const { 'kube-apiserver': program } = await findPrograms(['kube-apiserver']);
    const key = this.file('service-account.key');
    const server = this.launch('kube-apiserver', program, [
      ...[`--etcd-servers=${etcdUrl}`, `--secure-port=${port}`, `--cert-dir=${this.folder}`],
      ...[
        '--bind-address=127.0.0.1',
        '--advertise-address=127.0.0.1',
        '--endpoint-reconciler-type=none',
        '--service-cluster-ip-range=10.0.0.0/24',
      ],
      ...[
        '--authorization-mode=RBAC',
        `--token-auth-file=${this.file('tokens.csv')}`,
        `--disable-admission-plugins=${withoutAdmission.join()}`,
      ],
      ...[
        `--service-account-issuer=${PRODUCT}`,
        `--service-account-key-file=${key}`,
        `--service-account-signing-key-file=${key}`,
      ],
      ...apiServerFlags,
    ]);
    const deadline = performance.now() + START_LIMIT_MS;
    while (!(await this.#answers(port, '/readyz')) || !(await this.#answers(port, '/api/v1/namespaces/default'))) {
      const dead = [this.#etcd, server].find((child) => !child?.alive());
      if (dead || performance.now() > deadline) {
        const lastLines = (dead ?? server).output().trim().split('\n').slice(-3).join(' ');
        throw new Error(`${dead === this.#etcd ? 'etcd' : 'kube-apiserver'} did not start: ${lastLines}`);
      }
      await delay(100, undefined, { signal });
    }
    return server;
  }

  /** Ends every program, newest first, and removes the folder. */
  async stop(): Promise<void> {
    for (const child of this.#children.toReversed()) await child.stop();
    rmSync(this.folder, { recursive: true, force: true });
  }

  #answers(port: number, path: string): Promise<boolean> {
    return new Promise<boolean>((resolve, reject) => {
      const options = {
        host: '127.0.0.1',
        port,
        path,
        ca: readFileSync(this.caFile),
        headers: { authorization: `Bearer ${this.token}` },
      };
      get({ ...options, agent: false, signal: AbortSignal.timeout(10_000) }, (response) =>
        resolve(response.resume().statusCode === 200),
      ).on('error', reject);
    }).catch(() => false);
  }
}
