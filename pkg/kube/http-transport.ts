import { TLSSocket } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../model/error-text.ts';
import { http1Channel, http2Channel, type Channel } from './channel.ts';
import type { ClusterAccess, Identity } from './credentials.ts';
import { dial } from './dial.ts';
import { NotSentError } from './errors.ts';
import type { Lane, Reply, Request, Transport } from './transport.ts';

interface Connection {
  readonly opened: Promise<Channel>;
  tls: Identity['tls'];
  channel?: Channel;
}

/** One connection for each lane, made on demand and replaced when it fails or its certificate changes. */
export class HttpTransport implements Transport {
  readonly #access: ClusterAccess;
  readonly #userAgent: string;
  readonly #pathPrefix: string;
  readonly #connections = new Map<Lane, Connection>();
  #closed = false;

  constructor(access: ClusterAccess, userAgent: string) {
    this.#access = access;
    this.#userAgent = userAgent;
    this.#pathPrefix = access.server.pathname.replace(/\/+$/, '');
  }

  async send(request: Request): Promise<Reply> {
    const reply = await this.#attempt(request);
    // A 401 comes before anything is done, so the request can be repeated with the refreshed credentials.
    return reply.status === 401 ? this.#attempt(request) : reply;
  }

  close(): void {
    this.#closed = true;
    for (const { channel } of this.#connections.values()) channel?.destroy();
  }

  async #attempt(request: Request): Promise<Reply> {
    const { credentials } = this.#access;
    let identity: Identity;
    let channel: Channel;
    try {
      identity = credentials.peek() ?? (await credentials.load());
      const connection = this.#connection(request.lane, identity.tls);
      channel = connection.channel ?? (await connection.opened);
      request.signal?.throwIfAborted();
      request.beforeSend?.();
    } catch (cause) {
      throw new NotSentError(messageOf(cause), { cause });
    }
    const reply = await channel.exchange(request, this.#pathPrefix + request.path, {
      ...identity.headers,
      'user-agent': this.#userAgent,
      accept: request.accept ?? 'application/json',
      ...(request.contentType && { 'content-type': request.contentType }),
    });
    if (reply.status === 401) credentials.reject(identity);
    return reply;
  }

  #connection(lane: Lane, tls: Identity['tls']): Connection {
    if (this.#closed) throw new Error('the client is closed');
    const known = this.#connections.get(lane);
    if (known && (known.channel?.usable() ?? true) && (known.tls === tls || isDeepStrictEqual(known.tls, tls))) {
      known.tls = tls;
      return known;
    }
    known?.channel?.retire();
    const connection: Connection = { tls, opened: this.#open(tls) };
    this.#connections.set(lane, connection);
    connection.opened.then(
      (channel) => (this.#closed ? channel.destroy() : (connection.channel = channel)),
      () => this.#connections.get(lane) === connection && this.#connections.delete(lane),
    );
    return connection;
  }

  async #open(tls: Identity['tls']): Promise<Channel> {
    const { server } = this.#access;
    const socket = await dial(this.#access, tls, ['h2', 'http/1.1']);
    if (socket instanceof TLSSocket && socket.alpnProtocol === 'h2') return http2Channel(server, socket);
    return http1Channel(server, socket, () => dial(this.#access, tls, ['http/1.1']));
  }
}
