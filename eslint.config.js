import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import ts from 'typescript-eslint';

const upwards = (folders) => ({
  regex: `^(\\.\\./)+(pkg/)?(${folders.join('|')})/`,
  message: 'Imports point one way; see docs/architecture.md.',
});
const CLIENT_NODE = {
  regex: '^@kubernetes/client-node',
  allowTypeImports: true,
  message: 'Only pkg/kube/credentials.ts loads this library.',
};
const RETRY = { regex: '^ts-retry-promise', message: 'Use pkg/time/retry.ts.' };
const SIBLING_CONTROLLER = { regex: '^\\.\\./[a-z-]+/', message: 'Controllers do not import each other.' };
const IMPURE = {
  regex: '^(node:(?!crypto$)|(\\.\\./)+pkg/(?!model/)|\\./(apply|controller|metrics))',
  message: 'Decisions are pure: they import only pkg/model and each other.',
};
const OUTSIDE_PKG = ['cmd', 'controllers', 'hack', 'test'];
const forbid = (files, ...patterns) => ({
  files,
  rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns }] },
});
const layer = (folder, above) => forbid([`pkg/${folder}/**`], upwards([...OUTSIDE_PKG, ...above]), CLIENT_NODE, RETRY);

export default defineConfig(
  { ignores: ['dist', 'coverage'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['{cmd,controllers,pkg,hack}/**/*.ts'],
    extends: [ts.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/no-confusing-void-expression': 'off',
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      '@typescript-eslint/switch-exhaustiveness-check': ['error', { considerDefaultExhaustiveForUnions: true }],
    },
  },
  { files: ['test/**/*.ts'], extends: [ts.configs.recommended] },

  forbid(['cmd/**'], upwards(['hack', 'test']), CLIENT_NODE, RETRY),
  forbid(['controllers/*/**'], upwards(['cmd', 'hack', 'test']), SIBLING_CONTROLLER, CLIENT_NODE, RETRY),
  forbid(
    ['controllers/*/{decide*,match,view,demand,node-status,failover}.ts'],
    IMPURE,
    SIBLING_CONTROLLER,
    CLIENT_NODE,
    RETRY,
  ),
  layer('*', []),
  layer('model', ['time', 'kube', 'cache', 'runtime', 'observability', 'csi']),
  layer('kube', ['cache', 'runtime', 'csi']),
  layer('cache', ['runtime', 'csi']),
  forbid(['pkg/kube/credentials.ts'], upwards([...OUTSIDE_PKG, 'cache', 'runtime']), RETRY),
  forbid(['pkg/time/retry.ts'], upwards(OUTSIDE_PKG), CLIENT_NODE),
);
