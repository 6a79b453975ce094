import { chmod, mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { ClassicLevel } from 'classic-level';
import { SECOND } from '../../core/clock.ts';
import { messageOf } from '../../core/refusal.ts';
import { type StoreContext, storeUnavailable } from '../store.ts';

const WRITE_BUFFER = 8 * 2 ** 20;
const SWEEP_STEP = 1000;

/** Stored values by key. `undefined` deletes. */
type Writes = Map<string, string | undefined>;

/**
 * LevelDB with expiry. Reads are synchronous and see every write made so far. All writes of one turn of the event
 * loop go out as one batch, and one batch at a time, which keeps them in order.
 */
export class Disk {
  readonly #db: ClassicLevel;
  readonly #context: StoreContext;
  #queued: Writes = new Map();
  #writing: Writes = new Map();
  /** The write of `#queued`, once it is scheduled. */
  #next: Promise<void> | undefined;
  #last: Promise<void> = Promise.resolve();
  /** Why writes fail, until the database has been reopened. */
  #failure: Error | undefined;
  #reopenTimer: NodeJS.Timeout | undefined;
  #reopening: Promise<void> | undefined;
  #closed = false;
  #sweptTo = '';

  private constructor(db: ClassicLevel, context: StoreContext) {
    this.#db = db;
    this.#context = context;
  }

  static async open(folder: string, context: StoreContext): Promise<Disk> {
    try {
      // Signing keys are kept here, and LevelDB makes its files readable by all.
      await mkdir(folder, { recursive: true, mode: 0o700 });
      await chmod(folder, 0o700);
      const db = new ClassicLevel(folder, { writeBufferSize: WRITE_BUFFER });
      await db.open();
      return new Disk(db, context);
    } catch (error) {
      const cause = (error as Error).cause ?? error;
      const why =
        (cause as NodeJS.ErrnoException).code === 'LEVEL_LOCKED'
          ? 'another gateway is using it; give each its own `data`, or set `redis` for replicas'
          : messageOf(cause);
      throw new Error(`cannot open the store in ${folder}: ${why}`, { cause: error });
    }
  }

  get(key: string): string | undefined {
    const stored = this.#stored(key);
    return stored === undefined || this.#hasExpired(stored) ? undefined : contentOf(stored);
  }

  /** Every entry whose key begins with `prefix`, by the rest of its key. It is for entries that never expire. */
  async list(prefix: string): Promise<[string, string][]> {
    try {
      const entries = await this.#db.iterator({ gte: prefix, lt: `${prefix}\u{10ffff}` }).all();
      return entries.map(([key, stored]) => [key.slice(prefix.length), contentOf(stored)]);
    } catch (error) {
      throw storeUnavailable(error);
    }
  }

  /** The change is not written until `commit` is called. */
  put(key: string, value: string, expires?: number): void {
    this.#queued.set(key, `${expires ?? ''}|${value}`);
  }

  delete(key: string): void {
    this.#queued.set(key, undefined);
  }

  /** Resolves once all changes so far have reached the operating system. */
  commit(): Promise<void> {
    if (!this.#next) {
      this.#next = this.#writeAfter(this.#last);
      this.#last = this.#next.catch(() => {});
    }
    return this.#next;
  }

  /** Whether a change to this key has not been written yet. */
  isPending(key: string): boolean {
    return this.#queued.has(key) || this.#writing.has(key);
  }

  assertWritable(): void {
    if (this.#failure) throw storeUnavailable(this.#failure);
  }

  /**
   * Reads the next `SWEEP_STEP` keys and deletes those that have expired. Returns the fraction that it deleted, or
   * `undefined` after the last key.
   */
  async sweep(): Promise<number | undefined> {
    const entries = await this.#db.iterator({ gt: this.#sweptTo, limit: SWEEP_STEP, fillCache: false }).all();
    // The iterator reads a snapshot, so check that the key has not been written since.
    const expired = entries.filter(([key, stored]) => this.#hasExpired(stored) && this.get(key) === undefined);
    for (const [key] of expired) this.delete(key);
    if (expired.length > 0) await this.commit();
    this.#sweptTo = entries[SWEEP_STEP - 1]?.[0] ?? '';
    return this.#sweptTo === '' ? undefined : expired.length / SWEEP_STEP;
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#reopenTimer);
    await this.#reopening;
    await this.#last;
    await this.#db.close();
  }

  #stored(key: string): string | undefined {
    if (this.#queued.has(key)) return this.#queued.get(key);
    if (this.#writing.has(key)) return this.#writing.get(key);
    try {
      return this.#db.getSync(key);
    } catch (error) {
      throw storeUnavailable(error);
    }
  }

  #hasExpired(stored: string): boolean {
    // A value with no expiry parses as NaN, for which the comparison is false.
    return Number.parseInt(stored, 10) <= this.#context.clock();
  }

  async #writeAfter(previous: Promise<void>): Promise<void> {
    await previous;
    await nextTurn();
    this.#writing = this.#queued;
    this.#queued = new Map();
    this.#next = undefined;
    const started = performance.now();
    let failed = false;
    try {
      if (this.#failure) throw this.#failure;
      const batch = this.#db.batch();
      for (const [key, stored] of this.#writing) {
        if (stored === undefined) batch.del(key);
        else batch.put(key, stored);
      }
      await batch.write();
    } catch (error) {
      failed = true;
      this.#fail(error);
      throw storeUnavailable(error);
    } finally {
      this.#writing = new Map();
      this.#context.observe('write', (performance.now() - started) / SECOND, failed);
    }
  }

  /** Stops all writes: a failed one leaves a partial record in LevelDB's log, and recovery drops all after it. */
  #fail(error: unknown): void {
    if (this.#failure || this.#closed) return;
    this.#failure = new Error(`cannot write to ${this.#db.location}: ${messageOf(error)}`, { cause: error });
    this.#context.log.error({ problem: this.#failure.message }, 'the store takes no writes; sends are refused');
    this.#scheduleReopen();
  }

  #scheduleReopen(): void {
    if (this.#closed) return;
    this.#reopenTimer = setTimeout(() => {
      this.#reopening = this.#reopen().catch(() => this.#scheduleReopen());
    }, SECOND).unref();
  }

  async #reopen(): Promise<void> {
    // Opening converts the logs to tables. Check for disk space first, because a failed open would also stop reads.
    const testFile = join(this.#db.location, 'room-check');
    try {
      await writeFile(testFile, Buffer.alloc(2 * WRITE_BUFFER));
    } finally {
      await rm(testFile, { force: true });
    }
    await this.#db.close();
    await this.#db.open();
    this.#failure = undefined;
    this.#context.log.info({}, 'the store takes writes again');
  }
}

function contentOf(stored: string): string {
  return stored.slice(stored.indexOf('|') + 1);
}
