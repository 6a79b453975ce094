import { Cluster } from 'ioredis';
import type { Config } from '../../config/config.ts';
import type { RedisConfig } from '../../config/schema/redis.ts';
import { DAY, MINUTE, SECOND } from '../../core/clock.ts';
import type { Log } from '../../core/log.ts';
import { messageOf, Refusal } from '../../core/refusal.ts';
import { MemoryMeters } from '../memory-meters.ts';
import type { Meter, MeterReading } from '../meters.ts';
import {
  checkFormat,
  FORMAT,
  type Store,
  type StoreContext,
  type StoreWrite,
  storeUnavailable,
  type UsageRows,
} from '../store.ts';
import { Batcher, type ScriptCall } from './batcher.ts';
import { checkServers, connect, describeRedis, type RedisClient } from './connect.ts';
import { KeyLayout } from './layout.ts';

type RawReading = [fits: 0 | 1, used: string, resetMs: number, holders?: string[]];

const PROBE_INTERVAL = 100;
/** How long the id of a batch of usage is remembered, and so the longest outage after which a resend is safe. */
const BATCH_MEMORY = DAY / 4;

/** The store that replicas share: one server, a master behind sentinels, or a cluster. */
export class RedisStore implements Store {
  readonly #client: RedisClient;
  readonly #batcher: Batcher;
  readonly #layout: KeyLayout;
  readonly #log: Log;
  /** With `onStoreFailure: local`: the counts as this replica last knew them. */
  readonly #local: MemoryMeters | undefined;
  readonly #trimTimer: NodeJS.Timeout | undefined;
  /** Why writes fail, until a probe succeeds. */
  #fault: unknown;
  #probeTimer: NodeJS.Timeout | undefined;
  #serving = false;

  private constructor(client: RedisClient, config: Config, redis: RedisConfig, context: StoreContext) {
    this.#client = client;
    this.#layout = new KeyLayout(redis.prefix, redis.cluster !== undefined);
    this.#log = context.log;
    this.#batcher = new Batcher(client, config.timeouts.store, context, (error) => this.#fail(error));
    client.on('close', () => this.#fail(new Error('the connection to Redis was closed')));
    if (config.onStoreFailure === 'local') {
      const local = new MemoryMeters(context.clock, () => undefined);
      this.#local = local;
      this.#trimTimer = setInterval(() => {
        local.takeUnsaved();
        local.trim();
      }, 10 * SECOND).unref();
    }
  }

  static async open(config: Config, redis: RedisConfig, context: StoreContext): Promise<RedisStore> {
    const where = describeRedis(redis);
    const client = await connect(config, redis);
    const store = new RedisStore(client, config, redis, context);
    try {
      await checkServers(client, where, context.log);
      const { meterLane } = store.#layout;
      checkFormat(await store.#claim(meterLane, store.#layout.key(meterLane, 'format'), FORMAT), where);
    } catch (error) {
      await store.close();
      throw error instanceof Refusal ? new Error(`cannot use ${where}: ${error.options.detail}`) : error;
    }
    store.#serving = true;
    return store;
  }

  async get(keys: readonly string[]): Promise<(string | undefined)[]> {
    return Promise.all(
      keys.map(async (key) => {
        const lane = this.#layout.laneOf(key);
        const request: ScriptCall = { operation: 'get', keys: [this.#layout.record(lane, key)], args: [] };
        return (await this.#batcher.run<string | null>(lane, request)) ?? undefined;
      }),
    );
  }

  claim(key: string, value: string, ttlMs?: number): Promise<string> {
    const lane = this.#layout.laneOf(key);
    return this.#claim(lane, this.#layout.record(lane, key), value, ttlMs);
  }

  async swap(key: string, expected: string | undefined, value: string, ttlMs: number): Promise<string | undefined> {
    const lane = this.#layout.laneOf(key);
    const args = [value, expiry(ttlMs), expected === undefined ? 0 : 1, expected ?? ''];
    const request: ScriptCall = { operation: 'swap', keys: [this.#layout.record(lane, key)], args };
    return (await this.#batcher.run<string | null>(lane, request)) ?? undefined;
  }

  async apply(changes: readonly StoreWrite[]): Promise<void> {
    const requests = new Map<string, ScriptCall>();
    let hasRecords = false;
    for (const change of changes) {
      const isRecord = change.kind === 'put' || change.kind === 'delete';
      if (isRecord) hasRecords = true;
      else this.#local?.change(change);
      const lane = isRecord ? this.#layout.laneOf(change.key) : this.#layout.meterLane;
      const request = requests.get(lane) ?? { operation: 'apply', keys: [], args: [] };
      requests.set(lane, request);
      this.#encodeChange(request, lane, change);
    }
    try {
      await Promise.all([...requests].map(([lane, request]) => this.#batcher.run(lane, request)));
    } catch (error) {
      if (hasRecords) throw error;
    }
  }

  admit(meters: readonly Meter[], holder: string): MeterReading[] | Promise<MeterReading[]> {
    const local = this.#local;
    if (local && this.#fault) return local.admit(meters, holder);
    const shared = this.#weigh({ operation: 'admit', keys: [], args: [holder] }, meters);
    if (!local) return shared;
    return shared.then(
      (readings) => {
        local.follow(meters, readings);
        return readings;
      },
      () => local.admit(meters, holder),
    );
  }

  read(meters: readonly Meter[]): Promise<MeterReading[]> {
    return this.#weigh({ operation: 'read', keys: [], args: [] }, meters);
  }

  async addUsage(month: string, batchId: string, rows: UsageRows): Promise<void> {
    const { meterLane } = this.#layout;
    await this.#batcher.run(meterLane, {
      operation: 'addUsage',
      keys: [this.#layout.usage(month), this.#layout.key(meterLane, `b:${batchId}`)],
      args: [BATCH_MEMORY, rows.size, ...[...rows].flatMap(([row, amounts]) => [row, amounts.join(' ')])],
    });
  }

  async usage(month: string): Promise<UsageRows> {
    const rows = new Map<string, number[]>();
    let cursor = '0';
    do {
      const request: ScriptCall = { operation: 'usage', keys: [this.#layout.usage(month)], args: [cursor] };
      const [next, pairs] = await this.#batcher.run<[string, string[]]>(this.#layout.meterLane, request);
      for (let at = 0; at < pairs.length; at += 2) {
        const [row = '', text = ''] = pairs.slice(at, at + 2);
        rows.set(row, text.split(' ').map(Number));
      }
      cursor = next;
    } while (cursor !== '0');
    return rows;
  }

  assertWritable(): void {
    if (this.#fault && !this.#local) throw storeUnavailable(this.#fault);
  }

  /** PING would not do: a full or demoted server still answers it. */
  async probe(): Promise<void> {
    await Promise.all(
      this.#layout.lanes.map((lane) =>
        this.#batcher.run(lane, {
          operation: 'apply',
          keys: [this.#layout.key(lane, 'probe')],
          args: ['put', '', MINUTE],
        }),
      ),
    );
    if (this.#fault) this.#log.info({}, 'Redis takes writes again');
    this.#fault = undefined;
  }

  async close(): Promise<void> {
    // Requests are answered in order, so those still on their way get to finish.
    if (this.#serving && !this.#fault) await this.probe().catch(() => {});
    this.#serving = false;
    clearTimeout(this.#probeTimer);
    clearInterval(this.#trimTimer);
    this.#client.disconnect();
  }

  #claim(lane: string, key: string, value: string, ttlMs?: number): Promise<string> {
    return this.#batcher.run(lane, { operation: 'claim', keys: [key], args: [value, expiry(ttlMs)] });
  }

  async #weigh(request: ScriptCall, meters: readonly Meter[]): Promise<MeterReading[]> {
    for (const meter of meters) this.#encodeMeter(request, meter);
    const readings = await this.#batcher.run<RawReading[]>(this.#layout.meterLane, request);
    return readings.map(([fits, used, resetMs, holders]) => ({
      fits: fits === 1,
      used: Number(used),
      resetMs,
      holders,
    }));
  }

  #encodeMeter({ keys, args }: ScriptCall, meter: Meter): void {
    keys.push(this.#layout.meter(meter.key));
    args.push(meter.kind, meter.limit, meter.shadow ? 1 : 0, meter.kind === 'leases' ? 1 : meter.cost);
    if (meter.kind === 'window') {
      const { start, end, nextEnd } = meter.calendar.windowAt(this.#batcher.now(this.#layout.meterLane));
      args.push(start, end, nextEnd);
    } else {
      args.push(meter.kind === 'rate' ? meter.periodMs : meter.ttlMs);
    }
  }

  #encodeChange(request: ScriptCall, lane: string, change: StoreWrite): void {
    const { keys, args } = request;
    args.push(change.kind === 'put' && change.ifAbsent ? 'putIfAbsent' : change.kind);
    if (change.kind === 'charge') {
      this.#encodeMeter(request, change.meter);
      args.push(change.amount);
    } else if (change.kind === 'hold' || change.kind === 'free') {
      keys.push(this.#layout.meter(change.key));
      args.push(change.holder);
      if (change.kind === 'hold') args.push(change.ttlMs);
    } else {
      keys.push(this.#layout.record(lane, change.key));
      if (change.kind === 'put') args.push(change.value, expiry(change.ttlMs));
    }
  }

  #fail(error: unknown): void {
    if (!this.#serving) return;
    if (!this.#fault) this.#log.error({ problem: messageOf(error) }, 'Redis takes no writes');
    this.#fault = error;
    // This server is no longer the master. A new connection finds the one that is.
    if (messageOf(error).includes('READONLY') && !(this.#client instanceof Cluster)) this.#client.disconnect(true);
    // A probe that fails comes back here.
    this.#probeTimer ??= setTimeout(() => {
      this.#probeTimer = undefined;
      this.probe().catch(() => {});
    }, PROBE_INTERVAL).unref();
  }
}

/** Redis takes only whole, positive lifetimes. */
function expiry(ttlMs: number | undefined): number | '' {
  return ttlMs === undefined ? '' : Math.max(1, Math.ceil(ttlMs));
}
