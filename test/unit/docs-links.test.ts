// Every link in the manual, and every page that the code or the chart names, leads somewhere.
import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { test } from '@jest/globals';

const ROOT = fileURLToPath(new URL('../../', import.meta.url));
const FOLDERS = ['charts', 'cmd', 'controllers', 'deploy', 'docs', 'hack', 'pkg', 'test'];
const read = (file) => readFileSync(join(ROOT, file), 'utf8');

const files = [
  ...readdirSync(ROOT),
  ...FOLDERS.flatMap((folder) =>
    readdirSync(join(ROOT, folder), { recursive: true, encoding: 'utf8' }).map((file) => join(folder, file)),
  ),
];
const pages = files.filter((file) => file.endsWith('.md'));
const sources = files.filter((file) => /\.(ts|m?js|json|yaml|tpl|txt|sh)$/.test(file));

const proseOf = (page) => read(page).replace(/^ *```[^]*?^ *```/gm, '');

/** The anchors that GitHub gives to a page's headings. */
const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

const leadsSomewhere = (file, anchor) =>
  existsSync(join(ROOT, file)) && (anchor === undefined || anchorsOf(file).includes(anchor));

const linksOf = (page) =>
  [...proseOf(page).matchAll(/\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]*))?\)/g)].map(([, path, anchor]) => ({
    page,
    file: path ? join(dirname(page), path) : page,
    anchor,
  }));

test('every relative link in a Markdown file leads to a file, and to a heading if it names one', () => {
  const links = pages.flatMap(linksOf);
  assert.ok(links.some(({ page, anchor }) => page.startsWith('docs/guides/') && anchor));
  assert.deepEqual(
    links.filter(({ file, anchor }) => !leadsSomewhere(file, anchor)),
    [],
  );
});

test('every page that the source, the chart or the manual names by its path exists', () => {
  const mentions = [...sources, ...pages].flatMap((source) =>
    [...read(source).matchAll(/(?<![\w-]\/)\b(docs\/[\w/-]+\.md)(?:#([\w-]+))?/g)].map(([, file, anchor]) => ({
      source,
      file,
      anchor,
    })),
  );
  assert.ok(mentions.some(({ source }) => source.startsWith('charts/')));
  assert.deepEqual(
    mentions.filter(({ file, anchor }) => !leadsSomewhere(file, anchor)),
    [],
  );
});
