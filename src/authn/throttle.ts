import { isIPv6 } from 'node:net';
import ipaddr from 'ipaddr.js';
import { LRUCache } from 'lru-cache';
import { RateLimiterMemory } from 'rate-limiter-flexible';
import { type Clock, formatDuration, SECOND } from '../core/clock.ts';
import { Refusal } from '../core/refusal.ts';

/**
 * Counts bad credentials by address. It is consulted only after a credential has failed, so that a valid caller behind
 * the same NAT or balancer is never locked out.
 */
export class FailureThrottle {
  readonly #limiter = new RateLimiterMemory({ points: 1, duration: 60 });
  /** Until when each address is throttled. An eviction also deletes from the limiter, which has no size limit. */
  readonly #until = new LRUCache<string, number>({
    max: 20_000,
    noDisposeOnSet: true,
    dispose: (_, key) => void this.#limiter.delete(key),
  });

  constructor(private readonly clock: Clock) {}

  isThrottled(address: string): boolean {
    return (this.#until.get(networkOf(address)) ?? 0) > this.clock();
  }

  /** Counts one failure, and returns a `throttled` refusal after more than `allowed` in a minute. */
  async fail(address: string, allowed: number, cause: Refusal): Promise<Refusal | undefined> {
    const key = networkOf(address);
    const { consumedPoints, msBeforeNext } = await this.#limiter.penalty(key);
    const over = consumedPoints > allowed;
    this.#until.set(key, over ? this.clock() + msBeforeNext : 0);
    if (!over) return undefined;
    const retryAfterSeconds = Math.max(1, Math.ceil(msBeforeNext / SECOND));
    const wait = formatDuration(retryAfterSeconds * SECOND);
    return new Refusal('throttled', `too many bad credentials from this address; retry in ${wait}`, {
      retryAfterSeconds,
      by: 'limits.failedAttempts',
      detail: cause.options.detail ?? cause.message,
      attempt: cause.options.attempt,
    });
  }
}

/** One IPv6 host can use a whole /64. */
function networkOf(address: string): string {
  return isIPv6(address) ? ipaddr.IPv6.parse(address.replace(/%.*/, '')).parts.slice(0, 4).join(':') : address;
}
