import { type Clock, SECOND } from '../core/clock.ts';
import { messageOf } from '../core/refusal.ts';

/** The cooldown until the first successful fetch. It is short, since an issuer may start just after the gateway. */
const FIRST_RETRY = 2 * SECOND;

interface Options {
  readonly clock: Clock;
  readonly refreshMs: number;
  readonly cooldownMs: number;
  /** Called when fetching starts to fail, or fails in a new way. */
  readonly onProblem: (problem: string) => void;
}

/** A document fetched from an issuer: one fetch at a time, a pause between fetches, and the last good copy on failure. */
export class CachedDocument<T> {
  value: T | undefined;
  fetchedAt = Number.NEGATIVE_INFINITY;
  /** Why the latest fetch failed, if it did. */
  problem: string | undefined;
  #attemptedAt = Number.NEGATIVE_INFINITY;
  #fetching: Promise<void> | undefined;

  constructor(
    private readonly fetch: () => Promise<T>,
    private readonly options: Options,
  ) {}

  /** Never rejects. */
  async refreshIfDue(): Promise<void> {
    if (this.#since(this.fetchedAt) >= this.options.refreshMs) await this.refresh();
  }

  /** Does nothing during the cooldown. Never rejects. */
  async refresh(): Promise<void> {
    const { cooldownMs } = this.options;
    const pause = this.value === undefined ? Math.min(cooldownMs, FIRST_RETRY) : cooldownMs;
    if (this.#since(this.#attemptedAt) >= pause) {
      this.#fetching ??= this.#attempt().finally(() => {
        this.#fetching = undefined;
      });
    }
    await this.#fetching;
  }

  async #attempt(): Promise<void> {
    const { clock, onProblem } = this.options;
    try {
      this.value = await this.fetch();
      this.fetchedAt = clock();
      this.problem = undefined;
    } catch (error) {
      const problem = messageOf(error) || 'cannot connect';
      if (problem !== this.problem) onProblem(problem);
      this.problem = problem;
    }
    this.#attemptedAt = clock();
  }

  /** Absolute, so that setting the clock back does not delay the next fetch. */
  #since(time: number): number {
    return Math.abs(this.options.clock() - time);
  }
}
