import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { get, type IncomingMessage } from 'node:http';
import { isIP } from 'node:net';
import { connect, createSecureContext, type PeerCertificate, type SecureContext } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import type { Credentials, Identity } from '../kube/credentials.ts';
import { readTextFile } from '../kube/user-files.ts';
import { messageOf } from '../model/error-text.ts';
import type { Kind } from '../model/kinds.ts';
import { metaOf, type Meta } from '../model/meta.ts';
import { NODES } from '../model/resources.ts';
import type { Usage } from '../model/usage.ts';
import type { WireNode } from '../model/wire.ts';
import { onAbort } from '../time/waiting.ts';
import { SummaryParser, type PodLookup } from './summary.ts';

const DEFAULT_PORT = 10250;

/** Where a node's kubelet listens. */
export interface Kubelet extends Meta {
  readonly address: string | undefined;
  readonly port: number;
}

export const Kubelets: Kind<Kubelet> = {
  resource: NODES,
  project: (wire: WireNode) => ({
    ...metaOf(wire),
    // A kubelet writes its own addresses. A name there would send us wherever that name resolves.
    address: wire.status?.addresses?.find(({ type, address }) => type === 'InternalIP' && isIP(address))?.address,
    port: wire.status?.daemonEndpoints?.kubeletEndpoint?.Port || DEFAULT_PORT,
  }),
};

/** The kubelet did not prove who it is, and was sent nothing. */
export class UnverifiedKubeletError extends Error {}

/** The certificates of a PEM file, which must hold at least one. */
export function readAuthority(path: string): string {
  const certificates = [...readTextFile(path).matchAll(/-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----/g)];
  if (certificates.length === 0) throw new Error(`${path} holds no PEM certificate`);
  try {
    // OpenSSL's own reader of PEM refuses one that is indented, as when it was copied out of YAML.
    return certificates.map(([, body = '']) => new X509Certificate(Buffer.from(body, 'base64')).toString()).join('');
  } catch (cause) {
    throw new Error(`${path} holds a damaged certificate`, { cause });
  }
}

/** A kubelet's own certificate often lists only its host name, which is the Node's name. */
function checkIdentity({ name, address = '' }: Kubelet, peer: PeerCertificate): Error | undefined {
  const certificate = new X509Certificate(peer.raw);
  const isListed = certificate.checkIP(address) ?? certificate.checkHost(name, { subject: 'never', wildcards: false });
  return isListed ? undefined : new Error(`it lists neither ${address} nor ${name}`);
}

/** Reads kubelets directly, each on a connection of its own: thousands that were kept open would fill the memory. */
export class KubeletReader {
  readonly #credentials: Credentials;
  readonly #authorityFile: string | undefined;
  #authority: string | undefined;
  #secure: { readonly tls: Identity['tls']; readonly context: SecureContext } | undefined;

  /** With no `authorityFile`, kubelets must be certified by the authority of the API server. */
  constructor(credentials: Credentials, authorityFile: string | undefined) {
    this.#credentials = credentials;
    this.#authorityFile = authorityFile;
  }

  /** Call it before the first read, and again to follow a file that is replaced. A failure keeps the last good one. */
  loadAuthority(): void {
    if (this.#authorityFile) this.#authority = readAuthority(this.#authorityFile);
  }

  /** The usage of the node's claims, by `namespace/name`. It has no deadline but the signal. */
  async read(kubelet: Kubelet, pods: PodLookup, signal: AbortSignal): Promise<Map<string, Usage>> {
    const { address, port } = kubelet;
    if (!address) throw new Error('the Node has no InternalIP');
    const identity = this.#credentials.peek() ?? (await this.#credentials.load());
    const socket = connect({
      host: address,
      port,
      secureContext: this.#contextFor(identity),
      // Said outright, so that NODE_TLS_REJECT_UNAUTHORIZED cannot hand our token to a stranger.
      rejectUnauthorized: true,
      checkServerIdentity: (_host, peer) => checkIdentity(kubelet, peer),
    });
    socket.on('error', () => undefined);
    const unlink = onAbort(signal, () => socket.destroy(new Error('the read was abandoned')));
    try {
      await once(socket, 'secureConnect').catch((cause: unknown) => {
        // Node's typings leave out that this is null until a certificate has been refused.
        if ((socket.authorizationError as Error | null) === null) throw cause;
        throw new UnverifiedKubeletError(`its certificate cannot be verified: ${messageOf(cause)}`, { cause });
      });
      const { authorization } = identity.headers;
      const headers = { accept: 'application/json', ...(typeof authorization === 'string' && { authorization }) };
      const request = get({ host: address, port, path: '/stats/summary', headers, createConnection: () => socket });
      request.on('error', () => undefined);
      // After a 101 a request emits neither a response nor an error, so the wait has the signal too.
      const [reply] = (await once(request, 'response', { signal })) as [IncomingMessage];
      if (reply.statusCode !== 200) throw new Error(refusal(reply.statusCode));
      const parser = new SummaryParser(kubelet.name, pods);
      for await (const chunk of reply) parser.push(chunk as Buffer);
      return parser.end();
    } finally {
      unlink();
      socket.destroy();
    }
  }

  #contextFor(identity: Identity): SecureContext {
    const ca = this.#authorityFile ? this.#authority : identity.tls.ca;
    // The system's authorities certify anyone who has a public address.
    if (!ca) throw new UnverifiedKubeletError('there is no certificate authority by which to verify it');
    const tls = { ...identity.tls, ca };
    if (!this.#secure || !isDeepStrictEqual(this.#secure.tls, tls))
      // As in Go, an intermediate authority is trusted without its root, which would certify much else.
      this.#secure = { tls, context: createSecureContext({ ...tls, allowPartialTrustChain: true }) };
    return this.#secure.context;
  }
}

/** The body is never quoted: it could echo our token. */
function refusal(status: number | undefined): string {
  if (status === 401) return 'it answered 401: it must run with --authentication-token-webhook';
  if (status === 403) return 'it answered 403: the controller needs the right to get nodes/stats';
  return `it answered ${String(status)}`;
}
