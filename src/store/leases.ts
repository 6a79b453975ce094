import { HOLDERS_SHOWN } from './meters.ts';

export type SavedLeases = readonly (readonly [holder: string, until: number])[];

/** The holders of one lease meter, in memory. */
export class Leases {
  readonly #held = new Map<string, { readonly until: number; readonly durable: boolean }>();
  /** No lease expires before this time, so `count` can usually skip the scan. */
  #firstExpiry = Infinity;

  constructor(saved: SavedLeases) {
    for (const [holder, until] of saved) this.hold(holder, until, true);
  }

  count(now: number): number {
    if (now >= this.#firstExpiry) {
      this.#firstExpiry = Infinity;
      for (const [holder, { until }] of this.#held) {
        if (until <= now) this.#held.delete(holder);
        else this.#firstExpiry = Math.min(this.#firstExpiry, until);
      }
    }
    return this.#held.size;
  }

  hold(holder: string, until: number, durable: boolean): void {
    this.#held.set(holder, { until, durable });
    this.#firstExpiry = Math.min(this.#firstExpiry, until);
  }

  /** Returns whether the lease was durable, in which case the meter must be saved again. */
  free(holder: string): boolean {
    const durable = this.#held.get(holder)?.durable ?? false;
    this.#held.delete(holder);
    return durable;
  }

  oldest(): string[] {
    return [...this.#held]
      .sort(([, a], [, b]) => a.until - b.until)
      .slice(0, HOLDERS_SHOWN)
      .map(([holder]) => holder);
  }

  save(): SavedLeases {
    return [...this.#held].filter(([, { durable }]) => durable).map(([holder, { until }]) => [holder, until]);
  }
}
