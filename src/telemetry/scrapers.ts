import { LRUCache } from 'lru-cache';
import { MINUTE } from '../core/clock.ts';

/** A scraper that has stopped delays the values of new series by at most this long. */
const MAX_DELAY = 2 * MINUTE;

/**
 * Decides which series a scrape shows at zero. `rate` and `increase` miss whatever a series counted before its first
 * sample, so a new series stays at zero until every scraper has read it once. The cutoff is the same for all scrapers
 * and never moves back, so no scraper can see a count fall, which it would take for a restart.
 */
export class Scrapers {
  /** When each one began its last scrape. */
  readonly #lastScrape = new LRUCache<string, number>({ max: 64 });
  #cutoff = -Infinity;

  /** Records a scrape that begins at `now`. It must show series created at the returned time or later at zero. */
  begin(scraper: string, now: number): number {
    const oldest = now - MAX_DELAY;
    const others = [...this.#lastScrape.values()].filter((time) => time > oldest);
    const seenByAll = Math.min(this.#lastScrape.get(scraper) ?? oldest, ...others);
    this.#cutoff = Math.max(this.#cutoff, oldest, seenByAll);
    this.#lastScrape.set(scraper, now);
    return this.#cutoff;
  }
}
