import { SECOND } from '../core/clock.ts';
import type { MeterReading } from '../store/meters.ts';
import { PERIOD_MS } from './calendar.ts';
import type { Allowance } from './limits.ts';

/** The `Retry-After` for streams and running tasks, whose end cannot be predicted. */
const LEASE_WAIT = 5 * SECOND;

/** A rate's count has a fraction. It is rounded up, since part of a unit cannot be spent. */
export function usedOf({ used }: MeterReading): number {
  return Math.max(0, Math.ceil(used - 1e-6));
}

export function remainingOf({ meter }: Allowance, reading: MeterReading): number {
  return Math.max(0, meter.limit - usedOf(reading));
}

/** Seconds until a spent allowance has room for one more. */
export function waitOf({ meter }: Allowance, { used, resetMs }: MeterReading): number {
  if (meter.kind === 'leases') return LEASE_WAIT / SECOND;
  const ms = meter.kind === 'rate' ? ((used + 1 - meter.limit) * meter.periodMs) / Math.max(meter.limit, 1) : resetMs;
  return Math.max(1, Math.ceil(ms / SECOND));
}

/** Writes the headers of draft-ietf-httpapi-ratelimit-headers for a fixed list of allowances, except shadow limits. */
export class RateHeaders {
  readonly #items: readonly { readonly allowance: Allowance; readonly at: number; readonly name: string }[];
  readonly #policy: string;

  constructor(allowances: readonly Allowance[]) {
    // The schema keeps quotes and backslashes out of a limit's name.
    this.#items = allowances
      .map((allowance, at) => {
        const { limit, kind, period } = allowance;
        return { allowance, at, name: `"${limit.name}.${kind}${period ? `.${period}` : ''}"` };
      })
      .filter(({ allowance }) => !allowance.meter.shadow);
    this.#policy = this.#items
      .map(({ name, allowance: { meter, period } }) => {
        const span = period ? `w=${PERIOD_MS[period] / SECOND}` : 'qu="concurrent-requests"';
        return `${name};q=${meter.limit};${span}`;
      })
      .join(', ');
  }

  /** Names and values, flat. */
  write(readings: readonly MeterReading[]): string[] {
    let state = '';
    for (const { allowance, at, name } of this.#items) {
      const reading = readings[at];
      if (!reading) continue;
      const remaining = remainingOf(allowance, reading);
      state += `${state && ', '}${name};r=${remaining}`;
      if (!allowance.period) continue;
      state += `;t=${remaining === 0 ? waitOf(allowance, reading) : Math.ceil(reading.resetMs / SECOND)}`;
    }
    return state ? ['ratelimit', state, 'ratelimit-policy', this.#policy] : [];
  }
}
