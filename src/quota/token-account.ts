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
  readonly agent: string;
  readonly budget: number | undefined;
  readonly usagePath: readonly string[] | undefined;
  readonly stream: boolean;
  /** The existing task that it names, and that task's entry as it was before the call was forwarded. */
  readonly taskId: string | undefined;
  readonly entry: LedgerEntry | undefined;
  /** Present for a send. */
  readonly send: Pick<LedgerEntry, 'send' | 'caller' | 'skill'> | undefined;
}

/** What a send says, as far as its cost depends on that. */
export interface SentMessage {
  /** Characters of text. */
  readonly length: number;
  /** Whether the reply comes only once the agent has stopped working. */
  readonly waits: boolean;
  /** Whether it names a context, in which the agent may hand it to a task that already exists. */
  readonly namesContext: boolean;
}

/** What the accounts of one replica share. */
export interface Backlog {
  /** Accounts that have seen more than the store has confirmed. */
  readonly unsettled: Set<TokenAccount>;
}

/** Bounds what an outage of the store leaves in memory. */
const MAX_UNSETTLED = 100_000;

/** Charges the tokens that one call is the first to see. */
export class TokenAccount {
  /** For a send, to be set before the reply is seen. */
  sent: SentMessage | undefined;
  charged = 0;
  readonly #counter: TokenCounter;
  /** Set once other calls can see the task too, from when charges must go through its entry in the store. */
  #sharedAs: string | undefined;
  #entry: LedgerEntry | undefined;
  /** The send whose work the counter is counting. */
  #counting: string | undefined;
  #settling: Promise<void> | undefined;

  constructor(
    private readonly ledger: TokenLedger,
    private readonly backlog: Backlog,
    private readonly viewer: TokenAccountOptions,
  ) {
    const { send, entry, taskId, stream, usagePath } = viewer;
    this.#entry = entry;
    this.#sharedAs = taskId;
    this.#counting = send ? undefined : entry?.send;
    // A subscriber is sent only the events that come after those already counted.
    this.#counter = new TokenCounter(usagePath, stream && !send ? entry?.count : ZERO_COUNT);
  }

  get estimated(): boolean {
    return this.#counter.count.reported === undefined;
  }

  /** The refusal, if the task is past its budget. */
  get overBudget(): Refusal | undefined {
    const { agent, budget } = this.viewer;
    if (budget === undefined) return undefined;
    const entry = this.#next();
    if (!entry || totalOf(entry) <= budget) return undefined;
    return budgetSpent(agent, entry, budget);
  }

  /** Pushes onto `changes`, or gives a promise that never rejects. The frame should wait for either. */
  observe(changes: StoreWrite[], frame: TaskUsageEvent): Promise<void> | undefined {
    const { settled } = this.#counter.count;
    this.#counter.observe(frame, this.#leftovers(frame));
    if (this.sent?.namesContext && this.#counting === undefined) this.#sharedAs ??= this.#taskToShare(frame);
    if (this.#sharedAs === undefined) {
      this.#chargeAlone(changes, frame);
      return undefined;
    }

    if (this.#next() === this.#entry) return undefined;
    const isAtWork = frame.state === undefined || frame.state === 'working';
    // Estimates and partial counts come with every event of a stream, which is too often to tell the store. The
    // backlog is settled every second.
    if (this.viewer.stream && isAtWork && settled === this.#counter.count.settled && !this.overBudget) {
      this.backlog.unsettled.add(this);
      return undefined;
    }
    return this.settle();
  }

  /** Never rejects. What the store could not take stays in the backlog. */
  settle(): Promise<void> {
    const { unsettled } = this.backlog;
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

  /** The reply to a send that waited is the agent's last word on that send. Any other task may show an older one. */
  #leftovers({ state }: TaskUsageEvent): LedgerEntry['earlier'] {
    if (!this.#entry || (this.sent?.waits && state !== 'submitted' && state !== 'working')) return undefined;
    return this.#counting === undefined ? carriedOver(this.#entry) : this.#entry.earlier;
  }

  #chargeAlone(changes: StoreWrite[], frame: TaskUsageEvent): void {
    const next = this.#next();
    if (!next) return;
    this.charged += this.ledger.charge(changes, this.#entry, next);
    this.#entry = next;
    this.#counting = next.send;
    const taskId = this.#taskToShare(frame);
    if (taskId === undefined) return;
    this.#sharedAs = taskId;
    changes.push(this.ledger.create(taskId, next));
  }

  /** In 0.1 a task that has ended can take another message, which its budget must still cover. */
  #taskToShare({ kind, taskId, state }: TaskUsageEvent): string | undefined {
    return kind === 'message' || (isTerminal(state) && this.viewer.budget === undefined) ? undefined : taskId;
  }

  async #advance(): Promise<void> {
    for (let next = this.#next(); next && next !== this.#entry; next = this.#next()) {
      const known = this.#entry;
      const standing = await this.ledger.replace(this.#sharedAs ?? '', known, next);
      this.#entry = standing;
      if (!standing) continue;
      if (this.#counting !== undefined && standing.send !== this.#counting) {
        // A later send has taken the task over, and what was counted here is not part of its work.
        this.#counting = standing.send;
        this.#counter.count = standing.count;
      } else if (standing.send === this.viewer.send?.send) {
        this.#counting = standing.send;
      }
      if (standing === next) this.charged += await this.ledger.chargeNow(known, next);
    }
  }

  /** The entry as it should be, given what this call has seen. */
  #next(): LedgerEntry | undefined {
    const entry = this.#entry;
    const { send } = this.viewer;
    const seen = this.#counter.count;
    if (send && this.#counting === undefined) {
      const { month } = this.ledger;
      const earlier = entry && carriedOver(entry);
      return {
        send: send.send,
        caller: send.caller,
        skill: send.skill,
        month,
        sent: this.sent?.length ?? 0,
        count: seen,
        earlier,
      };
    }
    return entry && maxCount(entry.count, seen) !== entry.count ? { ...entry, count: seen } : entry;
  }
}
