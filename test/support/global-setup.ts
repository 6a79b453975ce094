import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { installed, PROGRAMS } from './programs.ts';

/** Compiles the command for this run alone, and names the suites that will be skipped. */
export default function setup() {
  const skipped = Object.entries(PROGRAMS)
    .filter(([program]) => !installed(program as keyof typeof PROGRAMS))
    .map(([program, suites]) => `${suites} (${program} is not installed)`)
    .join('\n  ');
  if (skipped && process.env.CI) throw new Error(`CI may skip nothing, but cannot test:\n  ${skipped}`);

  const build = resolve(mkdtempSync('.test-build-'));
  const sourceMaps = process.env.NODE_V8_COVERAGE ? ['--sourceMap'] : [];
  execFileSync('node_modules/.bin/tsc', ['--noCheck', '--outDir', build, ...sourceMaps], { stdio: 'inherit' });
  process.env.A2A_GATEWAY_BIN = `${build}/cli/main.js`;
  const scratch = mkdtempSync(join(tmpdir(), 'a2a-gateway-test-'));
  process.env.A2A_TEST_TMP = scratch;

  return () => {
    for (const folder of [build, scratch]) rmSync(folder, { recursive: true, force: true });
    if (skipped) console.log(`Skipped:\n  ${skipped}`);
  };
}
