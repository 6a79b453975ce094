import { existsSync } from 'node:fs';
import { expect, test } from 'vitest';
import { proseOf } from './pages.ts';

const [, section] = /^## What is stopped$([\s\S]*?)^## /m.exec(proseOf('docs/threat-model.md'))!;
const rows = [...section!.matchAll(/^\| (?!Attempt \|)(.+?) \|.*\| (.*?) \|$/gm)].map(([, attempt, shownBy]) => ({
  attempt,
  files: [...shownBy!.matchAll(/`(.+?)`/g)].map(([, name]) => `test/${name}.test.ts`),
}));

test('each attempt that the threat model says is stopped names test files, and they exist', () => {
  expect(rows).not.toEqual([]);
  expect(rows).toHaveLength(section!.match(/^\|(?! Attempt \||-)/gm)!.length);
  expect(rows.filter(({ files }) => files.length === 0)).toEqual([]);
  expect(rows.flatMap(({ files }) => files).filter((file) => !existsSync(file))).toEqual([]);
});
