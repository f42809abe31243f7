/** The kubeconfig cannot be used as it is written. */
export class ConfigError extends Error {}

/** A request that did not succeed. The message names its verb and resource. */
export class ApiError extends Error {
  /** The HTTP status, or 0 if no reply came. */
  readonly status: number;
  /** The request may have taken effect, or may still. */
  readonly uncertain: boolean;
  readonly retryAfterMs: number | undefined;

  constructor(
    message: string,
    details: { status: number; uncertain: boolean; retryAfterMs?: number; cause?: unknown },
  ) {
    super(message, { cause: details.cause });
    this.status = details.status;
    this.uncertain = details.uncertain;
    this.retryAfterMs = details.retryAfterMs;
  }
}

/** A transport failure before any byte of the request left this process. */
export class NotSentError extends Error {}

const hasStatus = (status: number) => (error: unknown) => error instanceof ApiError && error.status === status;

export const isForbidden = hasStatus(403);
export const isNotFound = hasStatus(404);
/** The object changed since it was read, or already exists. */
export const isConflict = hasStatus(409);
export const isExpired = hasStatus(410);
export const isUncertain = (error: unknown): boolean => error instanceof ApiError && error.uncertain;
/** Trying the same request again may work. */
export const isTransient = (error: unknown): boolean =>
  error instanceof ApiError && (error.status === 0 || error.status === 429 || error.status >= 500);

/** The error for a Status object, or whatever else a server or proxy sent in its place. */
export function errorFromStatus(what: string, status: number, body: unknown, retryAfter?: string): ApiError {
  const told =
    typeof body === 'object' && body !== null && 'message' in body
      ? String(body.message)
      : 'the reply is not a Kubernetes Status';
  // Admission runs before storage, so its failures change nothing even when they come as a 500.
  const uncertain = status >= 500 && !/admission webhook|failed calling webhook/.test(told);
  const retryAfterMs = retryAfter && /^\d+$/.test(retryAfter) ? Number(retryAfter) * 1000 : undefined;
  return new ApiError(`${what}: ${status} ${told.slice(0, 1000)}`, { status, uncertain, retryAfterMs });
}
