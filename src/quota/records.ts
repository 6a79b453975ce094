import type { Config } from '../config/config.ts';
import { orgOf } from '../core/caller.ts';
import type { RateMeter } from '../store/meters.ts';

/** The part of an org's records that one of its callers may use. */
const CALLER_SHARE = 3 / 4;

/** The meters that limit what a caller and its org add to the store. They empty at the rate at which records expire. */
export function recordMeters({ limits, timeouts }: Config, callerId: string): RateMeter[] {
  const meter = { kind: 'rate', shadow: false, cost: 1, periodMs: Math.max(1, timeouts.ownership) } as const;
  // The key of a named limit has three parts, so it cannot be one of these.
  return [
    { ...meter, key: `records|caller:${callerId}`, limit: Math.ceil(limits.records * CALLER_SHARE) },
    { ...meter, key: `records|org:${orgOf(callerId)}`, limit: limits.records },
  ];
}
