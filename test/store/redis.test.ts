import { describe, expect, it, onTestFinished } from 'vitest';
import { DAY, HOUR } from '../../src/core/clock.ts';
import type { Store } from '../../src/store/store.ts';
import { configFrom } from '../support/config.ts';
import { Authority } from '../support/pki.ts';
import { installed } from '../support/programs.ts';
import { type ServerOptions, startCluster, startRedis, startSentinels } from '../support/redis.ts';
import { admits, eventually, isWritable, monthly, rate, storeFrom, UNAVAILABLE, used } from './fixtures.ts';

const record = [{ kind: 'put', key: 'owner', value: 'acme/prod' }] as const;
const impatient = { timeouts: { store: '250ms' } };

async function stopping<T extends { stop(): Promise<unknown> }>(starting: Promise<T>) {
  const started = await starting;
  onTestFinished(async () => {
    await started.stop();
  });
  return started;
}

async function single(settings: object = {}, options?: ServerOptions) {
  const server = await stopping(startRedis(options));
  return { server, ...(await storeFrom({ redis: server.config, ...settings })) };
}

/** Waits without touching Redis, so that the store must recover by itself. */
function recovery(store: Store) {
  return eventually(() => {
    store.assertWritable();
    return 'writable';
  }).toBe('writable');
}

it.each([
  ['http://localhost', 'expected a URL such as redis://'],
  ['redis://:pass/word@localhost', 'percent-encoded'],
  [{ cluster: [] }, 'at least one'],
  [{ url: 'redis://localhost', sentinels: 'localhost:26379' }, 'exactly one of'],
  [{ url: 'redis://localhost', tls: { cert: 'a.pem' } }, 'cert and key together'],
])('explains what is wrong with `redis: %j`', (redis, message) => {
  expect(() => configFrom({ agents: {}, redis })).toThrow(message);
});

describe.skipIf(!installed('redis-server'))('Redis', () => {
  describe('at start', () => {
    it('names a wrong password without showing it', async () => {
      const server = await stopping(startRedis({ password: 'right' }));
      const error = await storeFrom({ redis: `redis://:hunter2@${server.address}` }).catch((thrown) => thrown);
      expect(error.message).toContain(`cannot connect to Redis at ${server.address}: WRONGPASS`);
      expect(error.message).not.toContain('hunter2');
    });

    it('trusts only the CA it was given', async () => {
      const [authority, other] = await Promise.all([Authority.create(), Authority.create('Other')]);
      const { cert, key } = await authority.server();
      const server = await stopping(startRedis({ tls: { cert, key, ca: authority.pem } }));
      const open = (ca: string) => storeFrom({ redis: { ...server.config, tls: { ca: 'ca' } } }, { files: { ca } });
      await expect(open(other.pem)).rejects.toThrow(/certificate/);
      await expect(open('')).rejects.toThrow('ca holds no certificate');
      const missing = storeFrom({ redis: { ...server.config, tls: { ca: 'missing' } } });
      await expect(missing).rejects.toThrow('redis.tls.ca: cannot read missing');
    });

    it('refuses a server that evicts', async () => {
      const lines = ['maxmemory 100mb', 'maxmemory-policy allkeys-lru'];
      await expect(single({}, { lines })).rejects.toThrow('set its maxmemory-policy to noeviction');
    });

    it('refuses another storage format', async () => {
      const server = await stopping(startRedis());
      await server.command('set', 'a2a:{q}format', '2');
      await expect(storeFrom({ redis: server.config })).rejects.toThrow('holds storage format 2');
    });
  });

  it('sends all calls of one turn as one command', async () => {
    const { server, store } = await single();
    await server.command('config', 'resetstat');
    const calls = Array.from({ length: 20 }, () => [store.admit([monthly('m', 5)], 'a'), store.apply(record)]);
    await Promise.all(calls.flat().map(async (call) => call));
    expect(await server.command('info', 'commandstats')).toMatch(/cmdstat_evalsha:calls=1,/);
  });

  it("counts on the server's clock, whatever a replica's says", async () => {
    const { server, store } = await single();
    const { store: wrong } = await storeFrom({ redis: server.config }, { clock: () => Date.now() + 400 * DAY });
    expect(await admits(wrong, [monthly('m', 1), rate('r', 1, HOUR)])).toBe(true);
    for (const replica of [store, wrong]) {
      const readings = await replica.read([monthly('m', 1), rate('r', 1, HOUR)]);
      expect(readings).toMatchObject([{ fits: false }, { fits: false }]);
      expect(readings[0]!.resetMs).toBeLessThanOrEqual(31 * DAY);
    }
  });

  it('counts a batch of usage once, however often it is sent', async () => {
    const { store } = await single();
    for (const id of ['same', 'same']) await store.addUsage('2027-01', id, new Map([['row', [1]]]));
    expect(await store.usage('2027-01')).toEqual(new Map([['row', [1]]]));
  });

  it('loads its script again when the server has forgotten it', async () => {
    const { server, store } = await single();
    await server.command('script', 'flush');
    expect(await admits(store, [monthly('m', 1)])).toBe(true);
  });

  it('refuses while the server is down, lets streams go on, and recovers with its counts', async () => {
    const { server, store } = await single();
    await store.admit([monthly('m', 5)], 'a');
    await server.stop();
    await expect(store.admit([monthly('m', 5)], 'b')).rejects.toMatchObject(UNAVAILABLE);
    await expect(store.get(['owner'])).rejects.toMatchObject(UNAVAILABLE);
    await expect(store.apply(record)).rejects.toMatchObject(UNAVAILABLE);
    await expect(store.apply([{ kind: 'free', key: 'streams', holder: 'a' }])).resolves.toBeUndefined();
    expect(() => store.assertWritable()).toThrow('store is unavailable');
    await server.start();
    await recovery(store);
    expect(await used(store, monthly('m', 5))).toEqual([1]);
  });

  it('refuses while the server is frozen, and the refused call is not charged when it wakes', async () => {
    const { server, store } = await single(impatient);
    server.freeze();
    await expect(store.admit([monthly('m', 5)], 'a')).rejects.toMatchObject(UNAVAILABLE);
    await expect(store.get(['owner'])).rejects.toMatchObject(UNAVAILABLE);
    server.thaw();
    await recovery(store);
    expect(await used(store, monthly('m', 5))).toEqual([0]);
  });

  it('keeps reads while the server is full', async () => {
    const { server, store } = await single();
    await store.apply(record);
    await server.command('config', 'set', 'maxmemory', 1);
    const [writable, values] = await Promise.all([isWritable(store), store.get(['owner'])]);
    expect({ writable, values }).toEqual({ writable: false, values: ['acme/prod'] });
    await server.command('config', 'set', 'maxmemory', 0);
    await recovery(store);
  });

  it('notices a demoted server, and recovers when it is a master again', async () => {
    const { server, store } = await single();
    const master = await stopping(startRedis());
    await server.command('replicaof', '127.0.0.1', master.port);
    await expect(store.probe()).rejects.toMatchObject({ options: { detail: expect.stringContaining('READONLY') } });
    await server.command('replicaof', 'no', 'one');
    await recovery(store);
  });

  it('with `onStoreFailure: local`, counts on from what it last knew, but stores no owner', async () => {
    const { server, store } = await single({ onStoreFailure: 'local' });
    const meters = [monthly('m', 3)];
    await store.admit(meters, 'a');
    await store.admit(meters, 'b');
    await server.stop();
    expect([await admits(store, meters), await admits(store, meters)]).toEqual([true, false]);
    await expect(store.apply(record)).rejects.toMatchObject(UNAVAILABLE);
  });

  it('spreads records over a cluster, and recovers when a node comes back', async () => {
    const cluster = await stopping(startCluster());
    const { store } = await storeFrom({ redis: cluster.config });
    const keys = Array.from({ length: 300 }, (_, at) => `task:${at}`);
    await store.apply(keys.map((key) => ({ kind: 'put', key, value: key })));
    for (const node of cluster.nodes) expect(await node.command('dbsize')).toBeGreaterThan(30);

    await cluster.nodes[1]!.stop();
    await expect(store.get(keys)).rejects.toMatchObject(UNAVAILABLE);
    await cluster.nodes[1]!.start();
    await recovery(store);
    expect(await store.get(keys)).toEqual(keys);
  });

  it.for(['stop', 'freeze'] as const)('follows a Sentinel failover under load (%s)', async (how, { annotate }) => {
    const sentinels = await stopping(startSentinels());
    const { store } = await storeFrom({ redis: sentinels.config, ...impatient });
    const meters = [monthly('m', 1e9)];
    await store.admit(meters, 'first');
    await (await sentinels.master()).command('wait', 1, 5000);
    let admitted = 1;
    let inFlight = 0;
    const load = setInterval(() => {
      inFlight++;
      void admits(store, meters)
        .then(
          () => admitted++,
          () => {},
        )
        .finally(() => inFlight--);
    }, 2);
    onTestFinished(() => clearInterval(load));
    await eventually(() => admitted).toBeGreaterThan(50);

    await sentinels.failover(how);
    const before = admitted;
    await eventually(() => admitted).toBeGreaterThan(before + 20);
    clearInterval(load);
    await eventually(() => inFlight).toBe(0);
    // Replication is asynchronous, so the last few charges may be lost.
    const [counted = 0] = await used(store, ...meters);
    await annotate(`${admitted} calls admitted, ${counted} counted`);
    expect(Math.abs(admitted - counted)).toBeLessThan(25);
  });
});
