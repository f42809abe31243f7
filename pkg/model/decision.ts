import type { Meta } from './meta.ts';
import type { WaitReason } from './reasons.ts';
import type { Resource } from './resources.ts';

/** One step that changes something. After each step the key is decided afresh. */
export interface Action {
  readonly kind: string;
  /** Tells apart actions of one kind. A failed action holds back only its own kind and intent. */
  readonly intent?: string;
  /** It changes only this project's own annotations, so kube-controller-manager would never do it. */
  readonly bookkeeping?: boolean;
}

/** Why nothing can be done now. */
export interface Wait<Reason extends WaitReason = WaitReason> {
  readonly reason: Reason;
  readonly message: string;
  /** When the wait began, if the objects tell. */
  readonly since?: number;
  /** When the passing of time alone changes the decision. */
  readonly until?: number;
  /** Topics whose `Loop.wake` ends the wait, for dependencies that no index covers. */
  readonly wakeOn?: readonly string[];
  /** Part of ordinary operation, so logged only at debug level. */
  readonly routine?: boolean;
}

/** A Kubernetes event. */
export interface Event {
  readonly resource: Resource;
  readonly about: Pick<Meta, 'namespace' | 'name' | 'uid'>;
  readonly type: 'Normal' | 'Warning';
  readonly reason: string;
  readonly message: string;
}

export interface Recorder {
  /** Returns at once and never throws. */
  readonly event: (event: Event) => void;
}

/** With neither an action nor a wait, the key is settled. */
export interface Decision<A extends Action, Reason extends WaitReason = WaitReason> {
  readonly action?: A;
  readonly wait?: Wait<Reason>;
  /** Events that describe the present state. Each is written once, when it first appears. */
  readonly events?: readonly Event[];
}

export const SETTLED: Decision<never, never> = Object.freeze({});

const eventOfType =
  (type: Event['type']) =>
  (resource: Resource, { namespace, name, uid }: Event['about'], reason: string, message: string): Event => ({
    resource,
    about: { namespace, name, uid },
    type,
    reason,
    message,
  });

export const normal = eventOfType('Normal');
export const warning = eventOfType('Warning');
