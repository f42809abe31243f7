import { conditionOf, RESIZE_CONDITIONS } from './claim-status.ts';
import type { Claim } from './claim.ts';
import { isMigratedType } from './in-tree.ts';
import { timeOf } from './meta.ts';
import { STORAGE_RESIZER } from './names.ts';
import { tryParseQuantity, type Quantity } from './quantity.ts';
import type { Volume } from './volume.ts';

const STAGES = [
  'ControllerResizeInProgress',
  'ControllerResizeInfeasible',
  'NodeResizePending',
  'NodeResizeInProgress',
  'NodeResizeInfeasible',
] as const;

export interface Resize {
  /** `Unknown` is a status from a later Kubernetes. */
  readonly stage: (typeof STAGES)[number] | 'None' | 'Unknown';
  /** The size that is, or last was, being worked on. */
  readonly size: Quantity | undefined;
}

/** The condition's message is a stored format: on some servers it is all that tells the size. */
export const resizingTo = (size: Quantity) => ({ type: 'Resizing', message: `Resizing to ${size.text}` });

/** An older kubelet grows the file system and raises the capacity, but does not know that it should clear the status. */
export function hasLeftoverNodeStatus({ resizeStatus, allocated, capacity }: Claim): boolean {
  const isWithKubelet = resizeStatus === 'NodeResizePending' || resizeStatus === 'NodeResizeInProgress';
  return isWithKubelet && allocated !== undefined && capacity !== undefined && capacity.nanos >= allocated.nanos;
}

/**
 * How far the resize of a claim has got. Servers before Kubernetes 1.32 drop the allocated size and the resize status,
 * and old resizers never wrote them. The conditions then tell.
 */
export function resizeOf(claim: Claim): Resize {
  const { resizeStatus, allocated } = claim;
  if (hasLeftoverNodeStatus(claim)) return { stage: 'None', size: allocated };
  if (resizeStatus) return { stage: STAGES.find((known) => known === resizeStatus) ?? 'Unknown', size: allocated };
  if (allocated) return { stage: 'None', size: allocated };
  const size = tryParseQuantity(/^Resizing to (.+)/.exec(conditionOf(claim, 'Resizing')?.message ?? '')?.[1]);
  if (conditionOf(claim, 'FileSystemResizePending')) return { stage: 'NodeResizePending', size };
  if (!size) return { stage: 'None', size };
  const isInfeasible = conditionOf(claim, 'ControllerResizeError')?.reason === 'Infeasible';
  return { stage: isInfeasible ? 'ControllerResizeInfeasible' : 'ControllerResizeInProgress', size };
}

export const isWithResizer = ({ stage }: Resize): boolean => stage.startsWith('Controller');
export const isWithNode = ({ stage }: Resize): boolean => stage.startsWith('Node');

/** When the claim began to wait for its size. A resizer that never answers leaves no condition to tell. */
export function resizingSince(claim: Claim): number | undefined {
  const times = RESIZE_CONDITIONS.map((type) => timeOf(conditionOf(claim, type)?.lastTransitionTime));
  const known = [...times, claim.requestedAt].filter((time) => time !== undefined);
  return known.length ? Math.min(...known) : undefined;
}

/** Why a claim that asks for more than it has must wait, as far as the claim alone tells. */
export function resizeWaitReason(claim: Claim): 'ExternalExpanding' | 'NodeResizePending' | 'ResizeInfeasible' {
  const resize = resizeOf(claim);
  if (resize.stage.endsWith('Infeasible')) return 'ResizeInfeasible';
  return isWithNode(resize) ? 'NodeResizePending' : 'ExternalExpanding';
}

/** The driver that the claim of a migrated in-tree volume must still be annotated with, before its resizer starts. */
export function resizerToName(claim: Claim, { source: { type, driver } }: Volume): string | undefined {
  return isMigratedType(type) && claim.annotations[STORAGE_RESIZER] !== driver ? driver : undefined;
}
