import type { Party } from './party.ts';

/** How long work may run before the event loop reads its sockets again. */
const PERIOD_MS = 4;
/** A turn that resumes a socket has its cost later, when the socket is read. So turns are counted as well as timed. */
const TURNS_PER_PERIOD = 32;

/** Divides the processor's time. When the event loop is busy, orgs take turns, and so do the callers of each org. */
export class TurnQueue {
  size = 0;
  /** By org, then by caller. Whoever has had a turn moves to the end of its map. */
  readonly #waiting = new Map<string, Map<string, (() => void)[]>>();
  #periodEnd: number | undefined;

  /** Returns `undefined` if the work can run now. */
  waitIfBusy(party: Party): Promise<void> | undefined {
    return performance.now() < (this.#periodEnd ?? this.#startPeriod()) ? undefined : this.wait(party);
  }

  wait({ org, caller }: Party): Promise<void> {
    if (this.#periodEnd === undefined) this.#startPeriod();
    return new Promise((resolve) => {
      const callers = this.#waiting.get(org) ?? new Map<string, (() => void)[]>();
      const queue = callers.get(caller) ?? [];
      queue.push(resolve);
      this.size++;
      this.#waiting.set(org, callers.set(caller, queue));
    });
  }

  #startPeriod(): number {
    setImmediate(() => void this.#giveTurns());
    return (this.#periodEnd = performance.now() + PERIOD_MS);
  }

  async #giveTurns(): Promise<void> {
    const end = (this.#periodEnd = performance.now() + PERIOD_MS);
    for (let turns = 0; turns < TURNS_PER_PERIOD && this.size > 0 && performance.now() < end; turns++) {
      this.size--;
      rotate(this.#waiting, (callers) => {
        rotate(callers, (queue) => {
          queue.shift()?.();
          return queue.length;
        });
        return callers.size;
      });
      // The work of that turn runs in microtasks, and its time counts toward this period.
      await new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
    }
    this.#periodEnd = undefined;
    if (this.size > 0) this.#startPeriod();
  }
}

/** Serves the first entry, and moves it to the end. `serve` returns how much is left in it; an empty one is removed. */
function rotate<Value>(map: Map<string, Value>, serve: (value: Value) => number): void {
  const [first] = map;
  if (!first) return;
  map.delete(first[0]);
  if (serve(first[1]) > 0) map.set(...first);
}
