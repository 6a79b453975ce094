import { dirname, join, relative, resolve } from 'node:path';
import { defineConfig, type Plugin } from 'vitest/config';

/** c8 sets this variable. */
const measuringCoverage = Boolean(process.env.NODE_V8_COVERAGE);

/**
 * Makes tests import src/ from the build that the gateway processes run. c8 cannot map code that Vitest has transformed,
 * and this way it can add up the coverage of tests and child processes.
 */
const importFromBuild: Plugin = {
  name: 'import-from-build',
  enforce: 'pre',
  resolveId(specifier, importer) {
    if (!importer || !specifier.startsWith('.')) return undefined;
    const path = relative('src', resolve(dirname(importer), specifier));
    if (path.startsWith('..')) return undefined;
    return join(process.env.A2A_GATEWAY_BIN!, '../..', path.replace(/\.ts$/, '.js'));
  },
};

export default defineConfig({
  plugins: measuringCoverage ? [importFromBuild] : [],
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: ['test/support/global-setup.ts'],
    setupFiles: measuringCoverage ? ['test/support/coverage.ts'] : [],
    server: { deps: { external: [/\/\.test-build-/] } },
    silent: 'passed-only',
    testTimeout: 30_000,
    hookTimeout: 60_000,
    // Most of a suite's time is spent waiting on other processes.
    maxWorkers: 3,
  },
});
