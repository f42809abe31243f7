const shared = {
  extensionsToTreatAsEsm: ['.ts'],
  transform: {
    '\\.ts$': [
      '@swc/jest',
      { jsc: { parser: { syntax: 'typescript' }, target: 'es2023', experimental: { keepImportAttributes: true } } },
    ],
  },
};

export default {
  testTimeout: 90_000,
  // Integration tests mostly wait, but each file runs an API server that takes a core to start.
  maxWorkers: 3,
  maxConcurrency: 12,
  projects: [
    // Unit tests need no build, server or network.
    { ...shared, displayName: 'unit', testMatch: ['<rootDir>/test/unit/**/*.test.ts'] },
    { ...shared, displayName: 'simulation', testMatch: ['<rootDir>/test/simulation/**/*.test.ts'] },
    {
      ...shared,
      displayName: 'integration',
      testMatch: ['<rootDir>/test/integration/**/*.test.ts'],
      // Parity is with the newest kube-controller-manager. Older ones differ from it too, in metric labels for one.
      testPathIgnorePatterns: process.env.KUBERNETES_MINOR ? ['/parity\\.test\\.ts$'] : [],
      globalSetup: '<rootDir>/test/support/global-setup.js',
    },
  ],
};
