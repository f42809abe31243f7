import { Client, connectivityState, credentials } from '@grpc/grpc-js';
import type { Method, ReplyOf, RequestOf } from '../model/csi-messages.ts';
import { onAbort } from '../time/waiting.ts';
import { CODES, CsiError } from './errors.ts';
import { CSI_METHODS } from './proto.ts';

/** What grpc-js says when a stream breaks or a reply cannot be read. It reports these as if the driver had answered. */
const BROKEN_STREAM = /^(Received RST_STREAM|Response message parsing error|No message received|Received HTTP status)/;

/** One gRPC connection to a unix socket. Loading this module loads gRPC, so import it lazily. */
export class Socket {
  readonly #client: Client;

  constructor(path: string) {
    this.#client = new Client(`unix:${path}`, credentials.createInsecure(), {
      'grpc.enable_channelz': 0,
      'grpc.enable_retries': 0,
      'grpc.use_local_subchannel_pool': 1,
      'grpc.client_idle_timeout_ms': 2 ** 31 - 1,
      'grpc.max_receive_message_length': 64 * 2 ** 20,
    });
  }

  /** Rejects with a CsiError. */
  call<M extends Method>(
    method: M,
    request: RequestOf<M>,
    timeoutMs: number,
    signal?: AbortSignal,
  ): Promise<ReplyOf<M>> {
    return new Promise((resolve, reject) => {
      const definition = CSI_METHODS[method];
      if (!definition) throw new CsiError('Unimplemented', `${method} is not a CSI call`);
      const { path, requestSerialize, responseDeserialize } = definition;
      const options = { deadline: Date.now() + timeoutMs };
      const call = this.#client.makeUnaryRequest(
        path,
        requestSerialize,
        responseDeserialize,
        request,
        options,
        (error, reply) => {
          unlink();
          if (!error) return resolve(reply as ReplyOf<M>);
          const code = BROKEN_STREAM.test(error.details) ? 'Unavailable' : (CODES.at(error.code) ?? 'Unknown');
          // grpc-js words a timeout differently each time, which would make each one a new event.
          const timedOut = code === 'DeadlineExceeded' && error.details.startsWith('Deadline exceeded');
          reject(new CsiError(code, timedOut ? 'context deadline exceeded' : error.details));
        },
      );
      const unlink = onAbort(signal, () => call.cancel());
    });
  }

  /** Resolves when the connection, which a call has opened, is no longer up. */
  lost(): Promise<void> {
    return new Promise((resolve) =>
      this.#client.getChannel().watchConnectivityState(connectivityState.READY, Infinity, () => resolve()),
    );
  }

  close(): void {
    this.#client.close();
  }
}
