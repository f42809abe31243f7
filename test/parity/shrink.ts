import { range } from '../support/wait.ts';

/**
 * A shorter list of steps for which `fails` still holds. Each round tries leaving out every single action at once,
 * then leaving out ever more of those that did not matter.
 */
export async function shrink(steps, fails) {
  for (;;) {
    const actions = steps.flat();
    const without = (dropped) =>
      steps.map((step) => step.filter((action) => !dropped.includes(action))).filter((step) => step.length);
    const needless = await Promise.all(actions.map((action) => fails(without([action]))));
    const spare = actions.filter((_action, index) => needless[index]);
    if (spare.length === 0) return steps;
    const candidates = range(spare.length).map((index) => without(spare.slice(0, index + 1)));
    const results = await Promise.all(candidates.map((candidate, index) => index === 0 || fails(candidate)));
    steps = candidates[results.lastIndexOf(true)];
  }
}
