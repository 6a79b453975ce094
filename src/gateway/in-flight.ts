import { Refusal } from '../core/refusal.ts';

/** Something in flight that has deadlines, and can be told to stop. */
export interface Running {
  /** `now` is on the monotonic clock. */
  tick(now: number): void;
  interrupt(refusal: Refusal): void;
}

const TICK_MS = 50;
/** Up to this size, what a call holds is never what fills the memory. */
const SMALL = 64 * 1024;
/** How full the memory may be. Large requests are shed first and then large replies, so small calls always go on. */
const SHARES = {
  request: { small: 1, large: 0.75 },
  reply: { small: Number.POSITIVE_INFINITY, large: 0.9 },
};

/** All calls in flight and the memory they hold. One timer serves all their deadlines. */
export class InFlightRequests {
  readonly #running = new Set<Running>();
  bufferedBytes = 0;
  /** Calls that have no audit line yet. One may outlast its response. */
  unrecorded = 0;
  /** Set once the gateway is told to stop, so that callers are told not to reuse their connections. */
  draining = false;
  readonly #timer = setInterval(() => {
    const now = performance.now();
    for (const call of this.#running) call.tick(now);
  }, TICK_MS).unref();

  get inFlight(): number {
    return this.#running.size;
  }

  add(call: Running): void {
    this.#running.add(call);
  }

  remove(call: Running): void {
    this.#running.delete(call);
  }

  interruptAll(refusal: Refusal): void {
    for (const call of this.#running) call.interrupt(refusal);
  }

  /** Throws if a call may not grow by `more` to `total`. */
  requireRoom(more: number, total: number, isRequest: boolean, cap: number): void {
    const shares = isRequest ? SHARES.request : SHARES.reply;
    if (this.bufferedBytes + more <= cap * (total <= SMALL ? shares.small : shares.large)) return;
    const outcome = isRequest ? 'retry in 1s' : 'the agent has acted on the call, but its reply was dropped';
    throw new Refusal('overloaded', `the gateway is holding too much data (limits.bufferedBytes); ${outcome}`, {
      by: 'limits.bufferedBytes',
      retryAfterSeconds: 1,
    });
  }

  close(): void {
    clearInterval(this.#timer);
  }
}
