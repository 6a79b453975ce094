import { setTimeout as delay } from 'node:timers/promises';
import type { Timeouts } from '../config/schema/limits.ts';
import { SECOND } from '../core/clock.ts';
import { Refusal } from '../core/refusal.ts';
import type { InFlightRequests } from '../gateway/in-flight.ts';
import type { Connections } from './connections.ts';
import type { Listeners } from './listeners.ts';

const CHECK_MS = 20;
/** How long aborted calls get to send their errors. */
const FLUSH_MS = 2 * SECOND;

interface Serving {
  readonly inFlight: InFlightRequests;
  readonly listeners: Listeners;
  readonly connections: Connections;
}

/** Keeps serving while a balancer removes the gateway, then stops accepting, waits for calls, and aborts the rest. */
export async function drain(
  { inFlight, listeners, connections }: Serving,
  timeouts: Timeouts,
  hurry: AbortSignal,
): Promise<void> {
  inFlight.draining = true;
  await until(() => hurry.aborted, timeouts.drainDelay);
  listeners.close();
  connections.goAway();
  const idle = (): boolean => inFlight.count === 0;
  await until(() => idle() || hurry.aborted, timeouts.drain);

  const message = 'the gateway is shutting down; a task that has begun goes on at the agent, so resubscribe to it';
  const refusal = new Refusal('shutting_down', message, { retryAfterSeconds: 1 });
  inFlight.abortAll(refusal);
  // An HTTP/2 call ends before its last frames are sent. Its session closes after they are.
  await until(() => idle() && !connections.hasSessions, FLUSH_MS);
}

/** Calls whose connections have closed may still have leases to return and audit lines to write. */
export function waitForAuditLines(inFlight: InFlightRequests): Promise<void> {
  return until(() => inFlight.unrecorded === 0, FLUSH_MS);
}

async function until(done: () => boolean, ms: number): Promise<void> {
  const deadline = performance.now() + ms;
  while (!done() && performance.now() < deadline) await delay(CHECK_MS);
}
