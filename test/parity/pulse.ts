import { once } from 'node:events';
import { sleep } from '../support/wait.ts';
import { create, patch, perform, remove } from './actions.ts';
import * as make from './objects.ts';
import { PV, PVC } from './objects.ts';

export const PULSE_ID = 'q0q';
const BEAT_LIMIT_MS = 180_000;
const REMIND_MS = 3000;
const REST_MS = 150;

/**
 * Tells when a side has caught up, however loaded the machine is. A beat gives the binder's queues, its events,
 * pvc-protection and attach-detach some work of their own, behind whatever they hold, and ends when watches show it done.
 */
export async function startPulse(side) {
  const act = (...actions) => perform(side, PULSE_ID, actions);
  const only = (kind) => side.all(PULSE_ID, kind)[0];
  async function until(holds, remind) {
    const deadline = performance.now() + BEAT_LIMIT_MS;
    while (!holds()) {
      if (!side.controllers.alive() || performance.now() > deadline)
        throw new Error(`${side.name} has stopped working:\n${side.controllers.output().slice(-4000)}`);
      await once(side.changed, PULSE_ID, { signal: AbortSignal.timeout(REMIND_MS) }).catch(() => remind?.());
    }
  }
  // Upstream leaves to its next periodic pass a write that met a conflict, or a pod that it saw before its node.
  const touch = (kind, name) => () => act(patch(kind, name, { metadata: { labels: { at: `${Date.now()}` } } }));
  async function disturbVolume() {
    const { metadata } = await side.api.patchStatus(only(PV), { phase: 'Pending' });
    const isNewer = () => Number(only(PV).metadata.resourceVersion) > Number(metadata.resourceVersion);
    await until(() => isNewer() && only(PV).status.phase === 'Available', touch(PV, 'idle'));
  }
  let claims = 0;
  // Events are written one at a time, so this also holds the sequences back to the pace of that queue.
  async function provokeEvent() {
    const name = `c${++claims}`;
    const events = () => side.all(PULSE_ID, 'Event');
    await act(create(make.claim(name)));
    await until(() => events().some(({ involvedObject }) => involvedObject.name === name), touch(PVC, name));
    await act(remove(PVC, name));
    await until(() => !only(PVC));
    for (const { metadata } of events()) side.stateOf(PULSE_ID).objects.delete(`Event/${metadata.name}`);
  }
  let attached = false;
  async function toggle() {
    attached = !attached;
    await act(attached ? create(make.pod('app', 'node', [make.SOURCES.iscsi('disk')])) : remove('Pod', 'app'));
    await until(() => Boolean(only('Node').status.volumesAttached?.length) === attached, touch('Pod', 'app'));
  }

  await side.api.create({ kind: 'Namespace', metadata: { name: PULSE_ID } });
  await act(create(make.node('node')), create(make.volume('idle', { storageClassName: '@-idle' })));
  await until(() => only(PV) && only('Node'));

  let last = Promise.resolve();
  let next;
  let stopped = false;
  return {
    /** Resolves after a whole beat that starts later than this call. Callers share beats. */
    beat() {
      next ??= last = last
        .then(() => sleep(REST_MS))
        .then(() => {
          next = undefined;
          if (stopped) throw new Error('the comparison has ended');
          return Promise.all([disturbVolume(), provokeEvent(), toggle()]);
        });
      return next;
    },
    /** Leaves the pulse's own volume detached, so that it is in no metric. */
    async rest() {
      do await this.beat();
      while (attached);
    },
    stop: () => (stopped = true),
  };
}
