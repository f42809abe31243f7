import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { isatty } from 'node:tty';
import { formatDuration } from '../model/duration.ts';
import { messageOf } from '../model/error-text.ts';
import { isJsonObject, parseJson, type JsonObject } from '../model/wire.ts';
import type { Clock } from '../time/clock.ts';
import { finishesWithin } from '../time/waiting.ts';
import { textOf } from './kubeconfig.ts';

export interface PluginCredential {
  readonly token: string | undefined;
  readonly cert: string | undefined;
  readonly key: string | undefined;
  /** Infinity if the plugin gives no expiry. */
  readonly expiresAt: number;
}

const SILENT_LIMIT_MS = 60_000;
/** For a plugin that may be waiting for a person, as a device-code login does. */
const LOGIN_LIMIT_MS = 900_000;
const MAX_COMPLAINT_LENGTH = 2000;

const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

function clusterInfo(cluster: JsonObject): JsonObject {
  const caFile = textOf(cluster['certificate-authority']);
  return {
    server: cluster.server,
    'tls-server-name': cluster['tls-server-name'],
    'insecure-skip-tls-verify': cluster['insecure-skip-tls-verify'],
    'certificate-authority-data': caFile ? readFileSync(caFile, 'base64') : cluster['certificate-authority-data'],
    'proxy-url': cluster['proxy-url'],
    config: listOf(cluster.extensions)
      .filter(isJsonObject)
      .find(({ name }) => name === 'client.authentication.k8s.io/exec')?.extension,
  };
}

function environmentOf(exec: JsonObject, cluster: JsonObject, interactive: boolean): NodeJS.ProcessEnv {
  const env = { ...process.env };
  for (const { name, value } of listOf(exec.env).filter(isJsonObject)) env[String(name)] = String(value);
  const spec = { interactive, cluster: exec.provideClusterInfo === true ? clusterInfo(cluster) : undefined };
  return {
    ...env,
    KUBERNETES_EXEC_INFO: JSON.stringify({ kind: 'ExecCredential', apiVersion: exec.apiVersion, spec }),
  };
}

async function outputOf(exec: JsonObject, cluster: JsonObject, clock: Clock): Promise<string> {
  const interactive = exec.interactiveMode !== 'Never' && isatty(0);
  if (exec.interactiveMode === 'Always' && !interactive)
    throw new Error('it needs a terminal (interactiveMode: Always)');
  const child = spawn(textOf(exec.command) ?? '', listOf(exec.args).map(String), {
    env: environmentOf(exec, cluster, interactive),
    stdio: interactive ? ['inherit', 'pipe', 'inherit'] : ['ignore', 'pipe', 'pipe'],
  });
  let output = '';
  let complaint = '';
  child.stdout?.setEncoding('utf8').on('data', (text: string) => (output += text));
  child.stderr?.setEncoding('utf8').on('data', (text: string) => {
    process.stderr.write(text);
    complaint = (complaint + text).slice(-MAX_COMPLAINT_LENGTH);
  });
  const closed = once(child, 'close');
  if (!(await finishesWithin(clock, SILENT_LIMIT_MS, closed))) {
    const limitMs = interactive || complaint ? LOGIN_LIMIT_MS : SILENT_LIMIT_MS;
    if (!(await finishesWithin(clock, limitMs - SILENT_LIMIT_MS, closed))) {
      child.kill('SIGKILL');
      throw new Error(`it did not answer within ${formatDuration(limitMs)}`);
    }
  }
  if (child.exitCode !== 0) throw new Error(complaint.trim() || 'it exited with an error');
  return output;
}

function credentialIn(output: string): PluginCredential {
  // No message may quote the output, which can be a bare token.
  const reply = parseJson(output);
  if (!isJsonObject(reply) || !isJsonObject(reply.status)) throw new Error('its output is not an ExecCredential');
  const { status } = reply;
  const [token, cert, key] = [status.token, status.clientCertificateData, status.clientKeyData].map(textOf);
  const expiry = textOf(status.expirationTimestamp);
  const expiresAt = expiry ? Date.parse(expiry) : Infinity;
  if (Number.isNaN(expiresAt)) throw new Error('its expirationTimestamp is not a time');
  return { token, cert, key, expiresAt };
}

/**
 * Runs a kubeconfig's `exec` plugin as client-go does: the user sees its standard error, and on a terminal it can
 * read standard input. The library's runner hides both, so a login that asks for something can never finish.
 */
export async function runPlugin(exec: JsonObject, cluster: JsonObject, clock: Clock): Promise<PluginCredential> {
  try {
    return credentialIn(await outputOf(exec, cluster, clock));
  } catch (cause) {
    const hint = isJsonObject(cause) && cause.code === 'ENOENT' ? textOf(exec.installHint) : undefined;
    const why = hint ? `${messageOf(cause)}. ${hint.trim()}` : messageOf(cause);
    throw new Error(`credential plugin ${String(exec.command)} failed: ${why}`, { cause });
  }
}
