import { SERVICES, type Capabilities, type Method, type ReplyOf, type RequestOf } from '../model/csi-messages.ts';
import type { ControllerCapability, NodeCapability } from '../model/csi-messages.ts';
import { formatDuration } from '../model/duration.ts';
import { excerpt, messageOf } from '../model/error-text.ts';
import { isMigratedDriver, isMigratedType } from '../model/in-tree.ts';
import type { VolumeSource } from '../model/volume.ts';
import type { StringMap } from '../model/wire.ts';
import type { Logger } from '../observability/log.ts';
import type { Histogram, Metrics } from '../observability/metrics.ts';
import { backoffDelay } from '../time/backoff.ts';
import type { Clock } from '../time/clock.ts';
import { aborted, childController, Monitor, onAbort, sleep } from '../time/waiting.ts';
import { CsiError, hasCode } from './errors.ts';
import { redact } from './redact.ts';
import type { Socket } from './socket.ts';

const RECONNECT = { initialMs: 50, maxMs: 1000 };
const HANDSHAKE_TIMEOUT_MS = 10_000;
const MAX_ERROR_LENGTH = 900;

/** The capability by which a controller does its work. With both, the node's counts where the controller's is lacking. */
export interface DriverNeed {
  readonly controller?: ControllerCapability;
  readonly node?: NodeCapability;
}

export interface DriverOptions {
  /** The path of its unix socket. */
  readonly path: string;
  /** A driver's controller and node parts are often separate programs, so only those in use are asked anything. */
  readonly needs: readonly DriverNeed[];
  readonly clock: Clock;
  readonly log: Logger;
  readonly metrics: Metrics;
}

export interface CallOptions {
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
  /** Runs just before the call leaves the process, and stops it by throwing. */
  readonly assertLeading: () => void;
}

/** `source` is that of the PersistentVolume which the call is for, and serves only to label the call's metric. */
export type Call = <M extends Method>(
  method: M,
  request: RequestOf<M>,
  source?: Pick<VolumeSource, 'type'>,
) => Promise<ReplyOf<M>>;

function withoutSecrets({ code, details }: CsiError, secrets: StringMap = {}): CsiError {
  // The API server allows 1,024 bytes in an attachment's error.
  return new CsiError(code, excerpt(redact(details, Object.values(secrets)), MAX_ERROR_LENGTH));
}

/** A CSI driver behind a unix socket. It is waited for when it is slow to start, and again whenever it restarts. */
export class Driver {
  readonly #options: DriverOptions;
  readonly #changes = new Monitor();
  readonly #returnListeners = new Set<() => void>();
  readonly #seconds: Histogram;
  #socket: Socket | undefined;
  #name = '';
  #capabilities: Capabilities = { controller: new Set(), node: new Set() };
  #why = 'it has not answered yet';

  constructor(options: DriverOptions) {
    this.#options = options;
    const { metrics } = options;
    this.#seconds = metrics.histogram('csi_sidecar_operations_seconds', 'Duration of CSI calls.', [
      'driver_name',
      'method_name',
      'grpc_status_code',
      'migrated',
    ]);
    metrics.gauge('volume_controllers_csi_driver_up', '1 if the CSI driver is connected and ready, else 0.', [], () => [
      [{}, Number(this.#socket !== undefined)],
    ]);
  }

  /** Empty until the driver has first been ready. */
  get name(): string {
    return this.#name;
  }

  /** As of the latest connection. */
  get capabilities(): Capabilities {
    return this.#capabilities;
  }

  get problem(): string | undefined {
    return this.#socket ? undefined : `waiting for the CSI driver at ${this.#options.path}: ${this.#why}`;
  }

  /** Resolves when the driver is ready or the signal is aborted. */
  ready(signal: AbortSignal): Promise<void> {
    return this.#changes.until(() => this.#socket !== undefined, signal);
  }

  /** Calls back each time the driver becomes ready again. */
  onReturn(signal: AbortSignal, listener: () => void): void {
    this.#returnListeners.add(listener);
    onAbort(signal, () => this.#returnListeners.delete(listener));
  }

  /** Keeps a connection until the signal is aborted. */
  async run(signal: AbortSignal): Promise<void> {
    const { path, clock, log } = this.#options;
    const { Socket } = await import('./socket.ts');
    for (let failures = 1; !signal.aborted; failures++) {
      const socket = new Socket(path);
      const connection = childController(signal);
      try {
        await this.#handshake(socket, signal);
        failures = 1;
        void socket.lost().then(() => connection.abort());
        this.#socket = socket;
        log.info('the CSI driver is ready', { driver: this.#name });
        this.#changes.changed();
        for (const listener of this.#returnListeners) listener();
        await aborted(connection.signal);
        this.#report('the connection was lost', signal);
      } catch (error) {
        this.#report(messageOf(error).replace(/ \(\d{4}-.*|\. Resolution note:.*/, ''), signal);
      }
      this.#socket = undefined;
      connection.abort();
      socket.close();
      await sleep(clock, backoffDelay(RECONNECT, failures, clock.random()), signal);
    }
  }

  /** Makes calls that wait up to `timeoutMs` for an absent driver, and then as long for its reply. */
  caller({ timeoutMs, signal, assertLeading }: CallOptions): Call {
    const { clock } = this.#options;
    return async (method, request, source) => {
      if (!this.#socket) {
        const patience = childController(signal);
        await Promise.race([this.ready(patience.signal), sleep(clock, timeoutMs, patience.signal)]);
        patience.abort();
      }
      if (signal.aborted) throw new CsiError('Canceled', 'the controller is stopping');
      if (!this.#socket)
        throw new CsiError('Unavailable', `the driver was not ready within ${formatDuration(timeoutMs)}`);
      assertLeading();
      const startedAt = clock.monotonic();
      let code = 'OK';
      try {
        return await this.#socket.call(method, request, timeoutMs, signal);
      } catch (error) {
        if (!(error instanceof CsiError)) throw error;
        code = error.code;
        throw withoutSecrets(error, (request as { secrets?: StringMap }).secrets);
      } finally {
        const service = Object.entries<readonly Method[]>(SERVICES).find(([, methods]) => methods.includes(method));
        this.#seconds.observe(
          {
            driver_name: this.#name,
            method_name: `/csi.v1.${service?.[0] ?? ''}/${method}`,
            grpc_status_code: code,
            // As with the sidecars, only a driver that replaces an in-tree plugin has this label.
            ...(isMigratedDriver(this.#name) && { migrated: String(isMigratedType(source?.type ?? '')) }),
          },
          (clock.monotonic() - startedAt) / 1000,
        );
      }
    };
  }

  #report(why: string, signal: AbortSignal): void {
    if (why !== this.#why && !signal.aborted)
      this.#options.log.warn('waiting for the CSI driver', { address: this.#options.path, why: why });
    this.#why = why;
  }

  async #handshake(socket: Socket, signal: AbortSignal): Promise<void> {
    const ask = <M extends Method>(method: M): Promise<ReplyOf<M>> =>
      socket.call(method, {} as RequestOf<M>, HANDSHAKE_TIMEOUT_MS, signal);
    const unlessUnserved = (error: unknown): undefined => {
      if (!hasCode(error, 'Unimplemented')) throw error;
      return undefined;
    };
    const typesOf = <T>(reply: { capabilities?: { rpc?: { type?: T } }[] } | undefined): Set<T> =>
      new Set(reply?.capabilities?.flatMap(({ rpc }) => (rpc?.type === undefined ? [] : [rpc.type])));

    const { ready } = await ask('Probe');
    if (ready && !ready.value) throw new Error('its Probe says that it is not ready');
    const { name = '' } = await ask('GetPluginInfo');
    if (!/^[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i.test(name))
      throw new Error(`it calls itself ${JSON.stringify(name.slice(0, 100))}, which is not a valid driver name`);
    if (this.#name && name !== this.#name) throw new Error(`it now calls itself ${name}, and not ${this.#name}`);
    const { capabilities = [] } = await ask('GetPluginCapabilities');
    const { needs } = this.#options;
    const hasController = capabilities.some(({ service }) => service?.type === 'CONTROLLER_SERVICE');
    const controller = typesOf(
      hasController && needs.some((need) => need.controller) ? await ask('ControllerGetCapabilities') : undefined,
    );
    let node;
    if (needs.some((need) => need.node && !need.controller)) node = await ask('NodeGetCapabilities');
    else if (needs.some((need) => need.node && need.controller && !controller.has(need.controller)))
      node = await ask('NodeGetCapabilities').catch(unlessUnserved);
    const topology = capabilities.some(({ service }) => service?.type === 'VOLUME_ACCESSIBILITY_CONSTRAINTS');
    this.#capabilities = { controller, node: typesOf(node), topology };
    this.#name = name;
    this.#why = '';
  }
}
