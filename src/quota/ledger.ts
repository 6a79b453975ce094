import type { StoreWrite } from '../store/store.ts';
import type { LimitSet } from './limits.ts';
import type { QuotaState } from './state.ts';
import { type EarlierUsage, type TokenCount, tokensOf, ZERO_COUNT } from './tokens.ts';

/** What has been charged for a task, and to whom. This is the stored form. */
export interface LedgerEntry {
  /** The id of the task's latest send. Its caller pays for the work that follows, whoever reads the task. */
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

/** The totals that the entry of the task's next send starts from. */
export function carriedOver(entry: LedgerEntry): NonNullable<LedgerEntry['earlier']> {
  const { count, earlier = ZERO_COUNT } = entry;
  return { tokens: totalOf(entry), received: earlier.received + count.received, last: count.last ?? earlier.last };
}

/**
 * The tokens charged for the tasks of one agent. A task may keep working after its send has returned, and any call on
 * any replica may be the first to see the new cost. So each such task has an entry in the store, and only the call
 * that updates the entry charges the difference.
 */
export class TokenLedger {
  readonly budget: number | undefined;
  readonly usagePath: readonly string[] | undefined;

  constructor(
    readonly state: QuotaState,
    private readonly limits: LimitSet,
    readonly agent: string,
  ) {
    this.budget = limits.config.agents[agent]?.taskTokens;
    this.usagePath = limits.config.agents[agent]?.usagePath;
  }

  get month(): string {
    return this.limits.calendars.month.windowAt(this.state.clock()).name;
  }

  /** A task that ended within its send has been charged in full, and has no entry. */
  async find(taskId: string): Promise<LedgerEntry | undefined> {
    const [text] = await this.state.store.get([this.#key(taskId)]);
    return parse(text);
  }

  /** For a new task, which no other call can be updating. */
  create(taskId: string, entry: LedgerEntry): StoreWrite {
    return { kind: 'put', key: this.#key(taskId), value: JSON.stringify(entry), ttlMs: this.#ttlMs };
  }

  /** Compare-and-swap. Returns `next` if it replaced `known`, or else the entry that is in the store. */
  async replace(taskId: string, known: LedgerEntry | undefined, next: LedgerEntry): Promise<LedgerEntry | undefined> {
    const expected = known && JSON.stringify(known);
    const found = await this.state.store.swap(this.#key(taskId), expected, JSON.stringify(next), this.#ttlMs);
    return found === expected ? next : parse(found);
  }

  /**
   * Records the tokens that `next` adds to `known`, and returns the writes that charge them to the limits. The amount is
   * negative when a reported count replaces an estimate that was too high.
   */
  charge(known: LedgerEntry | undefined, next: LedgerEntry): { amount: number; writes: StoreWrite[] } {
    const before = known?.send === next.send ? known : undefined;
    const paid = before ? tokensOf(before.sent, before.count) : 0;
    let amount = tokensOf(next.sent, next.count) - paid;
    const { usage, tokenMeters } = this.limits.resolve(next.caller, this.agent, next.skill);
    if (next.count.reported === undefined) {
      this.state.usage.addTokens(usage, 0, amount);
    } else if (before && before.count.reported === undefined && before.month === this.month) {
      this.state.usage.addTokens(usage, amount + paid, -paid);
    } else {
      // An estimate in a past month may already be on a bill, so it is not taken back.
      amount = Math.max(0, amount);
      this.state.usage.addTokens(usage, amount, 0);
    }
    return { amount, writes: amount === 0 ? [] : tokenMeters.map((meter) => ({ kind: 'charge', meter, amount })) };
  }

  get #ttlMs(): number {
    return this.limits.config.timeouts.ownership;
  }

  #key(taskId: string): string {
    return `tokens/${this.agent}/${taskId}`;
  }
}

function parse(text: string | undefined): LedgerEntry | undefined {
  return text === undefined ? undefined : (JSON.parse(text) as LedgerEntry);
}
