import { type Period } from '../config/schema/values.ts';
import { DAY, HOUR, MINUTE, SECOND } from '../core/clock.ts';
import type { Window } from '../store/meters.ts';

export interface NamedWindow extends Window {
  /** `2027-01` or `2027-01-31`. */
  readonly name: string;
}

/** A month's length here is used only in headers. Days and months are counted by the calendar. */
export const PERIOD_MS: Readonly<Record<Period, number>> = {
  second: SECOND,
  minute: MINUTE,
  hour: HOUR,
  day: DAY,
  month: 30 * DAY,
};

/** Longer than any month. */
const SEARCH_SPAN = 33 * DAY;

/** The days or months of a time zone. */
export class Calendar {
  readonly #unit: 'day' | 'month';
  readonly #timeZone: string;
  #format: Intl.DateTimeFormat | undefined;
  #current: NamedWindow | undefined;

  constructor(unit: 'day' | 'month', timeZone: string) {
    this.#unit = unit;
    this.#timeZone = timeZone;
  }

  windowAt(now: number): NamedWindow {
    if (!this.#current || now < this.#current.start || now >= this.#current.end) {
      const name = this.#nameAt(now);
      const end = this.#endOf(now);
      const start = firstSecond(now - SEARCH_SPAN, (time) => this.#nameAt(time) >= name);
      this.#current = { name, start, end, nextEnd: this.#endOf(end) };
    }
    return this.#current;
  }

  /** A binary search needs no special case for days of 23 or 25 hours, or for zones that skip midnight. */
  #endOf(now: number): number {
    const name = this.#nameAt(now);
    return firstSecond(now, (time) => this.#nameAt(time) > name);
  }

  #nameAt(time: number): string {
    const timeZone = this.#timeZone;
    this.#format ??= new Intl.DateTimeFormat('en', { timeZone, year: 'numeric', month: '2-digit', day: '2-digit' });
    const parts = new Map(this.#format.formatToParts(time).map(({ type, value }) => [type, value]));
    const month = `${parts.get('year')}-${parts.get('month')}`;
    return this.#unit === 'month' ? month : `${month}-${parts.get('day')}`;
  }
}

/** The first whole second after `from` at which `reached` is true. */
function firstSecond(from: number, reached: (time: number) => boolean): number {
  let before = Math.floor(from / SECOND);
  let after = Math.ceil((from + SEARCH_SPAN) / SECOND);
  while (after - before > 1) {
    const middle = Math.floor((before + after) / 2);
    if (reached(middle * SECOND)) after = middle;
    else before = middle;
  }
  return after * SECOND;
}
