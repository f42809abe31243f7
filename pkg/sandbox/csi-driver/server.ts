import { mkdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { Server, ServerCredentials, status, type handleUnaryCall } from '@grpc/grpc-js';
import type { ServiceDefinition } from '@grpc/proto-loader';
import { CODES, CsiError } from '../../csi/errors.ts';
import { CSI_METHODS } from '../../csi/proto.ts';
import { compile } from '../../csi/schema.ts';
import { SERVICES, type Method } from '../../model/csi-messages.ts';
import { messageOf } from '../../model/error-text.ts';
import type { JsonObject, StringMap } from '../../model/wire.ts';
import { Backend, sha256, type LoggedCall, type Storage } from './backend.ts';
import { controllerService } from './controller-service.ts';
import { TEST_DRIVER } from './name.ts';
import { nodeService } from './node-service.ts';
import type { Feature, Handlers, Instance, ReportBreach } from './service.ts';

export interface TestDriverOptions {
  readonly folder: string;
  readonly socket: string;
  readonly name?: string;
  readonly nodeId?: string;
  readonly storage?: Storage;
  readonly maxBytes?: number;
  readonly topology?: boolean;
  readonly without?: readonly Feature[];
  /** A kubelet's `plugins_registry` folder, in which to announce the driver. */
  readonly registrationFolder?: string;
}

type Answer = (request: JsonObject, isAbandoned: () => boolean) => object | Promise<object>;

/** The end of the last operation on each volume. */
type Turns = Map<string | undefined, Promise<unknown>>;

const POLL_MS = 100;

/** The feature without which a call is not implemented. */
const NEEDS: Partial<Record<Method, Feature>> = {
  ...Object.fromEntries(SERVICES.Controller.map((method) => [method, 'controller'])),
  ControllerPublishVolume: 'attach',
  ControllerUnpublishVolume: 'attach',
  ListVolumes: 'list',
  GetCapacity: 'capacity',
  ControllerExpandVolume: 'controller-expand',
  ControllerModifyVolume: 'modify',
  NodeStageVolume: 'stage',
  NodeUnstageVolume: 'stage',
  NodeExpandVolume: 'node-expand',
  NodeGetVolumeStats: 'stats',
};

const REGISTRATION = compile('pluginregistration', {
  services: { Registration: ['GetInfo', 'NotifyRegistrationStatus'] },
  messages: {
    GetInfoResponse: { type: [1, 'string'], name: [2, 'string'], endpoint: [3, 'string'], versions: [4, 'string[]'] },
  },
})['pluginregistration.Registration'] as ServiceDefinition;

async function listen(path: string, service: ServiceDefinition, answers: Record<string, Answer>): Promise<Server> {
  const server = new Server();
  const adapt =
    (answer: Answer): handleUnaryCall<JsonObject, object> =>
    (call, done) =>
      void (async () => answer(call.request, () => call.cancelled))().then(
        (reply) => done(null, reply),
        (error: unknown) => {
          const { code, details } = error instanceof CsiError ? error : new CsiError('Internal', messageOf(error));
          done({
            code: Object.values(status).filter((each) => typeof each === 'number')[CODES.indexOf(code)],
            details,
          });
        },
      );
  server.addService(service, Object.fromEntries(Object.entries(answers).map(([name, each]) => [name, adapt(each)])));
  mkdirSync(dirname(path), { recursive: true });
  rmSync(path, { force: true });
  await new Promise((resolve, reject) =>
    server.bindAsync(`unix:${path}`, ServerCredentials.createInsecure(), (error) =>
      error ? reject(error) : resolve(undefined),
    ),
  );
  return server;
}

const identityService = ({ name, has, topology }: Instance): Handlers<(typeof SERVICES.Identity)[number]> => ({
  GetPluginInfo: () => ({ name, vendorVersion: '1' }),
  Probe: () => ({ ready: { value: true } }),
  GetPluginCapabilities: () => ({
    capabilities: [
      ...(has('controller') ? [{ service: { type: 'CONTROLLER_SERVICE' } }] : []),
      ...(topology ? [{ service: { type: 'VOLUME_ACCESSIBILITY_CONSTRAINTS' } }] : []),
      { volumeExpansion: { type: has('online-expand') ? 'ONLINE' : 'OFFLINE' } },
    ],
  }),
});

/** In protobuf, a field that has its zero value and one that is absent are the same. */
const withoutZeros = (_key: string, value: unknown): unknown => value || undefined;

function describeCall(method: Method, request: JsonObject, ownNodeId: string): LoggedCall {
  const { volumeId, name, nodeId, secrets } = request as Partial<Record<string, string>> & { secrets?: StringMap };
  const digests = secrets && Object.fromEntries(Object.entries(secrets).map(([key, value]) => [key, sha256(value)]));
  return {
    time: Date.now(),
    method,
    volumeId: volumeId ?? name,
    nodeId: nodeId ?? ownNodeId,
    request: JSON.parse(JSON.stringify({ ...request, secrets: digests }, withoutZeros)) as JsonObject,
  };
}

/** Wraps each handler with the call log, the injected faults, and one operation at a time for each volume. */
function answersOf(instance: Instance, turns: Turns): Record<string, Answer> {
  const { backend } = instance;
  const handlers = { ...identityService(instance), ...controllerService(instance), ...nodeService(instance) };
  const answer =
    (method: Method): Answer =>
    async (request, isAbandoned) => {
      const call = describeCall(method, request, instance.nodeId);
      const { volumeId, nodeId } = call;
      // A kubelet asks for figures on a timer, so those calls would make the logs of two runs differ.
      const isAboutVolume = volumeId !== undefined && method !== 'NodeGetVolumeStats';
      if (isAboutVolume || method === 'ListVolumes') backend.note('calls', call);
      if (NEEDS[method] && !instance.has(NEEDS[method])) throw new CsiError('Unimplemented', `no ${method}`);
      const fault = backend.takeFault(call);
      const injected = (): CsiError => new CsiError(fault?.code ?? 'Internal', fault?.message ?? 'an injected fault');
      if (fault?.action === 'fail') throw injected();
      while (fault?.action === 'hang' && !fault.isCleared() && !isAbandoned()) await delay(POLL_MS);
      if (isAbandoned()) throw new CsiError('Canceled', 'the caller has gone');

      const breach: ReportBreach = (rule, message) => {
        backend.note('breaches', { time: Date.now(), method, volumeId, nodeId, rule, message });
        return new CsiError('FailedPrecondition', message);
      };
      const work = (turns.get(volumeId) ?? Promise.resolve()).then(() => handlers[method](request as never, breach));
      turns.set(volumeId, Promise.allSettled([work]));
      const reply = await work;
      if (fault?.action !== 'lose-reply') return fault?.reply ?? reply;
      while (!fault.code && !isAbandoned()) await delay(POLL_MS);
      throw injected();
    };
  return Object.fromEntries((Object.keys(handlers) as Method[]).map((method) => [method, answer(method)]));
}

/** Serves one instance of the project's own CSI driver, which is for the sandbox and tests only. */
export async function startTestDriver(
  options: TestDriverOptions,
): Promise<{ backend: Backend; stop(): Promise<void> }> {
  const { socket, name = TEST_DRIVER, nodeId = 'controller', storage = 'folder', maxBytes = 2 ** 40 } = options;
  const backend = new Backend(options.folder);
  const has = (feature: Feature): boolean => !options.without?.includes(feature);
  const turns: Turns = new Map();
  const answers = answersOf(
    { backend, name, nodeId, storage, maxBytes, has, topology: options.topology ?? false },
    turns,
  );
  const servers = [await listen(socket, CSI_METHODS, answers)];
  if (options.registrationFolder) {
    servers.push(
      await listen(join(options.registrationFolder, `${name}-reg.sock`), REGISTRATION, {
        GetInfo: () => ({ type: 'CSIPlugin', name, endpoint: socket, versions: ['1.0.0'] }),
        NotifyRegistrationStatus: () => ({}),
      }),
    );
  }
  async function stop(): Promise<void> {
    for (const server of servers) server.forceShutdown();
    await Promise.all(turns.values());
  }
  return { backend, stop };
}
