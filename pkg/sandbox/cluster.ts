import { createWriteStream } from 'node:fs';
import type { Client } from '../kube/client.ts';
import { IS_DEFAULT_CLASS } from '../model/names.ts';
import { CSI_DRIVERS, STORAGE_CLASSES } from '../model/resources.ts';
import type { WireCsiDriver, WireStorageClass } from '../model/wire.ts';
import { createLogger } from '../observability/log.ts';
import { Metrics } from '../observability/metrics.ts';
import type { ElectionSettings } from '../runtime/lease-lock.ts';
import { Manager } from '../runtime/manager.ts';
import { DEFAULT_BACKOFF } from '../time/backoff.ts';
import { systemClock as clock } from '../time/clock.ts';
import { childController } from '../time/waiting.ts';
import type { Child } from './control-plane/child.ts';
import type { ControlPlane } from './control-plane/control-plane.ts';
import { findPrograms } from './control-plane/programs.ts';
import { Backend, type Storage } from './csi-driver/backend.ts';
import { releaseAll } from './csi-driver/media.ts';
import { TEST_DRIVER } from './csi-driver/name.ts';
import { startTestDriver } from './csi-driver/server.ts';
import { kubeletStats } from './kubelet-stats.ts';
import { kubeletStandIn, type NodeLayout } from './kubelet.ts';

export const NODE_NAMES = ['node-a', 'node-b'] as const;
export const CLASS_NAME = 'sandbox';
const CORE_CONTROLLERS = '*,pvc-protection,pv-protection,vac-protection,ephemeral-volume';

/** Everything that the sandbox runs around its control plane. The programs end with that, and the rest with `stop`. */
export class Cluster {
  readonly plane: ControlPlane;
  readonly client: Client;
  readonly backend: Backend;
  readonly layout: NodeLayout;
  readonly #programs = new Map<string, Child>();
  readonly #drivers: { stop(): Promise<void> }[] = [];
  readonly #stop = childController();
  #standIns: Promise<unknown> | undefined;

  constructor(plane: ControlPlane, client: Client, layout: NodeLayout) {
    this.layout = layout;
    this.plane = plane;
    this.client = client;
    this.backend = new Backend(plane.file('storage'));
  }

  rootOf(node: string): string {
    return this.plane.file(node);
  }

  async start(storage: Storage, election: ElectionSettings): Promise<void> {
    const { plane, client } = this;
    const socketOf = (name: string): string => plane.file(`${name}.sock`);
    await client.create<WireCsiDriver>(CSI_DRIVERS, { metadata: { name: TEST_DRIVER }, spec: {} });
    await client.create<WireStorageClass>(STORAGE_CLASSES, {
      metadata: { name: CLASS_NAME, annotations: { [IS_DEFAULT_CLASS]: 'true' } },
      provisioner: TEST_DRIVER,
      allowVolumeExpansion: true,
    });
    this.#programs.set('kube-scheduler', await plane.startScheduler());
    this.#programs.set('namespace-controller', await this.#startNamespaceController());
    for (const nodeId of ['controller', ...NODE_NAMES]) {
      const options = { folder: this.backend.folder, socket: socketOf(nodeId), nodeId, storage };
      this.#drivers.push(await startTestDriver(options));
    }
    this.#run('controllers', `${CORE_CONTROLLERS},autogrow`, '--usage-interval=500ms');
    this.#run('sidecars', 'csi-provisioner,csi-attacher,expand', `--csi-address=${socketOf('controller')}`);
    for (const node of NODE_NAMES) {
      const flags = [`--node-name=${node}`, `--csi-address=${socketOf(node)}`, `--root-dir=${this.rootOf(node)}`];
      this.#run(node, 'volume-manager', ...flags);
    }

    const stream = createWriteStream(plane.file('stand-ins.log'));
    const services = { clock, log: createLogger({ level: 'info', format: 'text', stream }), metrics: new Metrics() };
    const manager = new Manager({
      ...services,
      client,
      controllers: [
        kubeletStandIn(new Map(NODE_NAMES.map((node) => [node, this.rootOf(node)])), this.layout),
        ...NODE_NAMES.map((node) => kubeletStats(node, this.rootOf(node), this)),
      ],
      backoff: DEFAULT_BACKOFF,
      leaderElect: false,
      election,
    });
    this.#standIns = manager.run(this.#stop.signal);
  }

  /** Throws if one of the programs has ended. */
  assertRunning(): void {
    for (const [name, child] of this.#programs)
      if (!child.alive()) throw new Error(`${name} has exited: ${child.output().trim().split('\n').at(-1) ?? ''}`);
  }

  async stop(): Promise<void> {
    this.#stop.abort();
    await Promise.all([this.#standIns, ...[...this.#programs.values()].map((child) => child.stop())]);
    await Promise.all(this.#drivers.map((driver) => driver.stop()));
    await releaseAll(this.backend);
  }

  /** Without it a deleted namespace stays Terminating, and so do its volumes. */
  async #startNamespaceController(): Promise<Child> {
    const { 'kube-controller-manager': program } = await findPrograms(['kube-controller-manager']);
    return this.plane.launch('namespace-controller', program, [
      ...[`--kubeconfig=${this.plane.kubeconfig}`, '--controllers=namespace'],
      ...['--leader-elect=false', '--secure-port=0'],
    ]);
  }

  #run(name: string, controllers: string, ...flags: string[]): void {
    const child = this.plane.launch(name, process.execPath, [
      ...[process.argv[1] ?? '', 'run', `--controllers=${controllers}`, `--kubeconfig=${this.plane.kubeconfig}`],
      ...['--leader-elect=false', '--metrics-bind-address=0', '--log-format=text', ...flags],
    ]);
    this.#programs.set(name, child);
  }
}
