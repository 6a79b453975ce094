import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { DAY, HOUR } from '../../src/core/clock.ts';
import { folderWith } from '../support/config.ts';
import { Authority } from '../support/pki.ts';
import { installed } from '../support/programs.ts';
import { startCluster, startRedis, startSentinels } from '../support/redis.ts';
import { admits, eventually, leases, monthly, rate, storeFrom, used } from './fixtures.ts';

interface Backend {
  config?: object;
  files?: object;
  stop(): unknown;
}

const password = 'p@ss/w:rd';
const BACKENDS: Record<string, () => Promise<Backend>> = {
  'the embedded store': async () => ({ stop() {} }),
  Redis: () => startRedis(),
  'Redis Cluster': () => startCluster({ password }),
  'Redis behind Sentinel': () => startSentinels({ password }),
  'Redis with TLS and a password': async () => {
    const authority = await Authority.create();
    const [{ cert, key }, client] = await Promise.all([authority.server(), authority.client()]);
    const server = await startRedis({ password, tls: { cert, key, ca: authority.pem } });
    return {
      config: {
        url: `rediss://:${encodeURIComponent(password)}@${server.address}/2`,
        tls: { ca: 'ca.pem', cert: 'cert.pem', key: 'key.pem' },
      },
      files: { 'ca.pem': authority.pem, 'cert.pem': client.cert, 'key.pem': client.key },
      stop: () => server.stop(),
    };
  },
};

for (const [name, start] of Object.entries(BACKENDS)) {
  describe.skipIf(name.includes('Redis') && !installed('redis-server'))(name, () => {
    let backend: Backend;
    beforeAll(async () => {
      backend = await start();
    });
    afterAll(() => backend.stop());

    /** An empty store, and a way to open the same one again. */
    async function open() {
      const { config, files } = backend;
      const settings = config ? { redis: { ...config, prefix: `${randomUUID()}:` } } : { data: folderWith() };
      const again = async () => (await storeFrom(settings, { files })).store;
      return { store: await again(), again };
    }

    it('stores, replaces and deletes any text under any key', async () => {
      const { store } = await open();
      const keys = ['plain', 'a{b}c', '}{', 'tâche 🙂\r\n', 'format', ''];
      const values = ['1', '', '12|34', '"\\\0\r\n', 'é🙂', 'x'.repeat(100_000)];
      await store.apply(keys.map((key, at) => ({ kind: 'put', key, value: values[at]!, ttlMs: 30 * DAY })));
      expect(await store.get([...keys, 'absent'])).toEqual([...values, undefined]);

      await store.apply([
        { kind: 'delete', key: 'plain' },
        { kind: 'put', key: '}{', value: 'first' },
        { kind: 'put', key: '}{', value: 'second' },
      ]);
      expect(await store.get(['plain', '}{'])).toEqual([undefined, 'second']);
      expect(await store.get([])).toEqual([]);
    });

    it('forgets a record when its time is up, and lets it be claimed again', async () => {
      const { store } = await open();
      await store.apply([
        { kind: 'put', key: 'brief', value: 'a', ttlMs: 20 },
        { kind: 'put', key: 'kept', value: 'b', ttlMs: 20 },
        { kind: 'put', key: 'kept', value: 'b' },
      ]);
      await eventually(() => store.get(['brief', 'kept'])).toEqual([undefined, 'b']);
      expect(await store.claim('brief', 'c')).toBe('c');
    });

    it('gives all who claim one key the same value', async () => {
      const { store } = await open();
      const values = await Promise.all(['a', 'b', 'c'].map((value) => store.claim('key', value, HOUR)));
      expect(new Set([...values, await store.claim('key', 'd'), ...(await store.get(['key']))]).size).toBe(1);
    });

    it('lets one of many swap a record, and returns the stored value to the others', async () => {
      const { store } = await open();
      expect([await store.swap('key', '', 'no', HOUR), await store.swap('key', undefined, '', HOUR)]).toEqual([
        undefined,
        undefined,
      ]);
      const found = await Promise.all(['a', 'b', 'c'].map((value) => store.swap('key', '', value, HOUR)));
      expect([found, await store.swap('key', undefined, 'no', HOUR), await store.get(['key'])]).toEqual([
        ['', 'a', 'a'],
        'a',
        ['a'],
      ]);
    });

    it('keeps an existing record with ifAbsent', async () => {
      const { store } = await open();
      await store.apply(['first', 'second'].map((value) => ({ kind: 'put', key: 'key', value, ifAbsent: true })));
      expect(await store.get(['key'])).toEqual(['first']);
    });

    it('admits exactly the limit out of a thousand calls at once', async () => {
      const { store, again } = await open();
      const replicas = backend.config ? [store, await again(), await again()] : [store];
      const verdicts = await Promise.all(
        Array.from({ length: 1000 }, (_, at) => admits(replicas[at % replicas.length]!, [monthly('m', 100)])),
      );
      expect(verdicts.filter(Boolean)).toHaveLength(100);
      expect(await used(store, monthly('m', 100))).toEqual([100]);
    });

    it('charges all meters or none', async () => {
      const { store } = await open();
      const meters = [monthly('wide', 10), leases('open', 10), monthly('narrow', 2)];
      const verdicts = [];
      for (const holder of 'abcde') verdicts.push(await admits(store, meters, holder));
      expect(verdicts).toEqual([true, true, false, false, false]);
      expect(await used(store, ...meters)).toEqual([2, 2, 2]);
    });

    it('lets a call past a full shadow meter, and charges only the others', async () => {
      const { store } = await open();
      const meters = [monthly('shadow', 1, { shadow: true }), monthly('real', 5)];
      await store.admit(meters, 'a');
      expect(await store.admit(meters, 'b')).toMatchObject([
        { fits: false, used: 1 },
        { fits: true, used: 2 },
      ]);
    });

    it('refills a rate as time passes', async () => {
      const { store } = await open();
      const slow = [rate('slow', 2, DAY)];
      expect([await admits(store, slow), await admits(store, slow), await admits(store, slow)]).toEqual([
        true,
        true,
        false,
      ]);
      expect((await store.read(slow))[0]!.resetMs).toBeGreaterThan(23 * HOUR);
      const quick = [rate('quick', 1, 40)];
      await store.admit(quick, 'a');
      await eventually(() => admits(store, quick)).toBe(true);
    });

    it('resets a window when it ends', async () => {
      const { store } = await open();
      const windowAt = (now: number) => {
        const start = Math.floor(now / 100) * 100;
        return { start, end: start + 100, nextEnd: start + 200 };
      };
      const meters = [monthly('brief', 1, { calendar: { windowAt } })];
      await eventually(() => admits(store, meters)).toBe(false);
      await eventually(() => admits(store, meters)).toBe(true);
    });

    it('keeps the count when the limit changes', async () => {
      const { store } = await open();
      await store.admit([monthly('m', 1), rate('r', 1, DAY)], 'a');
      expect(await admits(store, [monthly('m', 2), rate('r', 2, DAY)])).toBe(true);
      expect(await store.read([monthly('m', 2), rate('r', 2, DAY)])).toMatchObject([{ fits: false }, { fits: false }]);
      expect(await admits(store, [monthly('none', 0)])).toBe(false);
      expect(await admits(store, [rate('never', 0, HOUR)])).toBe(false);
    });

    it('takes charges past the limit, exactly, and refunds down to zero', async () => {
      const { store } = await open();
      const tokens = monthly('tokens', 999_999_999_999_999, { cost: 0 });
      const total = monthly('small', 10, { cost: 0 });
      expect(await admits(store, [tokens, total])).toBe(true);
      await store.apply([
        { kind: 'charge', meter: tokens, amount: 123_456_789_012_345 },
        { kind: 'charge', meter: total, amount: 25 },
      ]);
      expect(await store.read([tokens, total])).toMatchObject([
        { fits: true, used: 123_456_789_012_345 },
        { fits: false, used: 25 },
      ]);
      await store.apply([{ kind: 'charge', meter: total, amount: -30 }]);
      expect(await used(store, total)).toEqual([0]);
    });

    it('frees a lease on request or when it expires, and names the oldest holders when full', async () => {
      const { store } = await open();
      const meter = leases('tasks', 2);
      await store.admit([meter], 'a');
      await store.apply([{ kind: 'hold', key: 'tasks', holder: 'b', ttlMs: 30_000, durable: true }]);
      expect(await store.admit([meter], 'c')).toMatchObject([{ fits: false, holders: ['b', 'a'] }]);
      await store.apply([{ kind: 'free', key: 'tasks', holder: 'a' }]);
      expect(await admits(store, [leases('tasks', 2, 30)], 'c')).toBe(true);
      await eventually(() => used(store, meter)).toEqual([1]);
    });

    it('adds up usage by month and row', async () => {
      const { store } = await open();
      const many = new Map(Array.from({ length: 1500 }, (_, row) => [`row 🙂${row}`, [1, 2]]));
      await store.addUsage('2027-01', 'one', many);
      await store.addUsage('2027-01', 'two', new Map([['row 🙂7', [10, 2 ** 50]]]));
      await store.addUsage('2027-02', 'three', new Map([['🙂', [5, 0]]]));
      expect(await store.usage('2027-01')).toEqual(new Map([...many, ['row 🙂7', [11, 2 ** 50 + 2]]]));
      expect(await store.usage('2027-02')).toEqual(new Map([['🙂', [5, 0]]]));
      expect((await store.usage('2026-12')).size).toBe(0);
    });

    it('keeps records, counts and running tasks across a restart', async () => {
      const { store, again } = await open();
      await store.admit([monthly('m', 5), rate('r', 1, DAY)], 'a');
      await store.apply([
        { kind: 'put', key: 'owner', value: 'acme/prod', ttlMs: DAY },
        { kind: 'hold', key: 'tasks', holder: 'sales/1', ttlMs: HOUR, durable: true },
      ]);
      await store.close();
      const reopened = await again();
      expect(await reopened.get(['owner'])).toEqual(['acme/prod']);
      expect(await used(reopened, monthly('m', 5), leases('tasks', 5))).toEqual([1, 1]);
      expect(await admits(reopened, [rate('r', 1, DAY)])).toBe(false);
    });
  });
}
