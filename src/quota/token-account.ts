import { isTerminal, type TaskState } from '../a2a/call.ts';
import type { Refusal } from '../core/refusal.ts';
import type { StoreWrite } from '../store/store.ts';
import { carriedOver, type LedgerEntry, type TokenLedger, totalOf } from './ledger.ts';
import { budgetSpent } from './refusals.ts';
import { maxCount, TokenCounter, type UsageEvent, ZERO_COUNT } from './tokens.ts';

export interface TaskUsageEvent extends UsageEvent {
  readonly taskId: string | undefined;
  readonly state: TaskState | undefined;
}

/** The call that an account belongs to. */
export interface TokenAccountOptions {
  readonly isStream: boolean;
  /** The existing task that the call names, and that task's entry before the call was forwarded. */
  readonly taskId: string | undefined;
  readonly entry: LedgerEntry | undefined;
  /** Present for a send. */
  readonly send?: Pick<LedgerEntry, 'send' | 'caller' | 'skill'>;
  readonly message?: SentMessage;
}

/** The facts about a message that its cost depends on. */
export interface SentMessage {
  /** Characters of text. */
  readonly length: number;
  /** Whether the reply comes only after the agent has stopped working. */
  readonly isBlocking: boolean;
  /** Whether it names a context. The agent may then add it to a task that already exists. */
  readonly namesContext: boolean;
}

/** What must be stored before an event is passed on. */
export interface TokenWrites {
  readonly writes: readonly StoreWrite[];
  /** A write that is already under way. It never rejects. */
  readonly pendingWrite?: Promise<void>;
}

const NO_WRITES: TokenWrites = { writes: [] };

/** Bounds what an outage of the store leaves in memory. */
const MAX_UNSETTLED = 100_000;

/** Charges the tokens that one call is the first to see. */
export class TokenAccount {
  charged = 0;
  readonly #counter: TokenCounter;
  /** The task's id, once other calls can see the task. From then on, charges go through its ledger entry. */
  #sharedTaskId: string | undefined;
  #entry: LedgerEntry | undefined;
  /** The send whose work the counter is counting. */
  #sendId: string | undefined;
  #settling: Promise<void> | undefined;

  constructor(
    private readonly ledger: TokenLedger,
    private readonly call: TokenAccountOptions,
  ) {
    const { send, entry, taskId, isStream } = call;
    this.#entry = entry;
    this.#sharedTaskId = taskId;
    this.#sendId = send ? undefined : entry?.send;
    // A subscriber is sent only the events that come after those already counted.
    this.#counter = new TokenCounter(ledger.usagePath, isStream && !send ? entry?.count : ZERO_COUNT);
  }

  get estimated(): boolean {
    return this.#counter.count.reported === undefined;
  }

  /** The refusal, if the task is over its budget. */
  get overBudget(): Refusal | undefined {
    const { budget } = this.ledger;
    const entry = budget === undefined ? undefined : this.#next();
    return entry && totalOf(entry) > (budget ?? Infinity) ? budgetSpent(this.ledger, entry) : undefined;
  }

  observe(event: TaskUsageEvent): TokenWrites {
    const { settled } = this.#counter.count;
    this.#counter.observe(event, this.#earlierUsage(event));
    if (this.call.message?.namesContext && this.#sendId === undefined) this.#sharedTaskId ??= this.#taskToShare(event);
    if (this.#sharedTaskId === undefined) return this.#chargeUnshared(event);

    if (this.#next() === this.#entry) return NO_WRITES;
    const isWorking = event.state === undefined || event.state === 'working';
    // Every event of a stream changes the estimate or the partial count. Those changes are stored once a second.
    if (this.call.isStream && isWorking && settled === this.#counter.count.settled && !this.overBudget) {
      this.ledger.state.unsettled.add(this);
      return NO_WRITES;
    }
    return { writes: [], pendingWrite: this.settle() };
  }

  /** Stores what has been counted. Never rejects: after a failure, the next flush tries again. */
  settle(): Promise<void> {
    const { unsettled } = this.ledger.state;
    const advance = async (): Promise<void> => {
      try {
        await this.#advance();
        unsettled.delete(this);
      } catch {
        if (unsettled.size < MAX_UNSETTLED) unsettled.add(this);
      }
    };
    this.#settling = this.#settling?.then(advance) ?? advance();
    return this.#settling;
  }

  /** The final reply to a blocking send shows that send's own count. Any other task may still show an earlier one. */
  #earlierUsage({ state }: TaskUsageEvent): LedgerEntry['earlier'] {
    if (!this.#entry || (this.call.message?.isBlocking && state !== 'submitted' && state !== 'working'))
      return undefined;
    return this.#sendId === undefined ? carriedOver(this.#entry) : this.#entry.earlier;
  }

  #chargeUnshared(event: TaskUsageEvent): TokenWrites {
    const next = this.#next();
    if (!next) return NO_WRITES;
    const { amount, writes } = this.ledger.charge(this.#entry, next);
    this.charged += amount;
    this.#entry = next;
    this.#sendId = next.send;
    this.#sharedTaskId = this.#taskToShare(event);
    return {
      writes: this.#sharedTaskId === undefined ? writes : [...writes, this.ledger.create(this.#sharedTaskId, next)],
    };
  }

  /** In 0.1 a task that has ended can take another message, which its budget must still cover. */
  #taskToShare({ kind, taskId, state }: TaskUsageEvent): string | undefined {
    return kind === 'message' || (isTerminal(state) && this.ledger.budget === undefined) ? undefined : taskId;
  }

  async #advance(): Promise<void> {
    for (let next = this.#next(); next && next !== this.#entry; next = this.#next()) {
      const known = this.#entry;
      const stored = await this.ledger.replace(this.#sharedTaskId ?? '', known, next);
      this.#entry = stored;
      if (!stored) continue;
      if (this.#sendId !== undefined && stored.send !== this.#sendId) {
        // A later send has taken the task over, and what was counted here is not part of its work.
        this.#sendId = stored.send;
        this.#counter.count = stored.count;
      } else if (stored.send === this.call.send?.send) {
        this.#sendId = stored.send;
      }
      if (stored !== next) continue;
      const { amount, writes } = this.ledger.charge(known, next);
      await this.ledger.state.store.apply(writes);
      this.charged += amount;
    }
  }

  /** The entry as it should be, given what this call has seen. */
  #next(): LedgerEntry | undefined {
    const entry = this.#entry;
    const { send } = this.call;
    const seen = this.#counter.count;
    if (send && this.#sendId === undefined) {
      const { month } = this.ledger;
      const earlier = entry && carriedOver(entry);
      return {
        send: send.send,
        caller: send.caller,
        skill: send.skill,
        month,
        sent: this.call.message?.length ?? 0,
        count: seen,
        earlier,
      };
    }
    return entry && maxCount(entry.count, seen) !== entry.count ? { ...entry, count: seen } : entry;
  }
}
