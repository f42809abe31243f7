/** Requests on `control` (watches and Leases) never share a connection, a queue or a rate limit with `work`. */
export type Lane = 'control' | 'work';

export interface Request {
  readonly lane: Lane;
  readonly method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  /** The API path with its query. */
  readonly path: string;
  readonly accept?: string;
  readonly contentType?: string;
  readonly body?: string;
  readonly timeoutMs: number;
  readonly signal?: AbortSignal;
  /** Runs in the same tick in which the request is sent, and stops it by throwing. */
  readonly beforeSend?: () => void;
  /**
   * Receives the 200 reply of a list or watch as it arrives, in place of `Reply.body`. It ends the request by throwing.
   * `connection` is the same value for replies that came over one connection.
   */
  readonly stream?: { open(connection?: unknown): void; data(chunk: Buffer): void };
}

export interface Reply {
  readonly status: number;
  readonly retryAfter?: string;
  readonly body: string;
}

/** Carries requests to an API server. Rejects only when no whole reply came; with NotSentError if nothing left. */
export interface Transport {
  send(request: Request): Promise<Reply>;
  close(): void;
}
