import { Agent, request as http1Request, type OutgoingHttpHeaders } from 'node:http';
import { connect as http2Connect, constants } from 'node:http2';
import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { onAbort } from '../time/waiting.ts';
import { NoReplyError } from './errors.ts';
import type { Reply, Request } from './transport.ts';

/** A way to reach the server over one version of HTTP. */
export interface Channel {
  /** Whether it takes new requests. */
  usable(): boolean;
  exchange(request: Request, path: string, headers: OutgoingHttpHeaders): Promise<Reply>;
  /** Lets the requests under way finish. */
  retire(): void;
  /** Fails the reads and watches under way. Writes are left to finish, so that their outcome is known. */
  failReads(why: Error): void;
  destroy(): void;
}

/** A connection that goes silent is dropped after at most the sum of these. */
const PING_EVERY_MS = 3000;
const PING_PATIENCE_TICKS = 3;
const WINDOW_BYTES = 1 << 20;

interface Exchange {
  readonly respond: (head: ReplyHead, body: Readable, isWhole: () => boolean) => void;
  readonly fail: Fail;
}

type Fail = (error: unknown) => void;

interface ReplyHead {
  readonly status: number;
  readonly retryAfter: string | undefined;
  readonly connection: object;
}

/** What both versions share: the deadline, the abort signal and the reading of the reply. `start` returns how to cancel. */
function exchange(request: Request, openReads: Set<Fail>, start: (exchange: Exchange) => () => void): Promise<Reply> {
  return new Promise((resolve, reject) => {
    let settled = false;
    let unlink: (() => void) | undefined = undefined;
    const settle = (): void => {
      settled = true;
      clearTimeout(timer);
      openReads.delete(fail);
      unlink?.();
    };
    const fail = (error: unknown): void => {
      if (settled) return;
      settle();
      cancel();
      reject(error instanceof Error ? error : new Error(String(error)));
    };
    const cancel = start({
      fail,
      respond({ status, retryAfter, connection }, body, isWhole) {
        const stream = status === 200 ? request.stream : undefined;
        const chunks: Buffer[] = [];
        stream?.open(connection);
        body.on('data', (chunk: Buffer) => {
          try {
            if (!stream) chunks.push(chunk);
            else if (!settled) stream.data(chunk);
          } catch (error) {
            fail(error);
          }
        });
        body.on('end', () => {
          if (!isWhole()) return fail(new Error('the connection closed in the middle of the reply'));
          settle();
          // Empty `chunks`: Node keeps a finished stream, and so this closure, in memory until the next full
          // collection.
          resolve({ status, retryAfter, body: Buffer.concat(chunks.splice(0)).toString() });
        });
      },
    });
    if (request.method === 'GET') openReads.add(fail);
    const timer = setTimeout(
      () => fail(new NoReplyError(`no reply within ${Math.round(request.timeoutMs / 1000)} s`)),
      request.timeoutMs,
    );
    unlink = onAbort(request.signal, () => fail(new Error('the request was abandoned')));
  });
}

export function http2Channel(server: URL, socket: Socket): Channel {
  const session = http2Connect(server.origin, {
    createConnection: () => socket,
    settings: { enablePush: false, initialWindowSize: WINDOW_BYTES },
  });
  const openReads = new Set<Fail>();
  let failure: Error | undefined;
  session.on('error', (error: Error) => (failure = error));
  session.on('connect', () => session.setLocalWindowSize(4 * WINDOW_BYTES));

  // Silence is counted in timer ticks, not seconds, so that a pause of this process is not blamed on the network.
  let heard = socket.bytesRead;
  let silentTicks = 0;
  const watchdog = setInterval(() => {
    silentTicks = socket.bytesRead === heard ? silentTicks + 1 : 0;
    heard = socket.bytesRead;
    if (silentTicks > PING_PATIENCE_TICKS) destroy(new Error('the connection went silent'));
    else if (silentTicks === 1 && !session.closed && !session.destroyed) session.ping(() => undefined);
  }, PING_EVERY_MS).unref();
  session.on('close', () => clearInterval(watchdog));

  function destroy(error?: Error): void {
    failure ??= error;
    clearInterval(watchdog);
    session.destroy(error);
    socket.destroy();
  }

  return {
    // Node closes a session when it receives GOAWAY, and lets the streams that the server accepted finish.
    usable: () => !session.closed && !session.destroyed,
    retire: () => session.close(),
    destroy,
    failReads: (why) => openReads.forEach((fail) => fail(why)),
    exchange: (request, path, headers) =>
      exchange(request, openReads, ({ respond, fail }) => {
        const stream = session.request(
          { ...headers, ':method': request.method, ':path': path },
          { endStream: request.body === undefined },
        );
        stream.on('response', (reply) => {
          const head = { status: reply[':status'] ?? 0, retryAfter: reply['retry-after'], connection: session };
          respond(head, stream, () => !stream.rstCode && !failure);
        });
        stream.on('error', fail);
        stream.on('close', () => {
          if (!stream.readableEnded || !stream.listenerCount('end'))
            fail(failure ?? new Error('the connection closed before the reply'));
        });
        if (request.body !== undefined) stream.end(request.body);
        return () => stream.close(constants.NGHTTP2_CANCEL);
      }),
  };
}

/** For `kubectl proxy` and gateways that lack HTTP/2. With no PING, a silent connection is found by TCP keep-alive. */
export function http1Channel(server: URL, first: Socket, dialAnother: () => Promise<Socket>): Channel {
  let spare: Socket | undefined = first.on('error', () => undefined);
  const openReads = new Set<Fail>();
  const agent = new Agent({ keepAlive: true, timeout: 4000 });
  agent.createConnection = (_options, connected) => {
    const socket = spare;
    spare = undefined;
    if (socket && !socket.destroyed) return socket;
    dialAnother().then(
      (another) => connected?.(null, another),
      (error: unknown) => connected?.(error as Error, first),
    );
    return undefined;
  };
  return {
    usable: () => true,
    retire: () => spare?.destroy(),
    destroy() {
      spare?.destroy();
      agent.destroy();
    },
    failReads: (why) => openReads.forEach((fail) => fail(why)),
    exchange: (request, path, headers) =>
      exchange(request, openReads, ({ respond, fail }) => {
        const length = request.body === undefined ? {} : { 'content-length': Buffer.byteLength(request.body) };
        const outgoing = http1Request(
          { agent, method: request.method, path, headers: { ...headers, ...length, host: server.host } },
          (reply) => {
            reply.on('error', fail);
            const { statusCode: status = 0, socket: connection } = reply;
            respond({ status, retryAfter: reply.headers['retry-after'], connection }, reply, () => reply.complete);
          },
        );
        outgoing.on('error', fail).end(request.body);
        return () => outgoing.destroy();
      }),
  };
}
