import { setTimeout as delay } from 'node:timers/promises';
import type { Timeouts } from '../config/schema/limits.ts';
import { SECOND } from '../core/clock.ts';
import { Refusal } from '../core/refusal.ts';
import type { InFlightRequests } from '../gateway/in-flight.ts';
import type { Connections } from './connections.ts';
import type { Listeners } from './listeners.ts';

const CHECK_MS = 20;
/** For the last words of interrupted calls to reach their callers. */
const LAST_WORDS_MS = 2 * SECOND;

interface Front {
  readonly traffic: InFlightRequests;
  readonly listeners: Listeners;
  readonly connections: Connections;
}

/** Serves on while a balancer takes the gateway out, stops accepting, lets calls finish, and ends those that do not. */
export async function drain(
  { traffic, listeners, connections }: Front,
  timeouts: Timeouts,
  hurry: AbortSignal,
): Promise<void> {
  traffic.draining = true;
  await until(() => hurry.aborted, timeouts.drainDelay);
  listeners.close();
  connections.goAway();
  const idle = (): boolean => traffic.inFlight === 0;
  await until(() => idle() || hurry.aborted, timeouts.drain);

  const message = 'the gateway is shutting down; a task that has begun goes on at the agent, so resubscribe to it';
  const refusal = new Refusal('shutting_down', message, { retryAfterSeconds: 1 });
  traffic.interruptAll(refusal);
  // An HTTP/2 call is over before its last frames have left, and its session closes once they have.
  await until(() => idle() && !connections.hasSessions, LAST_WORDS_MS);
}

/** Calls whose connections have closed may still have leases to return and audit lines to write. */
export function recorded(traffic: InFlightRequests): Promise<void> {
  return until(() => traffic.unrecorded === 0, LAST_WORDS_MS);
}

async function until(done: () => boolean, ms: number): Promise<void> {
  const deadline = performance.now() + ms;
  while (!done() && performance.now() < deadline) await delay(CHECK_MS);
}
