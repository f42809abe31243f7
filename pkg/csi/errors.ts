/** gRPC's status codes, each at its number, spelled as the Go sidecars print them. */
export const CODES = [
  'OK',
  'Canceled',
  'Unknown',
  'InvalidArgument',
  'DeadlineExceeded',
  'NotFound',
  'AlreadyExists',
  'PermissionDenied',
  'ResourceExhausted',
  'FailedPrecondition',
  'Aborted',
  'OutOfRange',
  'Unimplemented',
  'Internal',
  'Unavailable',
  'DataLoss',
  'Unauthenticated',
] as const;

export type Code = (typeof CODES)[number];

const UNCERTAIN: readonly Code[] = ['Canceled', 'DeadlineExceeded', 'Unavailable', 'ResourceExhausted', 'Aborted'];

/** A CSI call that did not succeed. */
export class CsiError extends Error {
  readonly code: Code;
  readonly details: string;

  constructor(code: Code, details: string) {
    super(`rpc error: code = ${code} desc = ${details}`);
    this.code = code;
    this.details = details;
  }
}

/** Whether the driver has said that the operation is over and failed. After any other error it may yet take effect. */
export const isFinal = (error: unknown): error is CsiError =>
  error instanceof CsiError && !UNCERTAIN.includes(error.code);

export const hasCode = (error: unknown, ...codes: Code[]): error is CsiError =>
  error instanceof CsiError && codes.includes(error.code);
