import { join } from 'node:path';
import { type Clock, MINUTE, SECOND } from '../../core/clock.ts';
import { MemoryMeters } from '../memory-meters.ts';
import type { Meter, MeterReading } from '../meters.ts';
import {
  checkFormat,
  FORMAT,
  isRecordWrite,
  type Store,
  type StoreContext,
  type StoreWrite,
  type UsageRows,
} from '../store.ts';
import { Disk } from './disk.ts';

const RECORD = 'r:';
const METER = 'm:';
const USAGE = 'u:';

/** The store of a single gateway: records in LevelDB, and meters in memory, saved every second. */
export class EmbeddedStore implements Store {
  readonly #disk: Disk;
  readonly #meters: MemoryMeters;
  readonly #clock: Clock;
  readonly #saveTimer: NodeJS.Timeout;
  #sweepTimer: NodeJS.Timeout | undefined;
  #closed = false;

  private constructor(disk: Disk, clock: Clock) {
    this.#disk = disk;
    this.#clock = clock;
    this.#meters = new MemoryMeters(clock, (key) => disk.get(METER + key));
    this.#saveTimer = setInterval(() => void this.#saveMeters(), SECOND).unref();
    this.#sweepIn(SECOND);
  }

  static async open(dataFolder: string, context: StoreContext): Promise<EmbeddedStore> {
    const folder = join(dataFolder, 'store');
    const disk = await Disk.open(folder, context);
    try {
      checkFormat(disk.get('format') ?? FORMAT, folder);
      disk.put('format', FORMAT);
      await disk.commit();
    } catch (error) {
      await disk.close();
      throw error;
    }
    return new EmbeddedStore(disk, context.clock);
  }

  async get(keys: readonly string[]): Promise<(string | undefined)[]> {
    return keys.map((key) => this.#disk.get(RECORD + key));
  }

  async claim(key: string, value: string, ttlMs?: number): Promise<string> {
    const existing = this.#disk.get(RECORD + key);
    if (existing === undefined) this.#put(key, value, ttlMs);
    if (this.#disk.isPending(RECORD + key)) await this.#disk.commit();
    return existing ?? value;
  }

  async swap(key: string, expected: string | undefined, value: string, ttlMs: number): Promise<string | undefined> {
    const found = this.#disk.get(RECORD + key);
    if (found !== expected) return found;
    this.#put(key, value, ttlMs);
    await this.#disk.commit();
    return found;
  }

  async apply(changes: readonly StoreWrite[]): Promise<void> {
    for (const change of changes) {
      if (change.kind === 'put') {
        const skip = change.ifAbsent && this.#disk.get(RECORD + change.key) !== undefined;
        if (!skip) this.#put(change.key, change.value, change.ttlMs);
      } else if (change.kind === 'delete') {
        this.#disk.delete(RECORD + change.key);
      } else {
        try {
          this.#meters.change(change);
        } catch {
          // The meter was not in memory, and the disk is being reopened after a fault that is already in the log.
        }
      }
    }
    if (changes.some(isRecordWrite)) await this.#disk.commit();
  }

  async admit(meters: readonly Meter[], holder: string): Promise<MeterReading[]> {
    return this.#meters.admit(meters, holder);
  }

  async read(meters: readonly Meter[]): Promise<MeterReading[]> {
    return this.#meters.read(meters);
  }

  /** A failed batch writes nothing, so a resend cannot count twice and the id is not needed. */
  async addUsage(month: string, _batchId: string, rows: UsageRows): Promise<void> {
    this.#disk.assertWritable();
    const sums = [...rows].map(([row, amounts]) => {
      const key = `${USAGE}${month}:${row}`;
      const before = this.#disk.get(key)?.split(' ') ?? [];
      return { key, text: amounts.map((amount, column) => amount + Number(before[column] ?? 0)).join(' ') };
    });
    for (const { key, text } of sums) this.#disk.put(key, text);
    await this.#disk.commit();
  }

  async usage(month: string): Promise<UsageRows> {
    const rows = await this.#disk.list(`${USAGE}${month}:`);
    return new Map(rows.map(([row, text]) => [row, text.split(' ').map(Number)]));
  }

  assertWritable(): void {
    this.#disk.assertWritable();
  }

  probe(): Promise<void> {
    this.#disk.put('probe', '');
    return this.#disk.commit();
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearInterval(this.#saveTimer);
    clearTimeout(this.#sweepTimer);
    await this.#saveMeters();
    await this.#disk.close();
  }

  #put(key: string, value: string, ttlMs: number | undefined): void {
    this.#disk.put(RECORD + key, value, ttlMs === undefined ? undefined : this.#clock() + ttlMs);
  }

  async #saveMeters(): Promise<void> {
    const meters = this.#meters.takeUnsaved();
    for (const { key, text, until } of meters) this.#disk.put(METER + key, text, until);
    try {
      if (meters.length > 0) await this.#disk.commit();
      this.#meters.trim();
    } catch {
      this.#meters.restoreUnsaved(meters);
    }
  }

  /** Sweeps more often while many keys have expired, so that it keeps up with any rate of writes. */
  #sweepIn(delay: number): void {
    if (this.#closed) return;
    this.#sweepTimer = setTimeout(() => {
      this.#disk.sweep().then(
        (share) => this.#sweepIn(share === undefined ? MINUTE : share > 0.1 ? 10 : SECOND),
        () => this.#sweepIn(MINUTE),
      );
    }, delay).unref();
  }
}
