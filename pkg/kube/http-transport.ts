import { TLSSocket } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../model/error-text.ts';
import { http1Channel, http2Channel, type Channel } from './channel.ts';
import { ConnectionHealth, PROBE } from './connection-health.ts';
import type { ClusterAccess, Identity } from './credentials.ts';
import { dial } from './dial.ts';
import { NotSentError } from './errors.ts';
import type { Lane, Reply, Request, Transport } from './transport.ts';

interface OpenConnection {
  readonly channel: Channel;
  readonly health: ConnectionHealth;
}

interface Connection {
  readonly opening: Promise<OpenConnection>;
  tls: Identity['tls'];
  open?: OpenConnection;
}

const MAX_REFUSALS = 2;

/** One connection for each lane, made on demand and replaced when it fails, does no work, or its certificate changes. */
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
    const reply = await this.#attemptUntilAccepted(request);
    // A 401 comes before anything is done, so the request can be repeated with the refreshed credentials.
    return reply.status === 401 ? this.#attemptUntilAccepted(request) : reply;
  }

  /** kube-apiserver closes a connection after a 401, and refuses the streams that it has not begun. Those did nothing. */
  async #attemptUntilAccepted(request: Request): Promise<Reply> {
    for (let refusals = 0; ; refusals++) {
      try {
        return await this.#attempt(request);
      } catch (error) {
        if (refusals === MAX_REFUSALS || !messageOf(error).endsWith('NGHTTP2_REFUSED_STREAM')) throw error;
      }
    }
  }

  close(): void {
    this.#closed = true;
    for (const { open } of this.#connections.values()) {
      open?.health.stop();
      open?.channel.destroy();
    }
  }

  async #attempt(request: Request): Promise<Reply> {
    const { credentials } = this.#access;
    let identity: Identity;
    let open: OpenConnection;
    try {
      identity = credentials.peek() ?? (await credentials.load());
      const connection = this.#connection(request.lane, identity.tls);
      open = connection.open ?? (await connection.opening);
      request.signal?.throwIfAborted();
      request.beforeSend?.();
    } catch (cause) {
      throw new NotSentError(messageOf(cause), { cause });
    }
    const reply = await open.health.track(request, this.#exchange(open.channel, request, identity));
    if (reply.status === 401) credentials.reject(identity);
    return reply;
  }

  #exchange(channel: Channel, request: Request, identity: Identity | undefined): Promise<Reply> {
    return channel.exchange(request, this.#pathPrefix + request.path, {
      ...identity?.headers,
      'user-agent': this.#userAgent,
      accept: request.accept ?? 'application/json',
      ...(request.contentType && { 'content-type': request.contentType }),
    });
  }

  #connection(lane: Lane, tls: Identity['tls']): Connection {
    if (this.#closed) throw new Error('the client is closed');
    const known = this.#connections.get(lane);
    if (known && (known.open?.channel.usable() ?? true) && (known.tls === tls || isDeepStrictEqual(known.tls, tls))) {
      known.tls = tls;
      return known;
    }
    this.#retire(lane);
    const connection: Connection = { tls, opening: this.#open(lane, tls) };
    this.#connections.set(lane, connection);
    connection.opening.then(
      (open) => {
        connection.open = open;
        if (this.#closed) this.close();
      },
      () => this.#connections.get(lane) === connection && this.#connections.delete(lane),
    );
    return connection;
  }

  #retire(lane: Lane, sickness?: Error): void {
    const { open } = this.#connections.get(lane) ?? {};
    if (!open) return;
    this.#connections.delete(lane);
    open.health.stop();
    if (sickness) open.channel.failReads(sickness);
    open.channel.retire();
  }

  async #open(lane: Lane, tls: Identity['tls']): Promise<OpenConnection> {
    const channel = await this.#dial(tls);
    const probe = () => this.#exchange(channel, { ...PROBE, lane }, this.#access.credentials.peek());
    const health = new ConnectionHealth(probe, (why) => {
      this.#retire(lane, why);
      // The lists that follow the broken watches would otherwise hang on the same server.
      if (lane === 'control') this.#retire('work', why);
    });
    return { channel, health };
  }

  async #dial(tls: Identity['tls']): Promise<Channel> {
    const { server } = this.#access;
    const socket = await dial(this.#access, tls, ['h2', 'http/1.1']);
    if (socket instanceof TLSSocket && socket.alpnProtocol === 'h2') return http2Channel(server, socket);
    return http1Channel(server, socket, () => dial(this.#access, tls, ['http/1.1']));
  }
}
