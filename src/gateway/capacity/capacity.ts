import { FairShare, Tally } from './fair-share.ts';

/** What the requests on this replica share, and how much of it each party holds. */
export class Capacity {
  readonly memory = new FairShare();
  /** Bytes that did not fit their party's share. They are kept apart, so that they take no room from other parties. */
  excessBytes = 0;
  unadmittedBytes = 0;
  /** Counted until the response has closed. */
  readonly calls = new FairShare();
  /** By `Party.callerAtAgent`. Counted until the response has been written. */
  readonly inFlight = new Tally();
  readonly cancels = new Tally();
  /** By org: the one reply that may grow although its share of memory is full. */
  readonly overdrafts = new Map<string, object>();
  readonly #slots = new Map<string, FairShare>();

  get bufferedBytes(): number {
    return this.memory.used + this.excessBytes + this.unadmittedBytes;
  }

  /** The calls in flight to one agent. */
  slotsOf(agent: string): FairShare {
    const slots = this.#slots.get(agent) ?? new FairShare(['org']);
    this.#slots.set(agent, slots);
    return slots;
  }
}
