import { setTimeout as sleep } from 'node:timers/promises';

/** Runs jobs one at a time, with a pause before each. */
export class PacedQueue {
  #last: Promise<unknown> = Promise.resolve();
  #waiting = 0;

  constructor(
    private readonly limits: { readonly gapMs: number; readonly maxWaiting: number },
    private readonly busy: () => Error,
  ) {}

  /** Rejects with `busy` if the queue is full, or if the job's turn comes after `maxWaitMs`. */
  async run<T>(job: () => Promise<T>, maxWaitMs: number): Promise<T> {
    if (this.#waiting >= this.limits.maxWaiting) throw this.busy();
    const deadline = performance.now() + maxWaitMs;
    this.#waiting++;
    const turn = this.#last.then(async () => {
      this.#waiting--;
      if (performance.now() > deadline) throw this.busy();
      await sleep(this.limits.gapMs);
      return job();
    });
    this.#last = turn.catch(() => undefined);
    return turn;
  }
}
