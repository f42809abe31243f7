import { isFromWebhook, NoReplyError } from './errors.ts';
import type { Reply, Request } from './transport.ts';

const CHECK_EVERY_MS = 5000;
/** Checks without an answer before a connection that carries only watches is probed. */
const QUIET_CHECKS = 3;
const SERVER_ERRORS_IN_A_ROW = 3;
const GATEWAY_TIMEOUT = 504;

/** Every user may read this, and it is exempt from the server's priority levels. OpenShift's /readyz omits etcd. */
export const PROBE = { method: 'GET', path: '/healthz', accept: '*/*', timeoutMs: 5000 } as const;

/**
 * Tells when a connection leads to an API server that does no work. One that has lost etcd still answers PINGs and
 * keeps its watches open and silent, and a load balancer sends only new connections elsewhere.
 */
export class ConnectionHealth {
  readonly #probe: () => Promise<Reply>;
  readonly #onSick: (why: Error) => void;
  readonly #open = { watches: 0, others: 0 };
  readonly #timer = setInterval(() => this.#check(), CHECK_EVERY_MS).unref();
  #answers = 0;
  #serverErrors = 0;
  #quietChecks = 0;
  #stopped = false;

  constructor(probe: () => Promise<Reply>, onSick: (why: Error) => void) {
    this.#probe = probe;
    this.#onSick = onSick;
  }

  /** Watches one request, and passes on its outcome. */
  async track(request: Request, exchange: Promise<Reply>): Promise<Reply> {
    const kind = request.lane === 'control' && request.stream ? 'watches' : 'others';
    const answersBefore = this.#answers;
    // A slow webhook also makes a request time out, but then other requests are answered meanwhile.
    const timedOut = (): void => {
      if (this.#answers === answersBefore) this.#sick('a request timed out, and no other was answered meanwhile');
    };
    this.#open[kind]++;
    try {
      const reply = await exchange;
      if (reply.status === GATEWAY_TIMEOUT) timedOut();
      else if (reply.status < 500 || isFromWebhook(reply.body)) this.#answered();
      else if (++this.#serverErrors >= SERVER_ERRORS_IN_A_ROW) this.#sick('it fails every request');
      return reply;
    } catch (error) {
      if (error instanceof NoReplyError) timedOut();
      throw error;
    } finally {
      this.#open[kind]--;
    }
  }

  stop(): void {
    this.#stopped = true;
    clearInterval(this.#timer);
  }

  #answered(): void {
    this.#answers++;
    this.#serverErrors = 0;
    this.#quietChecks = 0;
  }

  #check(): void {
    const { watches, others } = this.#open;
    if (watches + others === 0) this.#quietChecks = 0;
    else if (this.#quietChecks++ >= (others ? 1 : QUIET_CHECKS)) this.#askServer();
  }

  #askServer(): void {
    this.#quietChecks = 0;
    this.#probe().then(
      // Any other failing check, or a gateway that does not serve the path, is no reason to list everything again.
      ({ body }) => /^\[-\]etcd/m.test(body) && this.#sick('it cannot reach etcd'),
      (error: unknown) => error instanceof NoReplyError && this.#sick('it does not answer /healthz'),
    );
  }

  #sick(why: string): void {
    if (!this.#stopped) this.#onSick(new Error(`the connection to the API server was given up: ${why}`));
  }
}
