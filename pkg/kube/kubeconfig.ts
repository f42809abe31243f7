import { existsSync, readFileSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { homedir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import { messageOf } from '../model/error-text.ts';
import { isJsonObject, type JsonObject } from '../model/wire.ts';
import { ConfigError } from './errors.ts';
import { readYamlFile } from './user-files.ts';

/** The cluster and user of one context, in the file's own spelling, with every path made absolute. */
export interface SelectedContext {
  /** Names the context and its file, for error messages. */
  readonly origin: string;
  readonly cluster: JsonObject;
  readonly user: JsonObject;
  readonly namespace: string | undefined;
}

export interface KubeconfigChoice {
  readonly kubeconfig?: string;
  readonly context?: string;
}

export const SERVICE_ACCOUNT_FOLDER = '/var/run/secrets/kubernetes.io/serviceaccount';
const PATH_FIELDS = ['certificate-authority', 'client-certificate', 'client-key', 'tokenFile'];

export const textOf = (value: unknown): string | undefined => (typeof value === 'string' && value ? value : undefined);

function readDocument(file: string): JsonObject {
  let document: unknown;
  try {
    document = readYamlFile(file);
  } catch (cause) {
    throw new ConfigError(`cannot read kubeconfig ${file}: ${messageOf(cause)}`, { cause });
  }
  if (document === undefined) return {};
  if (!isJsonObject(document))
    throw new ConfigError(`${file} is not a kubeconfig: expected a mapping with clusters, users and contexts`);
  return document;
}

function withAbsolutePaths(fields: JsonObject, folder: string): JsonObject {
  const result = { ...fields };
  for (const key of PATH_FIELDS) {
    const path = result[key];
    if (typeof path === 'string' && path) result[key] = resolve(folder, path);
  }
  const { exec } = result;
  if (isJsonObject(exec) && typeof exec.command === 'string' && exec.command.includes('/'))
    result.exec = { ...exec, command: resolve(folder, exec.command) };
  return result;
}

const nameOf = (value: unknown): string =>
  typeof value === 'string' || typeof value === 'number' ? String(value) : '';

/** Merges files by kubectl's rule: the first to set a value, or to define a name, wins. */
function selectFrom(files: readonly string[], contextName: string | undefined): SelectedContext {
  const documents = files.map((file) => ({ file, document: readDocument(file) }));
  const where = `kubeconfig ${files.join(delimiter)}`;
  const find = (section: 'context' | 'cluster' | 'user', name: string): JsonObject => {
    for (const { file, document } of documents) {
      const entries = document[`${section}s`];
      const entry: unknown =
        Array.isArray(entries) &&
        entries.find((candidate) => isJsonObject(candidate) && nameOf(candidate.name) === name);
      if (isJsonObject(entry))
        return isJsonObject(entry[section]) ? withAbsolutePaths(entry[section], dirname(resolve(file))) : {};
    }
    throw new ConfigError(`${where} has no ${section} named ${JSON.stringify(name)}`);
  };
  const name = contextName || documents.map(({ document }) => nameOf(document['current-context'])).find(Boolean);
  if (!name) throw new ConfigError(`${where} sets no current-context; choose one with --context`);
  const context = find('context', name);
  return {
    origin: `context ${JSON.stringify(name)} of ${where}`,
    cluster: find('cluster', nameOf(context.cluster)),
    user: nameOf(context.user) ? find('user', nameOf(context.user)) : {},
    namespace: nameOf(context.namespace) || undefined,
  };
}

/** Looks at `--kubeconfig`, then KUBECONFIG, then the pod's service account, then ~/.kube/config. */
export function selectContext(
  { kubeconfig, context }: KubeconfigChoice,
  env: NodeJS.ProcessEnv,
): SelectedContext | 'in-cluster' {
  if (kubeconfig) return selectFrom([kubeconfig], context);
  if (env.KUBECONFIG) {
    const files = env.KUBECONFIG.split(delimiter).filter((file) => existsSync(file));
    if (files.length === 0) throw new ConfigError(`no file in KUBECONFIG exists: ${env.KUBECONFIG}`);
    return selectFrom(files, context);
  }
  if (!context && env.KUBERNETES_SERVICE_HOST && existsSync(join(SERVICE_ACCOUNT_FOLDER, 'token'))) return 'in-cluster';
  const usual = join(env.HOME ?? homedir(), '.kube', 'config');
  if (existsSync(usual)) return selectFrom([usual], context);
  throw new ConfigError(
    `no cluster to connect to: give --kubeconfig, set KUBECONFIG, run in a pod with a service account token, or create ${usual}`,
  );
}

/** Always HTTPS. The library would send the service account's token in the clear to ports 80, 8080 and 8001. */
export function inClusterServer(env: NodeJS.ProcessEnv): string {
  const { KUBERNETES_SERVICE_HOST: host = '', KUBERNETES_SERVICE_PORT: port } = env;
  if (!port) throw new Error('KUBERNETES_SERVICE_PORT is not set');
  return `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
}

/** The namespace of the pod that this process runs in, if it does. */
export function podNamespace(env: NodeJS.ProcessEnv): string | undefined {
  const file = join(SERVICE_ACCOUNT_FOLDER, 'namespace');
  return env.POD_NAMESPACE || (existsSync(file) ? readFileSync(file, 'utf8').trim() : undefined);
}
