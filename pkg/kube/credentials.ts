import { X509Certificate } from 'node:crypto';
import type { RequestOptions } from 'node:https';
import { createSecureContext, type SecureContextOptions } from 'node:tls';
// The package's index would bring in every generated client, which costs 60 MiB.
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import { messageOf } from '../model/error-text.ts';
import { isJsonObject, type JsonObject } from '../model/wire.ts';
import type { Clock } from '../time/clock.ts';
import { finishesWithin } from '../time/waiting.ts';
import { ConfigError } from './errors.ts';
import { runPlugin, type PluginCredential } from './exec-plugin.ts';
import {
  inClusterServer,
  podNamespace,
  selectContext,
  textOf,
  type KubeconfigChoice,
  type SelectedContext,
} from './kubeconfig.ts';
import { proxyFor } from './proxy.ts';
import { readTextFile } from './user-files.ts';

/** What one connection and its requests authenticate with. */
export interface Identity {
  readonly tls: Pick<SecureContextOptions, 'ca' | 'cert' | 'key'>;
  readonly headers: Readonly<Record<string, string | string[]>>;
}

export interface ClusterAccess {
  readonly server: URL;
  readonly serverName: string | undefined;
  readonly insecure: boolean;
  readonly proxy: URL | undefined;
  /** The context's namespace, or the pod's. */
  readonly namespace: string | undefined;
  readonly credentials: Credentials;
}

const REREAD_AFTER_MS = 60_000;
const PROVIDER_TIMEOUT_MS = 60_000;

/** Keeps an identity current, with one refresh at a time. */
export class Credentials {
  readonly #clock: Clock;
  readonly #load: (discardCached: boolean) => Promise<Identity>;
  #identity: Identity | undefined;
  #loadedAt = 0;
  #refresh: Promise<Identity> | undefined;

  constructor(clock: Clock, load: (discardCached: boolean) => Promise<Identity>) {
    this.#clock = clock;
    this.#load = load;
  }

  /** The identity in hand, if any. An old one is renewed in the background, so that no request waits for a plugin. */
  peek(): Identity | undefined {
    if (this.#identity && this.#clock.monotonic() - this.#loadedAt > REREAD_AFTER_MS) {
      // If this fails the old identity serves until the server rejects it, and then the failure is reported.
      this.load().catch(() => undefined);
    }
    return this.#identity;
  }

  load(): Promise<Identity> {
    this.#loadedAt = this.#clock.monotonic();
    return (this.#refresh ??= this.#load(!this.#identity)
      .then((identity) => (this.#identity = identity))
      .finally(() => (this.#refresh = undefined)));
  }

  /** The server answered 401 to this identity. */
  reject(identity: Identity): void {
    if (this.#identity === identity) this.#identity = undefined;
  }
}

/** A KubeConfig that holds only the selected context, so that a fault in an unused one does no harm. */
function libraryConfig(selected: Pick<SelectedContext, 'cluster' | 'user'> | 'in-cluster'): KubeConfig {
  const config = new KubeConfig();
  if (selected === 'in-cluster') {
    config.loadFromCluster();
    return config;
  }
  const { cluster, user } = selected;
  config.loadFromString(
    JSON.stringify({
      'current-context': 'selected',
      contexts: [{ name: 'selected', context: { cluster: 'selected', user: 'selected' } }],
      // The library also builds an HTTP agent. It goes unused, so it is told nothing that could make it fail.
      clusters: [
        { name: 'selected', cluster: { ...cluster, server: 'https://unused.invalid', 'proxy-url': undefined } },
      ],
      users: [{ name: 'selected', user: { ...user, exec: undefined } }],
    }),
  );
  return config;
}

function readToken(file: string): string {
  const token = readTextFile(file).trim();
  if (!token) throw new Error(`the token file ${file} is empty`);
  return token;
}

function headersFor(user: JsonObject, options: RequestOptions): Identity['headers'] {
  const tokenFile = textOf(user.tokenFile);
  const fromLibrary = isJsonObject(options.headers) ? textOf(options.headers.Authorization) : undefined;
  const basic = options.auth ? `Basic ${Buffer.from(options.auth).toString('base64')}` : undefined;
  const authorization = (tokenFile ? `Bearer ${readToken(tokenFile)}` : (fromLibrary ?? basic))?.trim();
  if (authorization && /[^\x20-\x7e]/.test(authorization))
    throw new Error('the token holds a line break or another character that a header cannot carry');
  const headers = { authorization, 'impersonate-user': textOf(user.as), 'impersonate-uid': textOf(user['as-uid']) };
  const extras = Object.entries(isJsonObject(user['as-user-extra']) ? user['as-user-extra'] : {});
  const lists = [
    ['impersonate-group', user['as-groups']] as const,
    ...extras.map(([key, values]) => [`impersonate-extra-${encodeURIComponent(key)}`, values] as const),
  ].flatMap(([name, values]) => (Array.isArray(values) && values.length ? [[name, values.map(String)] as const] : []));
  return {
    ...Object.fromEntries(Object.entries(headers).flatMap(([name, value]) => (value ? [[name, value] as const] : []))),
    ...Object.fromEntries(lists),
  };
}

async function identityFrom(
  config: KubeConfig,
  user: JsonObject,
  plugin: PluginCredential | undefined,
  clock: Clock,
): Promise<Identity> {
  const options: RequestOptions = {};
  if (!(await finishesWithin(clock, PROVIDER_TIMEOUT_MS, config.applyToHTTPSOptions(options))))
    throw new Error('the auth-provider did not answer within a minute');
  // As in client-go, a token that the kubeconfig itself holds wins.
  if (plugin?.token) options.headers = { Authorization: `Bearer ${plugin.token}`, ...(options.headers as object) };
  const tls = { ca: options.ca, cert: plugin?.cert ?? options.cert, key: plugin?.key ?? options.key };
  try {
    if (Buffer.isBuffer(tls.ca)) new X509Certificate(tls.ca);
  } catch (cause) {
    throw new Error('the certificate authority is not a PEM certificate', { cause });
  }
  if (!tls.cert !== !tls.key) throw new Error('a client certificate and its key must be given together');
  try {
    if (tls.cert) createSecureContext(tls);
  } catch (cause) {
    throw new Error(`the client certificate or key is unusable: ${messageOf(cause)}`, { cause });
  }
  const headers = headersFor(user, options);
  if ((user.exec || user['auth-provider']) && !headers.authorization && !tls.cert)
    throw new Error(`${user.exec ? 'the credential plugin' : 'the auth-provider'} gave no token and no certificate`);
  return { tls, headers };
}

function serverUrl(value: unknown): URL {
  const text = textOf(value)?.trim();
  if (!text) throw new Error('the cluster has no server');
  const url = URL.parse(text.includes('://') ? text : `https://${text}`);
  if (url?.protocol !== 'https:' && url?.protocol !== 'http:')
    throw new Error('the server is not an http or https URL');
  return url;
}

/** Anyone on the way could read a token that goes over plain HTTP. Impersonation is no secret, and stays. */
function withoutCredentials(user: JsonObject): JsonObject {
  return Object.fromEntries(Object.entries(user).filter(([field]) => field === 'as' || field.startsWith('as-')));
}

/** Finds the cluster and proves that its credentials can be read. Every failure is a ConfigError. */
export async function loadClusterAccess(
  choice: KubeconfigChoice,
  clock: Clock,
  env: NodeJS.ProcessEnv = process.env,
): Promise<ClusterAccess> {
  const selected = selectContext(choice, env);
  try {
    const given: Omit<SelectedContext, 'origin'> =
      selected === 'in-cluster'
        ? { cluster: { server: inClusterServer(env) }, user: {}, namespace: podNamespace(env) }
        : selected;
    const { cluster, namespace } = given;
    const server = serverUrl(cluster.server);
    const user = server.protocol === 'https:' ? given.user : withoutCredentials(given.user);
    const proxy = proxyFor(server, textOf(cluster['proxy-url']), env);
    let config: KubeConfig | undefined;
    let plugin: PluginCredential | undefined;
    const credentials = new Credentials(clock, async (discardCached) => {
      if (discardCached || !config) config = libraryConfig(selected === 'in-cluster' ? selected : { cluster, user });
      if (isJsonObject(user.exec) && (discardCached || !plugin || plugin.expiresAt <= clock.now()))
        plugin = await runPlugin(user.exec, cluster, clock);
      return identityFrom(config, user, plugin, clock);
    });
    await credentials.load();
    return {
      server,
      serverName: textOf(cluster['tls-server-name']),
      insecure: cluster['insecure-skip-tls-verify'] === true,
      proxy,
      namespace,
      credentials,
    };
  } catch (cause) {
    throw new ConfigError(
      `${selected === 'in-cluster' ? 'the service account' : selected.origin}: ${messageOf(cause)}`,
      { cause },
    );
  }
}
