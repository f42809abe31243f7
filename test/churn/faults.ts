import { randomInt } from 'node:crypto';
import { eventually, sleep } from '../support/wait.ts';
import { PATIENCE_SECONDS, pick } from './workload.ts';

const KILLS_PER_ROUND = 4;

const termsOf = (process) =>
  process.logs().filter(({ message, controller }) => message === 'started' && controller === 'attach-detach').length;

/**
 * One process, the survivor, lives throughout so that its memory can be judged. It leads for a while, and is then
 * paused past its Lease while others take over, each of which is killed within seconds.
 */
export async function changeLeaders({ isOver, count }, survivor, startReplica) {
  const leads = (process, terms) =>
    eventually('a process leads', () => termsOf(process) > terms, PATIENCE_SECONDS, 100);
  while (!isOver()) {
    await sleep(randomInt(20_000, 30_000));
    const terms = termsOf(survivor);
    let next = await startReplica();
    survivor.signal('SIGSTOP');
    count('pauses');
    for (let kills = 1; kills <= KILLS_PER_ROUND; kills++) {
      const leader = next;
      await leads(leader, 0);
      const starting = kills < KILLS_PER_ROUND && startReplica();
      await sleep(randomInt(200, 3000));
      await leader.stop('SIGKILL');
      count('kills');
      next = await starting;
    }
    survivor.signal('SIGCONT');
    await leads(survivor, terms);
  }
}

export async function upsetDriver({ backend, isOver, count }) {
  while (!isOver()) {
    const clear = backend.inject({
      method: pick(['ControllerPublishVolume', 'ControllerUnpublishVolume']),
      action: pick(['fail', 'fail', 'lose-reply', 'hang']),
      code: pick(['Internal', 'Unavailable', 'DeadlineExceeded']),
      times: randomInt(1, 4),
    });
    count('driver faults');
    await sleep(randomInt(1000, 4000));
    clear();
  }
}

export async function killNodes({ kubelets, isOver, count }) {
  while (!isOver()) {
    await sleep(randomInt(5000, 15_000));
    const kubelet = pick(kubelets);
    await kubelet.setAlive(false);
    count('node deaths');
    await sleep(randomInt(1000, 25_000));
    await kubelet.setAlive(true);
  }
}
