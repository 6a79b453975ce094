export type CircuitState = 'closed' | 'open' | 'half-open';

/** A circuit breaker. It opens after consecutive failures, then allows one trial call per period until one succeeds. */
export class Circuit {
  #failures = 0;
  #trialAt = 0;
  #trying = false;

  constructor(
    readonly threshold: number,
    readonly openMs: number,
  ) {}

  get state(): CircuitState {
    if (this.#failures < this.threshold) return 'closed';
    return this.#trying || this.waitMs === 0 ? 'half-open' : 'open';
  }

  /** The time until the next trial call is allowed. */
  get waitMs(): number {
    return this.#failures < this.threshold ? 0 : Math.max(0, this.#trialAt - performance.now());
  }

  /** The next period starts when a trial starts, so a trial that never finishes cannot keep the circuit open. */
  admit(): boolean {
    if (this.#failures < this.threshold) return true;
    if (this.waitMs > 0) return false;
    this.#trialAt = performance.now() + this.openMs;
    this.#trying = true;
    return true;
  }

  /** Returns whether this success closed the circuit. */
  succeeded(): boolean {
    const wasOpen = this.#failures >= this.threshold;
    this.#failures = 0;
    return wasOpen;
  }

  /** Returns whether this failure opened the circuit. */
  failed(): boolean {
    if (++this.#failures < this.threshold) return false;
    this.#trialAt = performance.now() + this.openMs;
    this.#trying = false;
    return this.#failures === this.threshold;
  }
}
