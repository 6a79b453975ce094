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
  isRecordWrite,
  type Store,
  type StoreContext,
  type StoreWrite,
  storeUnavailable,
  type UsageRows,
} from '../store.ts';
import { Batcher, type ScriptArgument, type ScriptCall, type ScriptOperation } from './batcher.ts';
import { checkServers, connect, describeRedis, type RedisClient } from './connect.ts';
import { KeyLayout, METER_TAG } from './layout.ts';

type RawReading = [fits: 0 | 1, used: string, resetMs: number, holders?: string[]];

const PROBE_INTERVAL = 100;
/** How long the id of a batch of usage is remembered, and so the longest outage after which a resend is safe. */
const BATCH_ID_TTL = DAY / 4;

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
  #failure: unknown;
  #probeTimer: NodeJS.Timeout | undefined;
  #serving = false;

  private constructor(client: RedisClient, config: Config, redis: RedisConfig, context: StoreContext) {
    this.#client = client;
    this.#layout = new KeyLayout(redis.prefix, redis.cluster !== undefined);
    this.#log = context.log;
    this.#batcher = new Batcher(client, config.timeouts.store, context, (error) => this.#fail(error));
    client.on('close', () => this.#fail(new Error('the connection to Redis was closed')));
    if (config.onStoreFailure === 'local') {
      this.#local = new MemoryMeters(context.clock, () => undefined);
      this.#trimTimer = setInterval(() => {
        this.#local?.takeUnsaved();
        this.#local?.trim();
      }, 10 * SECOND).unref();
    }
  }

  static async open(config: Config, redis: RedisConfig, context: StoreContext): Promise<RedisStore> {
    const where = describeRedis(redis);
    const client = await connect(config, redis);
    const store = new RedisStore(client, config, redis, context);
    try {
      await checkServers(client, redis, context.log);
      const claim: ScriptCall = {
        operation: 'claim',
        keys: [store.#layout.key(METER_TAG, 'format')],
        args: [FORMAT, ''],
      };
      checkFormat(await store.#batcher.run<string>(METER_TAG, claim), where);
    } catch (error) {
      await store.close();
      throw error instanceof Refusal ? new Error(`cannot use ${where}: ${error.options.detail}`) : error;
    }
    store.#serving = true;
    return store;
  }

  get(keys: readonly string[]): Promise<(string | undefined)[]> {
    return Promise.all(keys.map((key) => this.#runOnRecord('get', key)));
  }

  async claim(key: string, value: string, ttlMs?: number): Promise<string> {
    return (await this.#runOnRecord('claim', key, value, expiry(ttlMs))) ?? value;
  }

  swap(key: string, expected: string | undefined, value: string, ttlMs: number): Promise<string | undefined> {
    return this.#runOnRecord('swap', key, value, expiry(ttlMs), expected === undefined ? 0 : 1, expected ?? '');
  }

  async apply(changes: readonly StoreWrite[]): Promise<void> {
    const requests = new Map<string, ScriptCall>();
    for (const change of changes) {
      const isRecord = isRecordWrite(change);
      if (!isRecord) this.#local?.change(change);
      const tag = isRecord ? this.#layout.tagOf(change.key) : METER_TAG;
      const request = requests.get(tag) ?? { operation: 'apply', keys: [], args: [] };
      requests.set(tag, request);
      this.#encodeChange(request, tag, change);
    }
    try {
      await Promise.all([...requests].map(([tag, request]) => this.#batcher.run(tag, request)));
    } catch (error) {
      if (changes.some(isRecordWrite)) throw error;
    }
  }

  async admit(meters: readonly Meter[], holder: string): Promise<MeterReading[]> {
    if (this.#local && this.#failure) return this.#local.admit(meters, holder);
    try {
      const readings = await this.#runOnMeters('admit', meters, holder);
      this.#local?.syncFrom(meters, readings);
      return readings;
    } catch (error) {
      if (!this.#local) throw error;
      return this.#local.admit(meters, holder);
    }
  }

  read(meters: readonly Meter[]): Promise<MeterReading[]> {
    return this.#runOnMeters('read', meters);
  }

  async addUsage(month: string, batchId: string, rows: UsageRows): Promise<void> {
    await this.#batcher.run(METER_TAG, {
      operation: 'addUsage',
      keys: [this.#layout.usage(month), this.#layout.key(METER_TAG, `b:${batchId}`)],
      args: [BATCH_ID_TTL, rows.size, ...[...rows].flatMap(([row, amounts]) => [row, amounts.join(' ')])],
    });
  }

  async usage(month: string): Promise<UsageRows> {
    const rows = new Map<string, number[]>();
    let cursor = '0';
    do {
      const request: ScriptCall = { operation: 'usage', keys: [this.#layout.usage(month)], args: [cursor] };
      const [next, pairs] = await this.#batcher.run<[string, string[]]>(METER_TAG, request);
      for (let at = 0; at < pairs.length; at += 2) {
        const [row = '', text = ''] = pairs.slice(at, at + 2);
        rows.set(row, text.split(' ').map(Number));
      }
      cursor = next;
    } while (cursor !== '0');
    return rows;
  }

  assertWritable(): void {
    if (this.#failure && !this.#local) throw storeUnavailable(this.#failure);
  }

  /** Writes a key, because a full or demoted server still answers PING. */
  async probe(): Promise<void> {
    const write = (tag: string): Promise<unknown> =>
      this.#batcher.run(tag, { operation: 'apply', keys: [this.#layout.key(tag, 'probe')], args: ['put', '', MINUTE] });
    await Promise.all(this.#layout.tags.map(write));
    if (this.#failure) this.#log.info({}, 'Redis takes writes again');
    this.#failure = undefined;
  }

  async close(): Promise<void> {
    // Requests are answered in order, so this waits for those in flight.
    if (this.#serving && !this.#failure) await this.probe().catch(() => {});
    this.#serving = false;
    clearTimeout(this.#probeTimer);
    clearInterval(this.#trimTimer);
    this.#client.disconnect();
  }

  async #runOnRecord(operation: ScriptOperation, key: string, ...args: ScriptArgument[]): Promise<string | undefined> {
    const tag = this.#layout.tagOf(key);
    const keys = [this.#layout.record(tag, key)];
    return (await this.#batcher.run<string | null>(tag, { operation, keys, args })) ?? undefined;
  }

  async #runOnMeters(operation: ScriptOperation, meters: readonly Meter[], ...args: string[]): Promise<MeterReading[]> {
    const request: ScriptCall = { operation, keys: [], args };
    for (const meter of meters) this.#encodeMeter(request, meter);
    const readings = await this.#batcher.run<RawReading[]>(METER_TAG, request);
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
      const { start, end, nextEnd } = meter.calendar.windowAt(this.#batcher.now(METER_TAG));
      args.push(start, end, nextEnd);
    } else {
      args.push(meter.kind === 'rate' ? meter.periodMs : meter.ttlMs);
    }
  }

  #encodeChange(request: ScriptCall, tag: string, change: StoreWrite): void {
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
      keys.push(this.#layout.record(tag, change.key));
      if (change.kind === 'put') args.push(change.value, expiry(change.ttlMs));
    }
  }

  #fail(error: unknown): void {
    if (!this.#serving) return;
    if (!this.#failure) this.#log.error({ problem: messageOf(error) }, 'Redis takes no writes');
    this.#failure = error;
    // This server is no longer the master. A new connection finds the one that is.
    if (messageOf(error).includes('READONLY') && !(this.#client instanceof Cluster)) this.#client.disconnect(true);
    // A failed probe calls this method again, which schedules the next one.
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
