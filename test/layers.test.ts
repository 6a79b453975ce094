import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';

const LAYERS = [
  ['cli'],
  ['setup'],
  ['server'],
  ['gateway'],
  ['issuer'],
  ['bindings', 'authn', 'cards', 'policy', 'quota', 'tasks', 'upstream', 'store', 'telemetry'],
  ['config'],
  ['a2a'],
  ['core'],
];

const sourceFiles = readdirSync('src', { recursive: true, encoding: 'utf8' }).filter((file) => file.endsWith('.ts'));
const depthOf = (folder: string) => LAYERS.findIndex((layer) => layer.includes(folder));

test('every folder has a layer', () => {
  expect(readdirSync('src').toSorted()).toEqual(LAYERS.flat().toSorted());
});

test('imports point down, and siblings share only types', () => {
  const imports = sourceFiles
    .flatMap((file) =>
      [...readFileSync(`src/${file}`, 'utf8').matchAll(/\bimport(?: (type) |[ (])[^;']*'(?:\.\.\/)+(\w+)\//g)].map(
        ([, typeOnly, to]) => ({ file, from: file.split('/')[0]!, to: to!, typeOnly }),
      ),
    )
    .filter(({ from, to }) => from !== to && depthOf(to) !== -1);
  expect(imports.length).toBeGreaterThan(100);
  expect(imports.filter(({ from, to, typeOnly }) => depthOf(to) < depthOf(from) + (typeOnly ? 0 : 1))).toEqual([]);
});

test('no exported name has two meanings', () => {
  const names = sourceFiles.flatMap((file) => [
    ...new Set(
      readFileSync(`src/${file}`, 'utf8').match(
        /(?<=^export (?:async )?(?:function\*?|class|interface|type|const) )\w+/gm,
      ),
    ),
  ]);
  expect(names.length).toBeGreaterThan(500);
  expect(names.filter((name, index) => names.indexOf(name) !== index)).toEqual([]);
});
