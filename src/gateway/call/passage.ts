import type { Call } from '../../a2a/call.ts';
import type { Endpoint } from '../../a2a/card.ts';
import type { DecodedRequest } from '../../bindings/binding.ts';
import type { Reservation } from '../../quota/reservation.ts';
import { TaskOwnership } from '../../tasks/ownership.ts';
import type { Context } from '../context.ts';
import type { Inbound } from '../http/request.ts';
import type { Agent } from '../snapshot.ts';
import type { Visitor } from '../steps/authenticate.ts';

/** One call, and all that it is checked against. */
export interface Passage {
  readonly inbound: Inbound;
  readonly agent: Agent;
  readonly visitor: Visitor;
  readonly context: Context;
}

/** What the caller sent, with the headers that the agent is to get. */
export interface CheckedRequest {
  readonly decoded: DecodedRequest;
  readonly call: Call;
  readonly headers: readonly string[];
}

/** What the checks settled about a call that may go on. */
export interface Admitted {
  readonly holding: TaskOwnership;
  readonly skill: string | undefined;
  readonly endpoint: Endpoint;
  readonly ticket: Reservation;
}
