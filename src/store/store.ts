import type { Clock } from '../core/clock.ts';
import type { Log } from '../core/log.ts';
import { messageOf, Refusal } from '../core/refusal.ts';
import type { Meter, MeterChange, MeterReading } from './meters.ts';

export type StoreWrite = RecordPut | { readonly kind: 'delete'; readonly key: string } | MeterChange;

interface RecordPut {
  readonly kind: 'put';
  readonly key: string;
  readonly value: string;
  /** Without it, the record never expires. */
  readonly ttlMs?: number;
  /** Does not replace an existing record. */
  readonly ifAbsent?: boolean;
}

export function isRecordWrite(write: StoreWrite): write is Exclude<StoreWrite, MeterChange> {
  return write.kind === 'put' || write.kind === 'delete';
}

/** Text records by key. Every method rejects with a `store_unavailable` refusal when it cannot finish. */
export interface RecordStore {
  get(keys: readonly string[]): Promise<(string | undefined)[]>;
  /** Stores `value` unless the key exists. Returns the stored value, which is the same on every replica. */
  claim(key: string, value: string, ttlMs?: number): Promise<string>;
  /**
   * Takes one round trip. Once it resolves, records survive `kill -9`; meters do so within a second. Changes to
   * meters alone never reject, so that a stream continues while the store is down.
   */
  apply(changes: readonly StoreWrite[]): Promise<void>;
}

/** Rows of whole numbers, by the name of the row. */
export type UsageRows = ReadonlyMap<string, readonly number[]>;

/** The state that survives a restart and is shared by replicas. */
export interface Store extends RecordStore {
  /** Compare and set, where `undefined` means no record. Returns the value that it found. */
  swap(key: string, expected: string | undefined, value: string, ttlMs: number): Promise<string | undefined>;
  /** Checks every meter, then charges all or none. Leases go to `holder`. */
  admit(meters: readonly Meter[], holder: string): Promise<MeterReading[]>;
  /** Charges nothing. */
  read(meters: readonly Meter[]): Promise<MeterReading[]>;
  /** Adds to a month's usage, column by column. After a failure, the same `batchId` may safely be sent again. */
  addUsage(month: string, batchId: string, rows: UsageRows): Promise<void>;
  usage(month: string): Promise<UsageRows>;
  /** Throws while writes are known to fail, so that no agent starts a task whose owner cannot be stored. */
  assertWritable(): void;
  /** Rejects unless a write succeeds. */
  probe(): Promise<void>;
  close(): Promise<void>;
}

export interface StoreContext {
  readonly log: Log;
  readonly clock: Clock;
  /** Called for each round trip to the disk or to Redis. Many calls may share one. */
  readonly observe: (operation: string, seconds: number, failed: boolean) => void;
}

/** The version of the storage format. A store with another version is not opened. */
export const FORMAT = '1';

export function checkFormat(found: string, where: string): void {
  if (found === FORMAT) return;
  throw new Error(
    `${where} holds storage format ${found}, but this version of the gateway reads format ${FORMAT}; ` +
      'run the version that wrote it',
  );
}

export function storeUnavailable(cause: unknown): Refusal {
  if (cause instanceof Refusal) return cause;
  return new Refusal('store_unavailable', "the gateway's store is unavailable; retry in 1s", {
    detail: messageOf(cause),
    retryAfterSeconds: 1,
    cause,
  });
}
