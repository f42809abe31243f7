import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { GENERATED } from '../../hack/generated.ts';
import manifest from '../../package.json' with { type: 'json' };

test.each(GENERATED)('$path is current; if not, run npm run generate', ({ actual, wanted }) => {
  expect(actual).toBe(wanted);
});

test("the changelog begins with the package's version", () => {
  const changelog = readFileSync(new URL('../../CHANGELOG.md', import.meta.url), 'utf8');
  expect(/^## (.*)/m.exec(changelog)[1]).toBe(manifest.version);
});
