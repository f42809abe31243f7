import { createHash } from 'node:crypto';

/** Random choices that depend on the seed alone. */
export function rngOf(seed) {
  let draws = 0;
  const random = () => createHash('sha1').update(`${seed}/${draws++}`).digest().readUInt32BE() / 2 ** 32;
  return {
    chance: (share) => random() < share,
    pick: (items) => items[Math.floor(random() * items.length)],
    /** Takes `[weight, value]` pairs. */
    weighted(choices) {
      let left = random() * choices.reduce((sum, [weight]) => sum + weight, 0);
      return choices.find(([weight]) => (left -= weight) < 0)[1];
    },
  };
}
