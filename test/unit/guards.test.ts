import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { GUARDS, withSwitches } from '../simulation/guards.ts';

// The switches match source text. After a rename or a move, a guard would be "removed" without any effect.
test.each(Object.entries(GUARDS))('the switch of guard "%s" still finds its code', (name, edits) => {
  for (const file of edits.filter((_, index) => index % 3 === 0)) {
    const source = readFileSync(new URL(`../../${file}`, import.meta.url), 'utf8');
    expect(withSwitches(file, source)).toContain(`removedGuard === ${JSON.stringify(name)}`);
  }
});
