/** A calendar day or month, in milliseconds since the epoch. */
export interface Window {
  readonly start: number;
  readonly end: number;
  /** The end of the window after this one. */
  readonly nextEnd: number;
}

interface BaseMeter {
  /** It does not include `limit`, so a changed limit applies to what was already used. */
  readonly key: string;
  readonly limit: number;
  /** Counts calls up to the limit, but never refuses one. */
  readonly shadow: boolean;
}

interface BaseCountMeter extends BaseMeter {
  /** What `admit` charges. It is 0 for tokens, which are charged later, once they are known. */
  readonly cost: 0 | 1;
}

/** A leaky bucket: the count falls evenly, by `limit` in each period. */
export interface RateMeter extends BaseCountMeter {
  readonly kind: 'rate';
  readonly periodMs: number;
}

/** A count that returns to zero at the start of each calendar window. */
export interface WindowMeter extends BaseCountMeter {
  readonly kind: 'window';
  readonly calendar: { windowAt(now: number): Window };
}

/** A limit on concurrent use. `admit` takes one lease for `ttlMs`. */
export interface LeaseMeter extends BaseMeter {
  readonly kind: 'leases';
  readonly ttlMs: number;
}

export type CountMeter = RateMeter | WindowMeter;
export type Meter = CountMeter | LeaseMeter;

export interface MeterReading {
  /** Whether there was room for one more. */
  readonly fits: boolean;
  /** Includes this call's charge, if it was made. For a rate it may be a fraction. */
  readonly used: number;
  /** The time until a rate or window is back at zero. */
  readonly resetMs: number;
  /** When leases are full: up to `HOLDERS_SHOWN` of their holders, in order of expiry. */
  readonly holders?: readonly string[];
}

export const HOLDERS_SHOWN = 100;

/** Allows for floating-point error in a rate's count. */
export const ROUNDING_TOLERANCE = 1e-6;

export type MeterChange =
  /** Never refused. A negative amount is a refund, down to zero. */
  | { readonly kind: 'charge'; readonly meter: CountMeter; readonly amount: number }
  /** Takes or renews a lease, even over the limit. The embedded store saves only `durable` leases to disk. */
  | {
      readonly kind: 'hold';
      readonly key: string;
      readonly holder: string;
      readonly ttlMs: number;
      readonly durable: boolean;
    }
  | { readonly kind: 'free'; readonly key: string; readonly holder: string };
