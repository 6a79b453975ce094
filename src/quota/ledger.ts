import type { Store, StoreWrite } from '../store/store.ts';
import type { LimitResolver } from './limit-resolver.ts';
import { type EarlierUsage, type TokenCount, tokensOf, ZERO_COUNT } from './tokens.ts';
import type { UsageRecorder } from './usage.ts';

/** What has been charged for a task, and to whom. This is the stored form. */
export interface LedgerEntry {
  /** The id of the task's latest send. Its caller pays for the work that follows, whoever comes to see it. */
  readonly send: string;
  readonly caller: string;
  readonly skill: string | undefined;
  readonly month: string;
  /** Characters of text in that send. */
  readonly sent: number;
  readonly count: TokenCount;
  /** The sends before it. */
  readonly earlier?: EarlierUsage & { readonly tokens: number };
}

export function totalOf({ earlier, sent, count }: LedgerEntry): number {
  return (earlier?.tokens ?? 0) + tokensOf(sent, count);
}

/** What an entry leaves to the next send. */
export function carriedOver(entry: LedgerEntry): NonNullable<LedgerEntry['earlier']> {
  const { count, earlier = ZERO_COUNT } = entry;
  return { tokens: totalOf(entry), received: earlier.received + count.received, last: count.last ?? earlier.last };
}

/**
 * A task may work on after its send has returned, and any call on any replica may be the first to see the cost. So
 * each such task has an entry in the store, and only the call that moves the entry forward charges the difference.
 */
export class TokenLedger {
  constructor(
    private readonly store: Store,
    private readonly usage: UsageRecorder,
    private readonly plans: LimitResolver,
    private readonly agent: string,
  ) {}

  get month(): string {
    return this.usage.currentMonth();
  }

  /** Nothing for a task that ended within its send, and so has been paid for in full. */
  async find(taskId: string): Promise<LedgerEntry | undefined> {
    const [text] = await this.store.get([this.#key(taskId)]);
    return parse(text);
  }

  /** For a task whose id nobody else knows yet. */
  create(taskId: string, entry: LedgerEntry): StoreWrite {
    return { kind: 'put', key: this.#key(taskId), value: JSON.stringify(entry), ttlMs: this.#ttlMs };
  }

  /** Gives `next` if it took the place of `known`, or else the entry that stands. */
  async replace(taskId: string, known: LedgerEntry | undefined, next: LedgerEntry): Promise<LedgerEntry | undefined> {
    const expected = known && JSON.stringify(known);
    const found = await this.store.swap(this.#key(taskId), expected, JSON.stringify(next), this.#ttlMs);
    return found === expected ? next : parse(found);
  }

  /** Returns the tokens charged, which are negative when a report shows that the estimate was too high. */
  charge(changes: StoreWrite[], known: LedgerEntry | undefined, next: LedgerEntry): number {
    const before = known?.send === next.send ? known : undefined;
    const paid = before ? tokensOf(before.sent, before.count) : 0;
    let amount = tokensOf(next.sent, next.count) - paid;
    const { tally, tokenMeters } = this.plans.get(next.caller, this.agent, next.skill);
    if (next.count.reported === undefined) {
      this.usage.addTokens(tally, 0, amount);
    } else if (before && before.count.reported === undefined && before.month === this.month) {
      this.usage.addTokens(tally, amount + paid, -paid);
    } else {
      // An estimate in a month that is over may have been billed, so it stands.
      amount = Math.max(0, amount);
      this.usage.addTokens(tally, amount, 0);
    }
    if (amount !== 0) for (const meter of tokenMeters) changes.push({ kind: 'charge', meter, amount });
    return amount;
  }

  /** Like `charge`, and resolves when the limits know of it. */
  async chargeNow(known: LedgerEntry | undefined, next: LedgerEntry): Promise<number> {
    const changes: StoreWrite[] = [];
    const amount = this.charge(changes, known, next);
    await this.store.apply(changes);
    return amount;
  }

  get #ttlMs(): number {
    return this.plans.config.timeouts.ownership;
  }

  #key(taskId: string): string {
    return `tokens/${this.agent}/${taskId}`;
  }
}

function parse(text: string | undefined): LedgerEntry | undefined {
  return text === undefined ? undefined : (JSON.parse(text) as LedgerEntry);
}
