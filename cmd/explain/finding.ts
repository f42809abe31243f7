import type { PairWaitReason } from '../../controllers/attach-detach/actions.ts';
import type { HandOffWaitReason } from '../../controllers/expand/decide-hand-off.ts';
import type { ModifyWaitReason } from '../../controllers/expand/decide-modify.ts';
import type { ResizeWaitReason } from '../../controllers/expand/decide-resize.ts';
import type { ClaimWaitReason } from '../../controllers/pv-binder/decide-claim.ts';
import type { VolumeWaitReason } from '../../controllers/pv-binder/actions.ts';
import type { Mismatch } from '../../controllers/pv-binder/match.ts';
import { compareText, keyOf, type Named } from '../../pkg/model/meta.ts';

/** The controllers' reasons, which also label the waiting gauges. */
type WaitReason =
  | PairWaitReason
  | ClaimWaitReason
  | VolumeWaitReason
  | HandOffWaitReason
  | ResizeWaitReason
  | ModifyWaitReason
  | 'UnidentifiedAttachment'
  | 'UnsupportedVolume'
  | 'StillInUse'
  | 'NodeIdChanged'
  | 'ClaimNotOwned';

/** Reasons that no controller of ours waits for: another component does, or the controller has yet to act. */
type ObservedReason =
  | 'ClaimMissing'
  | 'ClaimPending'
  | 'StaleClaimRef'
  | 'NodeAffinityConflict'
  | 'Unschedulable'
  | 'DriverNotOnNode'
  | 'MountFailed'
  | 'ExternalModifying'
  | 'FinalizerHeld'
  | 'ControllerPending'
  | 'LeakedAttachment'
  | 'NodeStatusOutOfStep'
  | 'DoubleAttachment'
  | 'InvalidForceDetachPolicy'
  | 'MalformedObject'
  | 'NotVisible'
  | 'TwoWriters'
  | 'BuiltInControllersActive'
  | 'BuiltInControllersOff'
  | 'BuiltInControllersUnknown';

export type Reason = WaitReason | ObservedReason;

/** Worst first. `critical` puts data at risk, `blocking` holds work up, and the other two do neither. */
const SEVERITIES = ['critical', 'blocking', 'warning', 'info'] as const;
export type Severity = (typeof SEVERITIES)[number];

export type RefKind = 'pod' | 'pvc' | 'pv' | 'volumeattachment' | 'node' | 'storageclass' | 'cluster';

/** An object, with its kind as kubectl spells it. */
export interface Ref {
  readonly kind: RefKind;
  readonly name: string;
  readonly namespace?: string;
}

export const refOf = (kind: RefKind, { name, namespace }: Named): Ref => ({
  kind,
  name,
  namespace: namespace || undefined,
});

export const refId = (ref: Ref): string => `${ref.kind}/${keyOf(ref)}`;

export const CLUSTER: Ref = { kind: 'cluster', name: '' };

export interface NearVolume {
  readonly volume: string;
  readonly mismatches: readonly (Omit<Mismatch, 'field'> & { readonly field: string })[];
}

/** What to do about a finding. */
export interface Advice {
  /** Who must act. */
  readonly actor: string;
  /** The arguments of a kubectl command. */
  readonly remedy: readonly string[];
  /** What the command is for, and what must be true before it is run. */
  readonly advice: string;
}

export interface Finding extends Advice {
  readonly reason: Reason;
  readonly severity: Severity;
  readonly object: Ref;
  readonly message: string;
  readonly since?: number;
  readonly deadline?: number;
  readonly nearest?: readonly NearVolume[];
}

/** Within one severity, these come first and in this order, because they say the most. */
const LEADING: readonly Reason[] = ['AttachedElsewhere', 'StaleClaimRef', 'NodeAffinityConflict', 'UnsupportedVolume'];
/** These are mostly the echo of another finding. */
const TRAILING: readonly Reason[] = ['Attaching', 'ControllerPending', 'MountFailed', 'Unschedulable'];

function rankOf({ reason }: Finding): number {
  return LEADING.includes(reason) ? LEADING.indexOf(reason) - LEADING.length : TRAILING.indexOf(reason) + 1;
}

export const findingId = ({ reason, object }: Finding): string => `${reason} ${refId(object)}`;

/** Without repeats, which arise where two ways through the chain meet. */
export function worstFirst(findings: readonly Finding[]): Finding[] {
  const unique = new Map(findings.map((finding) => [`${findingId(finding)} ${finding.message}`, finding]));
  const age = ({ since }: Finding): number => since ?? Number.MAX_SAFE_INTEGER;
  return [...unique.values()].sort(
    (a, b) =>
      SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity) ||
      rankOf(a) - rankOf(b) ||
      age(a) - age(b) ||
      compareText(findingId(a), findingId(b)),
  );
}

export const blocks = ({ severity }: Finding): boolean => severity === 'critical' || severity === 'blocking';

/** Up to three names, and a count of the rest. */
export function someOf(names: readonly string[]): string {
  return `${names.slice(0, 3).join(', ')}${names.length > 3 ? ` and ${names.length - 3} more` : ''}`;
}
