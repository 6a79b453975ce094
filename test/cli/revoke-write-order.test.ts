import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, vi } from 'vitest';
import { revokeCaller } from '../../src/setup/callers/revoke.ts';
import { folderWith } from '../support/config.ts';

// A file that is mounted into a container on its own cannot be replaced. A test has no right to mount one.
vi.mock('node:fs', async (original) => {
  const fs = await original<typeof import('node:fs')>();
  const renameSync = (from: string, to: string) => {
    if (to.endsWith('gateway.yaml')) throw new Error('EBUSY');
    fs.renameSync(from, to);
  };
  return { ...fs, renameSync };
});

it("keeps a caller's deny if gateway.yaml cannot be replaced", async () => {
  const folder = folderWith({
    'gateway.yaml': { agents: { sales: { upstream: 'http://127.0.0.1:9999' } }, orgs: { a: { callers: { b: {} } } } },
    'policies/deny.yaml': { rules: [{ name: 'no', deny: 'send', callers: 'a/b' }] },
  });
  await expect(revokeCaller(join(folder, 'gateway.yaml'), 'a/b', [])).rejects.toThrow('EBUSY');
  expect(readFileSync(join(folder, 'policies/deny.yaml'), 'utf8')).toContain('a/b');
});
