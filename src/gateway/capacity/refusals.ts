import { Refusal } from '../../core/refusal.ts';
import type { Party } from './party.ts';

/** `what` is the whole resource, such as "the gateway's 100 connections". */
export function shareUsed({ caller }: Party, what: string, by: string, outcome = 'retry in 1s'): Refusal {
  return new Refusal('overloaded', `${caller} has no room left in its share of ${what} (${by}); ${outcome}`, {
    by,
    fix: `make fewer or smaller calls at once, raise ${by}, or add a replica`,
    retryAfterSeconds: 1,
  });
}

export function memoryFull(party: Party, outcome?: string): Refusal {
  return shareUsed(party, "the gateway's memory", 'limits.bufferedBytes', outcome);
}

export function replyDropped(party: Party): Refusal {
  return memoryFull(party, 'the agent has acted on the call, but its reply was dropped');
}

export function tooManyInFlight({ caller, agent }: Party, max: number): Refusal {
  const message = `${caller} already has ${max} calls in flight to ${agent} (limits.inFlight); retry in 1s`;
  return new Refusal('too_many_in_flight', message, {
    by: 'limits.inFlight',
    fix: 'look for agents that call each other in a circle, or raise limits.inFlight',
    retryAfterSeconds: 1,
  });
}

export function backlogFull(): Refusal {
  return new Refusal('overloaded', 'too many requests from this sender are waiting to be admitted; retry in 1s', {
    fix: 'look for an address or a caller that opens requests and does not finish them',
    retryAfterSeconds: 1,
  });
}
