import { randomInt } from 'node:crypto';
import { eventually, sleep } from '../support/wait.ts';

export const PATIENCE_SECONDS = 300;

export const pick = (list) => list[randomInt(list.length)];

const MOVES_PER_VOLUME = 4;

/** Until the churn ends: makes a volume and a claim, moves a pod with it from node to node, and deletes them all. */
export async function liveOneAfterAnother({ w, backend, kubelets, isOver, count }, slot) {
  const patiently = (what, probe) => eventually(what, probe, PATIENCE_SECONDS, 150);
  for (let life = 0; !isOver(); life++) {
    const name = `${slot}-${life}`;
    backend.create(name);
    // Claims name no volume, so those of different slots compete.
    const [claim] = await Promise.all([w.claim(name), w.volume(name)]);
    const { spec } = await patiently(`claim ${name} is bound`, async () => {
      const now = await w.api.get(claim);
      return now.status.phase === 'Bound' && now;
    });
    const volume = await w.api.get({ kind: 'PersistentVolume', metadata: { name: spec.volumeName } });

    let leaving;
    for (let move = 0; move < MOVES_PER_VOLUME && !isOver(); move++) {
      const kubelet = pick(kubelets.filter(({ isAlive }) => isAlive()));
      const pod = await w.pod(`${name}-${move}`, kubelet.node, [claim]);
      await Promise.all([kubelet.mount(pod.metadata.name, volume), leaving]);
      count('pod starts');
      await sleep(randomInt(500, 5000));
      await w.api.remove(pod);
      leaving = sleep(randomInt(1000)).then(() => kubelet.unmount(pod.metadata.name));
    }
    await leaving;
    await w.api.remove(claim);
    await patiently(`volume ${spec.volumeName} is released`, async () => (await w.phase(volume)) === 'Released');
    await w.api.remove(volume);
  }
}
