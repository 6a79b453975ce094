import fs, { readFileSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { revokeCaller } from '../../src/setup/callers/revoke.ts';
import { folderWith } from '../support/config.ts';

/** A file that is mounted into a container on its own cannot be replaced. A test has no right to mount one. */
function refuseToReplace(name: string) {
  const { renameSync } = fs;
  fs.renameSync = (from, to) => {
    if (String(to).endsWith(name)) throw new Error('EBUSY');
    renameSync(from, to);
  };
  syncBuiltinESMExports();
  onTestFinished(() => {
    fs.renameSync = renameSync;
    syncBuiltinESMExports();
  });
}

it("keeps a caller's deny if gateway.yaml cannot be replaced", async () => {
  const folder = folderWith({
    'gateway.yaml': { agents: { sales: { upstream: 'http://127.0.0.1:9999' } }, orgs: { a: { callers: { b: {} } } } },
    'policies/deny.yaml': { rules: [{ name: 'no', deny: 'send', callers: 'a/b' }] },
  });
  refuseToReplace('gateway.yaml');
  await expect(revokeCaller(join(folder, 'gateway.yaml'), 'a/b', [])).rejects.toThrow('EBUSY');
  expect(readFileSync(join(folder, 'policies/deny.yaml'), 'utf8')).toContain('a/b');
});
