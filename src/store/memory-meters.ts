import type { Clock } from '../core/clock.ts';
import { Leases, type SavedLeases } from './leases.ts';
import { type CountMeter, type Meter, type MeterChange, type MeterReading, ROUNDING_TOLERANCE } from './meters.ts';

interface Count {
  used: number;
  /** When `used` was computed. */
  at: number;
  /** When it is back at zero. */
  until: number;
}

/** A serialised meter, and the time after which it can be deleted. */
export interface SavedMeter {
  readonly key: string;
  readonly text: string;
  readonly until: number;
}

const MAX_COUNTS = 100_000;

/** Meters in memory. redis/script.ts follows the same rules, and one contract suite tests both. */
export class MemoryMeters {
  readonly #counts = new Map<string, Count>();
  /** Never trimmed: the config bounds their number. */
  readonly #leases = new Map<string, Leases>();
  readonly #unsaved = new Set<string>();
  readonly #clock: Clock;
  readonly #load: (key: string) => string | undefined;

  /** `load` finds the saved text of a meter that is not in memory. */
  constructor(clock: Clock, load: (key: string) => string | undefined) {
    this.#clock = clock;
    this.#load = load;
  }

  read(meters: readonly Meter[], now = this.#clock()): MeterReading[] {
    return meters.map((meter) => this.#read(meter, now));
  }

  admit(meters: readonly Meter[], holder: string): MeterReading[] {
    const now = this.#clock();
    const readings = this.read(meters, now);
    if (meters.some((meter, at) => !meter.shadow && !readings[at]?.fits)) return readings;
    meters.forEach((meter, at) => {
      if (readings[at]?.fits) readings[at] = this.#take(meter, holder, now);
    });
    return readings;
  }

  change(change: MeterChange): void {
    const now = this.#clock();
    if (change.kind === 'charge') {
      this.#add(change.meter, change.amount, now);
    } else if (change.kind === 'hold') {
      this.#leasesOf(change.key).hold(change.holder, now + change.ttlMs, change.durable);
      if (change.durable) this.#unsaved.add(change.key);
    } else if (this.#leasesOf(change.key).free(change.holder)) {
      this.#unsaved.add(change.key);
    }
  }

  /** Sets the counts to the readings of another store. */
  syncFrom(meters: readonly Meter[], readings: readonly MeterReading[]): void {
    const now = this.#clock();
    meters.forEach((meter, at) => {
      if (meter.kind !== 'leases') this.#add(meter, (readings[at]?.used ?? 0) - this.#count(meter, now).used, now);
    });
  }

  /** The meters that changed since the last call. The caller must save them, because `trim` may now drop them. */
  takeUnsaved(): SavedMeter[] {
    const saved = [...this.#unsaved].map((key) => this.#save(key));
    this.#unsaved.clear();
    return saved;
  }

  /** Marks meters as unsaved again after a failed write. */
  restoreUnsaved(meters: readonly SavedMeter[]): void {
    for (const { key } of meters) this.#unsaved.add(key);
  }

  /** Drops the oldest saved counts, if there are too many. */
  trim(): void {
    for (const key of this.#counts.keys()) {
      if (this.#counts.size <= MAX_COUNTS) return;
      if (!this.#unsaved.has(key)) this.#counts.delete(key);
    }
  }

  #save(key: string): SavedMeter {
    const count = this.#counts.get(key);
    if (count) return { key, text: `${count.used} ${count.at} ${count.until}`, until: count.until };
    const leases = this.#leasesOf(key).save();
    return { key, text: JSON.stringify(leases), until: leases.reduce((last, [, until]) => Math.max(last, until), 0) };
  }

  #read(meter: Meter, now: number): MeterReading {
    if (meter.kind === 'leases') {
      const leases = this.#leasesOf(meter.key);
      const used = leases.count(now);
      if (used < meter.limit) return { fits: true, used, resetMs: 0 };
      return { fits: false, used, resetMs: 0, holders: leases.oldest() };
    }
    const { used, until } = this.#count(meter, now);
    return { fits: used + 1 <= meter.limit + ROUNDING_TOLERANCE, used, resetMs: until - now };
  }

  #take(meter: Meter, holder: string, now: number): MeterReading {
    if (meter.kind === 'leases') {
      const leases = this.#leasesOf(meter.key);
      leases.hold(holder, now + meter.ttlMs, false);
      return { fits: true, used: leases.count(now), resetMs: 0 };
    }
    const { used, until } = meter.cost === 0 ? this.#count(meter, now) : this.#add(meter, meter.cost, now);
    return { fits: true, used, resetMs: until - now };
  }

  #add(meter: CountMeter, amount: number, now: number): Count {
    const count = this.#count(meter, now);
    count.used = Math.max(0, count.used + amount);
    if (meter.kind === 'rate') count.until = now + Math.ceil(count.used * msPerUnit(meter));
    this.#unsaved.add(meter.key);
    return count;
  }

  /** The count at `now`. If the clock has moved back, the count does not fall and no new window begins. */
  #count(meter: CountMeter, now: number): Count {
    const count = this.#counts.get(meter.key) ?? this.#loadCount(meter.key);
    if (now >= count.until) count.used = 0;
    if (meter.kind === 'rate') {
      // Only tokens can exceed the limit. For other meters an excess means that the limit was lowered, so drop it.
      const owed = meter.cost === 0 ? count.used : Math.min(count.used, meter.limit);
      count.used = Math.max(0, owed - Math.max(0, now - count.at) / msPerUnit(meter));
      count.until = now + Math.ceil(count.used * msPerUnit(meter));
    } else {
      // An end beyond the next window came from a clock that was wrong.
      const { end, nextEnd } = meter.calendar.windowAt(now);
      if (now >= count.until || count.until > nextEnd) count.until = end;
    }
    count.at = now;
    return count;
  }

  #loadCount(key: string): Count {
    const [used = 0, at = 0, until = 0] = this.#load(key)?.split(' ').map(Number) ?? [];
    const count = { used, at, until };
    this.#counts.set(key, count);
    return count;
  }

  #leasesOf(key: string): Leases {
    let leases = this.#leases.get(key);
    if (!leases) {
      leases = new Leases(JSON.parse(this.#load(key) ?? '[]') as SavedLeases);
      this.#leases.set(key, leases);
    }
    return leases;
  }
}

function msPerUnit({ periodMs, limit }: { readonly periodMs: number; readonly limit: number }): number {
  return periodMs / Math.max(limit, 1);
}
