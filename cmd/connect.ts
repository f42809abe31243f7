import manifest from '../package.json' with { type: 'json' };
import { Client } from '../pkg/kube/client.ts';
import { loadClusterAccess } from '../pkg/kube/credentials.ts';
import { HttpTransport } from '../pkg/kube/http-transport.ts';
import { PRODUCT } from '../pkg/model/names.ts';
import { Metrics } from '../pkg/observability/metrics.ts';
import { systemClock } from '../pkg/time/clock.ts';
import { positiveNumber, text, wholeNumber, type FlagTable, type Values } from '../pkg/flags/flags.ts';

export const VERSION: string = manifest.version;

export const CONNECTION_FLAGS = {
  kubeconfig: {
    describe: "Path of a kubeconfig; else KUBECONFIG, the pod's service account, ~/.kube/config",
    parse: text,
  },
  context: { describe: 'The kubeconfig context to use', parse: text },
  'kube-api-qps': { describe: 'Requests a second to the API server', parse: positiveNumber, default: '200' },
  'kube-api-burst': {
    describe: 'Requests that may go at once after a quiet spell',
    parse: wholeNumber(1),
    default: '300',
  },
} as const satisfies FlagTable;

export interface Connection {
  readonly client: Client;
  readonly server: URL;
  /** The context's namespace, or the pod's. */
  readonly namespace: string | undefined;
  close(): void;
}

/** Reads the kubeconfig. Nothing is sent until the first request. */
export async function connect(
  flags: Partial<Values<typeof CONNECTION_FLAGS>>,
  metrics = new Metrics(),
): Promise<Connection> {
  const access = await loadClusterAccess(flags, systemClock);
  const { server, namespace, credentials } = access;
  const transport = new HttpTransport(access, `${PRODUCT}/${VERSION}`);
  const qps = flags['kube-api-qps'] ?? Number(CONNECTION_FLAGS['kube-api-qps'].default);
  const burst = flags['kube-api-burst'] ?? Number(CONNECTION_FLAGS['kube-api-burst'].default);
  // client-go's switch, for a gateway that mishandles streaming lists.
  const streamsLists = !/^(0|f|false)$/i.test(process.env.KUBE_FEATURE_WatchListClient ?? '');
  const client = Client.create({
    transport,
    clock: systemClock,
    metrics,
    host: server.host,
    qps,
    burst,
    streamsLists,
    credentials,
  });
  return { client, server, namespace, close: () => transport.close() };
}
