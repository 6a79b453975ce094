import type { Party } from './party.ts';

/** The event loop is busy once one of its iterations has taken this long. */
const BUSY_MS = 2;
/** How many pieces of work an org may still do at once in a busy iteration. So light users hardly ever wait. */
const FREE_PASSES = 8;
/** What each gets in one iteration. A turn that resumes a socket has its cost later, so turns are counted as well as timed. */
const QUANTUM = { all: { ms: 4, turns: 64 }, org: { ms: 1, turns: 16 }, caller: { ms: 0.5, turns: 8 } };

type Waiters = (() => void)[];
type Callers = Map<string, Waiters>;

interface Budget {
  readonly until: number;
  /** The value of `#turnsGiven` at which it is spent. */
  readonly lastTurn: number;
}

/** Divides the processor's time. When the event loop is busy, orgs take turns, and so do the callers of each org. */
export class TurnQueue {
  /** By org. */
  readonly #waiting = new Map<string, Callers>();
  /** By org, in this iteration. */
  readonly #passes = new Map<string, number>();
  #busyAt: number | undefined;
  #turnsGiven = 0;

  lengthOf({ org, caller }: Party): number {
    return this.#waiting.get(org)?.get(caller)?.length ?? 0;
  }

  /** Returns `undefined` if the work can run now. */
  waitIfBusy(party: Party): Promise<void> | undefined {
    if (performance.now() < (this.#busyAt ?? this.#startIteration())) return undefined;
    const passes = (this.#passes.get(party.org) ?? 0) + 1;
    this.#passes.set(party.org, passes);
    return passes <= FREE_PASSES ? undefined : this.wait(party);
  }

  wait({ org, caller }: Party): Promise<void> {
    if (this.#busyAt === undefined) this.#startIteration();
    return new Promise((resolve) => {
      const callers = this.#waiting.get(org) ?? new Map<string, Waiters>();
      const queue = callers.get(caller) ?? [];
      queue.push(resolve);
      this.#waiting.set(org, callers.set(caller, queue));
    });
  }

  #startIteration(): number {
    setImmediate(() => void this.#giveTurns());
    this.#passes.clear();
    return (this.#busyAt = performance.now() + BUSY_MS);
  }

  async #giveTurns(): Promise<void> {
    await this.#serveEach(this.#waiting, 'all', (callers) =>
      this.#serveEach(callers, 'org', (queue) => this.#serveCaller(queue)),
    );
    this.#busyAt = undefined;
    if (this.#waiting.size > 0) this.#startIteration();
  }

  /** Serves each entry once, while the budget lasts. Whoever has been served moves to the end, or leaves if it is empty. */
  async #serveEach<Entry extends Callers | Waiters>(
    entries: Map<string, Entry>,
    level: keyof typeof QUANTUM,
    serve: (entry: Entry) => Promise<void>,
  ): Promise<void> {
    const budget = this.#budget(level);
    let left = entries.size;
    for (const [name, entry] of entries) {
      await serve(entry);
      entries.delete(name);
      if ((entry instanceof Map ? entry.size : entry.length) > 0) entries.set(name, entry);
      if (--left === 0 || this.#isSpent(budget)) return;
    }
  }

  async #serveCaller(queue: Waiters): Promise<void> {
    const budget = this.#budget('caller');
    this.#busyAt = budget.until;
    do {
      this.#turnsGiven++;
      queue.shift()?.();
      // The work of that turn runs in microtasks, and its time counts toward the budget.
      await new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
    } while (queue.length > 0 && !this.#isSpent(budget));
  }

  #budget(level: keyof typeof QUANTUM): Budget {
    return { until: performance.now() + QUANTUM[level].ms, lastTurn: this.#turnsGiven + QUANTUM[level].turns };
  }

  #isSpent({ until, lastTurn }: Budget): boolean {
    return this.#turnsGiven >= lastTurn || performance.now() >= until;
  }
}
