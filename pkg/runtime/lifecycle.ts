import type { Obstacle } from '../model/leader-lease.ts';

// When a controller may write. This file only decides; supervisor.ts does each state's work.
// docs/architecture.md has the diagram.

export type State =
  /** Reading its Lease and filling its caches. */
  | { readonly name: 'starting' }
  /** Another writer may be at work. It does not hold the Lease. */
  | { readonly name: 'blocked'; readonly obstacle: Obstacle }
  /** Waiting until the Lease is free and this replica could do the work. */
  | { readonly name: 'standby' }
  /** One attempt to take the Lease. It always runs to its end, so that a Lease that was won is also released. */
  | { readonly name: 'acquiring' }
  /** Holding the Lease, it checks for other writers again and brings its caches up to the last leader's writes. */
  | { readonly name: 'catching-up' }
  | { readonly name: 'writing' }
  /** No new step begins. Those under way may finish for as long as the Lease is held. */
  | { readonly name: 'draining'; readonly obstacle?: Obstacle }
  /** It has seen another writer. It keeps the Lease, or a second installation would take that as leave to start. */
  | { readonly name: 'stood-down'; readonly obstacle: Obstacle }
  /** Releasing the Lease, or leaving it to expire if a write may still land. */
  | { readonly name: 'releasing'; readonly obstacle?: Obstacle }
  | { readonly name: 'stopped' };

export interface Conditions {
  /** The present state's work has just ended. */
  readonly isDone: boolean;
  /** The process is shutting down, or starting again after an etcd restore. */
  readonly isStopping: boolean;
  readonly obstacle: Obstacle | undefined;
  readonly lease: 'held' | 'available' | 'unavailable' | 'not needed';
  /** Whether this replica could do the work. One that is `shaky` takes no Lease, and keeps one that it has. */
  readonly fitness: 'fit' | 'shaky' | 'unfit';
}

function atRest({ isStopping, obstacle }: Conditions): State {
  if (isStopping) return { name: 'stopped' };
  return obstacle ? { name: 'blocked', obstacle } : { name: 'standby' };
}

function afterDraining({ isStopping, obstacle, lease }: Conditions): State {
  const keepsLease = obstacle?.reason === 'TwoWriters' && lease === 'held' && !isStopping;
  return keepsLease ? { name: 'stood-down', obstacle } : { name: 'releasing', obstacle };
}

/** It reads conditions and not events, so a change that comes in an unexpected state is never lost. */
export function next(state: State, conditions: Conditions): State {
  const { isDone, isStopping, obstacle, lease, fitness } = conditions;
  const hasLease = lease === 'held' || lease === 'not needed';
  const mayWork = hasLease && !isStopping && !obstacle && fitness !== 'unfit';
  switch (state.name) {
    case 'starting':
      return isDone || isStopping ? atRest(conditions) : state;
    case 'blocked':
      return atRest(conditions);
    case 'standby':
      if (isStopping || obstacle) return atRest(conditions);
      return fitness === 'fit' && lease !== 'unavailable' ? { name: 'acquiring' } : state;
    case 'acquiring':
      if (!isDone) return state;
      return hasLease ? { name: 'catching-up' } : atRest(conditions);
    case 'catching-up':
      if (!mayWork) return { name: 'draining', obstacle };
      return isDone ? { name: 'writing' } : state;
    case 'writing':
      return mayWork ? state : { name: 'draining', obstacle };
    case 'draining':
      return isDone ? afterDraining(conditions) : { name: 'draining', obstacle };
    case 'stood-down':
      return afterDraining(conditions);
    case 'releasing':
      return isDone ? atRest(conditions) : { name: 'releasing', obstacle };
    case 'stopped':
      return state;
  }
}

export const mayWrite = ({ name }: State): boolean => name === 'writing' || name === 'draining';

/** Leading, or free to once the Lease is. */
export const isInLine = ({ name }: State): boolean => ['standby', 'acquiring', 'catching-up', 'writing'].includes(name);

export const obstacleOf = (state: State): Obstacle | undefined => ('obstacle' in state ? state.obstacle : undefined);
