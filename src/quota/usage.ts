import { randomUUID } from 'node:crypto';
import { orgOf } from '../core/caller.ts';
import type { Clock } from '../core/clock.ts';
import { asRefusal, quote, Refusal } from '../core/refusal.ts';
import type { Store, UsageRows } from '../store/store.ts';
import type { Calendar } from './calendar.ts';

export const DIMENSIONS = ['org', 'caller', 'agent', 'skill'] as const;
export type Dimension = (typeof DIMENSIONS)[number];

/** In the order in which the store keeps them. */
export const MEASURES = ['requests', 'messages', 'reportedTokens', 'estimatedTokens'] as const;
type Measure = (typeof MEASURES)[number];

/** Has the dimensions that were asked for. `skill` is `null` for calls that were not restricted to one skill. */
export type UsageRow = Readonly<Partial<Record<Dimension, string | null>> & Record<Measure, number>>;

const ROWS_PER_BATCH = 1000;

/** What one caller has used of one skill of one agent, since the last flush. */
export class UsageCounter implements Record<Measure, number> {
  readonly row: string;
  requests = 0;
  messages = 0;
  reportedTokens = 0;
  estimatedTokens = 0;
  isPending = false;

  constructor(
    callerId: string,
    agent: string,
    skill: string | undefined,
    readonly months: Calendar,
  ) {
    this.row = JSON.stringify([callerId, agent, skill ?? null]);
  }

  take(): number[] {
    const amounts = MEASURES.map((measure) => this[measure]);
    this.requests = this.messages = this.reportedTokens = this.estimatedTokens = 0;
    this.isPending = false;
    return amounts;
  }
}

/** Adds up calls in memory, and hands the sums to the store in batches. */
export class UsageRecorder {
  readonly #store: Store;
  readonly #clock: Clock;
  #month = '';
  #touched: UsageCounter[] = [];
  /** Oldest first. A batch keeps its id until the store has confirmed it. */
  readonly #outbox: { readonly month: string; readonly id: string; readonly rows: UsageRows }[] = [];
  #flushing: Promise<void> = Promise.resolve();

  constructor(store: Store, clock: Clock) {
    this.#store = store;
    this.#clock = clock;
  }

  count(counter: UsageCounter, isSend: boolean): void {
    this.#touch(counter);
    counter.requests++;
    if (isSend) counter.messages++;
  }

  addTokens(counter: UsageCounter, reported: number, estimated: number): void {
    this.#touch(counter);
    counter.reportedTokens += reported;
    counter.estimatedTokens += estimated;
  }

  /** What a failed flush could not store stays for the next. */
  flush(): Promise<void> {
    const flush = async (): Promise<void> => {
      // During an outage this fails first, so the sums stay in their counters and the outbox does not grow.
      await this.#send();
      this.#seal();
      await this.#send();
    };
    this.#flushing = this.#flushing.then(flush, flush);
    return this.#flushing;
  }

  async report(month: string, currentMonth: string, by: readonly Dimension[]): Promise<UsageRow[]> {
    if (!/^\d{4}-(0[1-9]|1[0-2])$/.test(month)) {
      throw new Refusal('invalid_params', `expected a month such as 2027-01, not ${quote(month)}`);
    }
    const unknown = by.find((dimension) => !DIMENSIONS.includes(dimension));
    if (unknown !== undefined) {
      throw new Refusal('invalid_params', `cannot group by ${quote(unknown)}; expected ${DIMENSIONS.join(', ')}`);
    }
    await this.#requireComplete(month, month === currentMonth);
    return group(await this.#store.usage(month), by);
  }

  /** What the store has not confirmed, a batch at a time. */
  unsaved(): { readonly month: string; readonly rows: UsageRow[] }[] {
    this.#seal();
    return this.#outbox.map(({ month, rows }) => ({ month, rows: group(rows, ['caller', 'agent', 'skill']) }));
  }

  /** While the store takes no writes, replicas keep their usage in memory, so a report would be too low. */
  async #requireComplete(month: string, isCurrent: boolean): Promise<void> {
    try {
      await this.flush();
      await this.#store.probe();
    } catch (error) {
      if (!isCurrent && !this.unsaved().some((batch) => batch.month === month)) return;
      throw new Refusal('store_unavailable', `the usage of ${month} is incomplete until the store takes writes again`, {
        detail: asRefusal(error).options.detail,
        retryAfterSeconds: 1,
      });
    }
  }

  #touch(counter: UsageCounter): void {
    const month = counter.months.windowAt(this.#clock()).name;
    if (month !== this.#month) {
      this.#seal();
      this.#month = month;
    }
    if (!counter.isPending) this.#touched.push(counter);
    counter.isPending = true;
  }

  #seal(): void {
    for (let at = 0; at < this.#touched.length; at += ROWS_PER_BATCH) {
      const rows = new Map<string, readonly number[]>();
      // After a reload, two counters may belong to one row.
      for (const counter of this.#touched.slice(at, at + ROWS_PER_BATCH)) addTo(rows, counter.row, counter.take());
      this.#outbox.push({ month: this.#month, id: randomUUID(), rows });
    }
    this.#touched = [];
  }

  async #send(): Promise<void> {
    for (let batch = this.#outbox[0]; batch; batch = this.#outbox[0]) {
      await this.#store.addUsage(batch.month, batch.id, batch.rows);
      this.#outbox.shift();
    }
  }
}

function addTo(rows: Map<string, readonly number[]>, row: string, amounts: readonly number[]): void {
  const before = rows.get(row);
  rows.set(row, before ? amounts.map((amount, column) => amount + (before[column] ?? 0)) : amounts);
}

function group(stored: UsageRows, by: readonly Dimension[]): UsageRow[] {
  const groups = new Map<string, readonly number[]>();
  for (const [row, amounts] of stored) {
    const [caller, agent, skill] = JSON.parse(row) as [string, string, string | null];
    const names = { org: orgOf(caller), caller, agent, skill };
    addTo(groups, JSON.stringify(Object.fromEntries(by.map((dimension) => [dimension, names[dimension]]))), amounts);
  }
  return [...groups]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([names, [requests = 0, messages = 0, reportedTokens = 0, estimatedTokens = 0]]) => ({
      ...(JSON.parse(names) as Pick<UsageRow, Dimension>),
      requests,
      messages,
      reportedTokens,
      estimatedTokens,
    }));
}
