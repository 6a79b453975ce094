import type { Clock } from '../core/clock.ts';
import type { Log } from '../core/log.ts';
import { messageOf, Refusal } from '../core/refusal.ts';
import type { Meter, MeterChange, MeterReading } from './meters.ts';

/** One write. A record with no `ttlMs` is kept for good, and one `ifAbsent` leaves a standing record alone. */
export type StoreWrite =
  | {
      readonly kind: 'put';
      readonly key: string;
      readonly value: string;
      readonly ttlMs?: number;
      readonly ifAbsent?: boolean;
    }
  | { readonly kind: 'delete'; readonly key: string }
  | MeterChange;

/** Text records by key. Every method rejects with a `store_unavailable` refusal when it cannot finish. */
export interface RecordStore {
  get(keys: readonly string[]): Promise<(string | undefined)[]>;
  /** Stores `value` unless the key is taken, and returns whichever value stands, the same on every replica. */
  claim(key: string, value: string, ttlMs?: number): Promise<string>;
  /**
   * Takes one round trip. Once it resolves, records survive `kill -9`; counts follow within a second. Changes to
   * meters alone never reject, so that a stream outlives an outage.
   */
  apply(changes: readonly StoreWrite[]): Promise<void>;
}

/** Rows of whole numbers, by the name of the row. */
export type UsageRows = ReadonlyMap<string, readonly number[]>;

/** All that outlives a process or is shared by replicas. */
export interface Store extends RecordStore {
  /** Stores `value` only if the record is `expected`, where nothing means that there is none. Returns what it found. */
  swap(key: string, expected: string | undefined, value: string, ttlMs: number): Promise<string | undefined>;
  /** Checks every meter, then charges all or none. Leases go to `holder`. Throws or rejects if it cannot. */
  admit(meters: readonly Meter[], holder: string): MeterReading[] | Promise<MeterReading[]>;
  /** Charges nothing. */
  read(meters: readonly Meter[]): Promise<MeterReading[]>;
  /** Adds to a month's usage, column by column. After a failure, the same `batchId` may safely be sent again. */
  addUsage(month: string, batchId: string, rows: UsageRows): Promise<void>;
  usage(month: string): Promise<UsageRows>;
  /** Throws while writes are known to fail, so that no agent starts a task whose owner cannot be stored. */
  assertWritable(): void;
  /** Proves that the store takes writes. */
  probe(): Promise<void>;
  close(): Promise<void>;
}

export interface StoreContext {
  readonly log: Log;
  readonly clock: Clock;
  /** Hears of each trip to the disk or to Redis, which many calls may share. */
  readonly observe: (operation: string, seconds: number, failed: boolean) => void;
}

/** The version of the layout in docs/quotas.md. A store that holds another is not opened. */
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
