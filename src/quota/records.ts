import type { Config } from '../config/config.ts';
import { orgOf } from '../core/caller.ts';
import type { Refusal } from '../core/refusal.ts';
import type { MeterReading, RateMeter } from '../store/meters.ts';
import { tooManyRecords } from './refusals.ts';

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

/** Returns a refusal if one of the meters is full. `readings` are in their order. */
export function checkRecords(
  callerId: string,
  meters: readonly RateMeter[],
  readings: readonly MeterReading[],
): Refusal | undefined {
  const at = readings.findIndex(({ fits }) => !fits);
  const [meter, reading] = [meters[at], readings[at]];
  return meter && reading && tooManyRecords(callerId, meter, reading.used);
}
