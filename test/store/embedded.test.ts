import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { ClassicLevel } from 'classic-level';
import { describe, expect, it, onTestFinished } from 'vitest';
import { DAY, HOUR, MINUTE } from '../../src/core/clock.ts';
import { Disk } from '../../src/store/embedded/disk.ts';
import { folderWith } from '../support/config.ts';
import { admits, leases, monthly, rate, storeFrom, used } from './fixtures.ts';

/** Runs `script` in a process that has `store` open. Its files may grow to `maxFileMiB`, as if the disk were full. */
function runChild(data: string, script: string, maxFileMiB = 1024) {
  const module = join(process.env.A2A_GATEWAY_BIN!, '../../store/embedded/embedded-store.js');
  const program = `
    const { EmbeddedStore } = await import(${JSON.stringify(module)});
    const log = { info: (_, message) => console.log(message), error() {} };
    const store = await EmbeddedStore.open(${JSON.stringify(data)}, { log, clock: Date.now, observe() {} });
    const put = (key, value) => store.apply([{ kind: 'put', key, value }]).then(() => 'stored', (error) => error.reason);
    setInterval(() => {}, 1000);
    ${script}`;
  const shell = `ulimit -f ${maxFileMiB * 2048}; exec "$0" --input-type=module -e "$1"`;
  const child = spawn('sh', ['-c', shell, process.execPath, program], { stdio: ['ignore', 'pipe', 'inherit'] });
  const exited = once(child, 'exit');
  const kill = async () => {
    child.kill('SIGKILL');
    await exited;
  };
  onTestFinished(kill);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return { kill, line: async () => (await lines.next()).value as string };
}

describe('the folder', () => {
  it('is private', async () => {
    const data = join(folderWith(), 'data');
    await storeFrom({ data });
    expect([data, join(data, 'store')].map((folder) => statSync(folder).mode & 0o777)).toEqual([0o700, 0o700]);
  });

  it('serves one gateway at a time', async () => {
    const data = folderWith();
    await runChild(data, `console.log('open')`).line();
    await expect(storeFrom({ data })).rejects.toThrow('another gateway is using it');
  });

  it('is left alone if it has another format', async () => {
    const data = folderWith();
    const db = new ClassicLevel(join(data, 'store'));
    await db.put('format', '|2');
    await db.close();
    await expect(storeFrom({ data })).rejects.toThrow(/holds storage format 2.*reads format 1/);
  });
});

it('writes all changes of one turn together', async () => {
  const { store, trips } = await storeFrom({});
  trips.length = 0;
  await Promise.all(Array.from({ length: 50 }, (_, at) => store.apply([{ kind: 'put', key: `${at}`, value: '' }])));
  expect(trips).toEqual(['write']);
});

it('loses no record to kill -9, and no count older than a second, and frees the streams', async () => {
  const data = folderWith();
  const meters = [rate('rate', 1, DAY), leases('streams', 1)];
  const child = runChild(
    data,
    `store.admit(${JSON.stringify(meters)}, 'call');
    // Has the lease meter saved while the call still holds its place.
    store.apply([{ kind: 'hold', key: 'streams', holder: 'other', ttlMs: 0, durable: true }]);
    await new Promise((resolve) => setTimeout(resolve, 1001));
    for (let at = 0; ; at++) if ((await put('task' + at, 'owner')) === 'stored' && at === 200) console.log(at);`,
  );
  const count = Number(await child.line()) + 1;
  await child.kill();
  const { store } = await storeFrom({ data });
  expect(await store.get(Array.from({ length: count }, (_, at) => `task${at}`))).toEqual(Array(201).fill('owner'));
  expect(await store.read(meters)).toMatchObject([{ fits: false }, { fits: true }]);
});

describe('a full disk', () => {
  const overflow = `await put('before', 'kept'); console.log(await put('big', 'x'.repeat(24 * 2 ** 20)));`;

  it('refuses writes and keeps reads for as long as there is no room', async () => {
    const child = runChild(
      folderWith(),
      `${overflow}
      await new Promise((resolve) => setTimeout(resolve, 1200));
      try { store.assertWritable() } catch (error) { console.log(error.reason, await put('a', ''), ...(await store.get(['before', 'big']))) }`,
      1,
    );
    expect(await child.line()).toBe('store_unavailable');
    expect(await child.line()).toBe('store_unavailable store_unavailable kept undefined');
  });

  it('recovers by itself, and what is written next is safe', async () => {
    const data = folderWith();
    const child = runChild(
      data,
      `${overflow}
      while ((await put('after', 'kept')) !== 'stored') await new Promise((resolve) => setTimeout(resolve, 50));
      console.log('written');`,
      20,
    );
    const lines = [await child.line(), await child.line(), await child.line()];
    expect(lines).toEqual(['store_unavailable', 'the store takes writes again', 'written']);
    await child.kill();
    const { store } = await storeFrom({ data });
    expect(await store.get(['before', 'big', 'after'])).toEqual(['kept', undefined, 'kept']);
  });
});

it('sweeps out expired records step by step, and keeps one that was just renewed', async () => {
  let now = 1000;
  const folder = folderWith();
  const log = { info() {}, warn() {}, error() {} };
  const disk = await Disk.open(folder, { log, clock: () => now, observe() {} });
  for (let at = 0; at < 2500; at++) disk.put(`old${at}`, '', 2000);
  disk.put('forever', '5');
  disk.put('young', '', 9000);
  await disk.commit();
  now = 3000;
  const firstStep = disk.sweep();
  disk.put('old0', 'renewed', 9000);
  expect([await firstStep, await disk.sweep(), await disk.sweep()]).toEqual([0.998, 1, undefined]);
  await disk.close();
  const db = new ClassicLevel(folder);
  expect(await db.keys().all()).toEqual(['forever', 'old0', 'young']);
  await db.close();
});

describe('a clock that jumps', () => {
  it('grants nothing by stepping back, and goes on refilling from there', async () => {
    let now = Date.parse('2027-02-01T00:10Z');
    const { store } = await storeFrom({}, { clock: () => now });
    const meters = [monthly('month', 1), rate('minute', 1, MINUTE)];
    await store.admit(meters, 'a');
    now -= HOUR;
    expect(await used(store, ...meters)).toEqual([1, 1]);
    now += MINUTE;
    expect(await used(store, ...meters)).toEqual([1, 0]);
    now += HOUR;
    expect(await used(store, ...meters)).toEqual([1, 0]);
  });

  it('does not lock a caller out for years after a wrong date is corrected', async () => {
    let now = Date.parse('2037-01-15');
    const { store } = await storeFrom({}, { clock: () => now });
    await store.admit([monthly('month', 1)], 'a');
    now = Date.parse('2027-01-15');
    expect(await admits(store, [monthly('month', 1)])).toBe(false);
    now = Date.parse('2027-02-01');
    expect(await admits(store, [monthly('month', 1)])).toBe(true);
  });
});
