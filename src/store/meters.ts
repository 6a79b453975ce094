/** A calendar day or month, in milliseconds since the epoch. */
export interface Window {
  readonly start: number;
  readonly end: number;
  /** The end of the window after this one. */
  readonly nextEnd: number;
}

interface Allowance {
  /** Names the count. It says nothing of `limit`, so a new number applies to what was already used. */
  readonly key: string;
  readonly limit: number;
  /** Counts what fits, but never holds a call back. */
  readonly shadow: boolean;
}

interface Counted extends Allowance {
  /** What admission charges. Tokens cost nothing then: they are charged once they are known. */
  readonly cost: 0 | 1;
}

/** A count that drains evenly, by `limit` in each period. */
export interface RateMeter extends Counted {
  readonly kind: 'rate';
  readonly periodMs: number;
}

/** A count that starts afresh with each calendar window. */
export interface WindowMeter extends Counted {
  readonly kind: 'window';
  readonly calendar: { windowAt(now: number): Window };
}

/** Places held at once. Admission takes one for `ttlMs`. */
export interface LeaseMeter extends Allowance {
  readonly kind: 'leases';
  readonly ttlMs: number;
}

export type CountMeter = RateMeter | WindowMeter;
export type Meter = CountMeter | LeaseMeter;

export interface MeterReading {
  /** Whether there was room for one more. */
  readonly fits: boolean;
  /** With the call's own charge, if it was made. A rate's count has a fraction. */
  readonly used: number;
  /** Until a rate or window is back at zero. */
  readonly resetMs: number;
  /** When leases are full: up to `HOLDERS_SHOWN` of their holders, the first to lapse first. */
  readonly holders?: readonly string[];
}

export const HOLDERS_SHOWN = 100;

/** Forgives the rounding in a rate's fraction. */
export const SLACK = 1e-6;

export type MeterChange =
  /** Never refused. A negative amount is a refund, down to zero. */
  | { readonly kind: 'charge'; readonly meter: CountMeter; readonly amount: number }
  /** Takes or renews a lease, over the limit if need be. Only a `durable` one is worth keeping past this process. */
  | {
      readonly kind: 'hold';
      readonly key: string;
      readonly holder: string;
      readonly ttlMs: number;
      readonly durable: boolean;
    }
  | { readonly kind: 'free'; readonly key: string; readonly holder: string };
