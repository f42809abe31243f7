import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import { createNodeResolver, importX } from 'eslint-plugin-import-x';
import globals from 'globals';
import ts from 'typescript-eslint';

/** Lowest first. A folder of pkg/ may import only those before it, so there is no cycle between folders. */
const PKG_LAYERS = [
  'model',
  'findings',
  'flags',
  'time',
  'observability',
  'kube',
  'cache',
  'runtime',
  'fencing',
  'usage',
  'csi',
  'kcm',
  'sandbox',
];
/** The files of a controller that decide and explain. They may import only pkg/model, pkg/findings and each other. */
const PURE_FILES = 'decide* explain* actions view facts desired-state node-state inherited match library'.split(' ');

const upwards = (...folders) => ({
  regex: `^(\\.\\./)+(${folders.join('|')})/`,
  message: 'Imports point one way; see docs/architecture.md.',
});
const CLIENT_NODE = {
  regex: '^@kubernetes/client-node',
  allowTypeImports: true,
  message: 'Only pkg/kube/credentials.ts loads this library.',
};
const RETRY = { regex: '^ts-retry-promise', message: 'Use pkg/time/retry.ts.' };
const OTHER_CONTROLLER = {
  regex: '^\\.\\./(?!registration\\.ts$)[a-z]',
  message: 'Controllers do not import each other.',
};
const OTHER_BUT_DIAGNOSIS = { ...OTHER_CONTROLLER, regex: '^\\.\\./(?!diagnosis/)[a-z]' };
const EAGER = {
  regex: '^\\./(controller|apply|decide|explain)',
  allowTypeImports: true,
  message: "Every process loads every registration. Use import() for the controller's own code.",
};
const NOT_PURE = {
  regex: `^(?!(\\.\\./)+pkg/(model|findings)/|\\.\\.?/(in-tree/)?(${PURE_FILES.join('|').replaceAll('*', '.*')})\\.ts$)`,
  message: 'Decisions only read: they import pkg/model, pkg/findings and each other.',
};
const forbid = (files, patterns, ignores = []) => ({
  files: [files],
  ignores,
  rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns }] },
});
const above = (folder) =>
  upwards('cmd', 'controllers', 'hack', 'test', ...PKG_LAYERS.slice(PKG_LAYERS.indexOf(folder) + 1));
const ABOVE_CONTROLLERS = upwards('cmd', 'hack', 'test');

export default defineConfig(
  { ignores: ['dist', 'coverage'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['{cmd,controllers,pkg,hack}/**/*.ts'],
    extends: [ts.configs.strictTypeChecked],
    plugins: { 'import-x': importX },
    languageOptions: { parserOptions: { projectService: true } },
    settings: { 'import-x/extensions': ['.ts'], 'import-x/resolver-next': [createNodeResolver()] },
    rules: {
      // The registry reaches diagnosis by import(), which runs only after both have loaded.
      'import-x/no-cycle': ['error', { ignoreExternal: true, allowUnsafeDynamicCyclicDependency: true }],
      'no-nested-ternary': 'error',
      '@typescript-eslint/no-confusing-void-expression': 'off',
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      '@typescript-eslint/switch-exhaustiveness-check': ['error', { considerDefaultExhaustiveForUnions: true }],
    },
  },
  { files: ['test/**/*.ts'], extends: [ts.configs.recommended] },

  forbid('cmd/**', [upwards('hack', 'test'), CLIENT_NODE, RETRY]),
  forbid('controllers/**', [ABOVE_CONTROLLERS, CLIENT_NODE, RETRY]),
  forbid('controllers/*/*', [ABOVE_CONTROLLERS, OTHER_CONTROLLER, CLIENT_NODE, RETRY], ['controllers/diagnosis/*']),
  forbid('controllers/findings/*', [ABOVE_CONTROLLERS, OTHER_BUT_DIAGNOSIS, CLIENT_NODE, RETRY]),
  forbid('controllers/*/registration.ts', [ABOVE_CONTROLLERS, OTHER_CONTROLLER, EAGER]),
  forbid(`controllers/**/{${PURE_FILES.join()}}.ts`, [NOT_PURE], ['controllers/diagnosis/*']),
  ...PKG_LAYERS.map((folder) => forbid(`pkg/${folder}/**`, [above(folder), CLIENT_NODE, RETRY])),
  forbid('pkg/kube/credentials.ts', [above('kube'), RETRY]),
  forbid('pkg/time/retry.ts', [above('time'), CLIENT_NODE]),
);
