import type { Claim } from '../model/claim.ts';
import type { Pod } from '../model/pod.ts';
import type { Volume } from '../model/volume.ts';
import type { ErrorClass } from './error-class.ts';
import type { Blame, Ref } from './finding.ts';
import type { ClusterSnapshot } from './snapshot.ts';

export type Operation = 'provision' | 'attach' | 'mount' | 'expand' | 'node-expand' | 'modify' | 'detach' | 'delete';

/** Something that was asked of the storage and is not done, with the objects that it was made from. */
export interface Request {
  readonly operation: Operation;
  /** Undefined while nothing has answered. */
  readonly error: string | undefined;
  /** With no error yet: the sidecar has shown that it took the request up. */
  readonly isTakenUp?: boolean;
  /** Where the error can be read in full. */
  readonly object: Ref;
  readonly driver?: string;
  readonly claim?: Claim;
  readonly volume?: Volume;
  readonly pod?: Pod;
  readonly node?: string;
}

export interface ClassifiedRequest extends Request {
  readonly errorClass: ErrorClass | 'no-answer';
}

/** Checks one fact about the objects of a request, and answers if that is why it fails. */
export type FactCheck = (view: ClusterSnapshot, request: ClassifiedRequest) => Blame | undefined;

/** For a fact that only some drivers mind. It is blamed if the error touches its topic, or is of a class that it causes. */
export function mayExplain(
  { error = '', errorClass }: ClassifiedRequest,
  topic: RegExp,
  ...classes: ClassifiedRequest['errorClass'][]
): boolean {
  return classes.includes(errorClass) || topic.test(error.replace(/"[^" ]*"/g, ''));
}

/** How drivers speak of the access modes that they cannot serve. */
export const ACCESS_MODES =
  /access ?_?mode|capabilit|(multi|single)[ _-]?(node|attach|writer)|(one|several|multiple|many) nodes?\b|Read(Write|Only)(Many|Once)|\bR[WO]X\b/i;

/** Whether the driver complains of the Secret that it was, or was not, called with. */
export const blamesSecret = (request: ClassifiedRequest): boolean =>
  ['refused', 'absent', 'unknown'].includes(request.errorClass) && mayExplain(request, /\bsecrets?\b/i);

export const driverAdmin = (driver: string | undefined): string => `the administrator of ${driver || 'the storage'}`;
export const nodeAdmin = (node: string | undefined): string =>
  `the administrator of ${node ? `node ${node}` : 'the node'}`;

export const isOnNode = ({ operation }: Request): boolean => operation === 'mount' || operation === 'node-expand';
