import type { Reservation } from '../../quota/reservation.ts';
import type { StoreWrite } from '../../store/store.ts';
import type { Admitted, CheckedRequest, Passage } from '../call/passage.ts';
import type { Context } from '../context.ts';
import { CallInspector } from '../forwarding/inspector.ts';
import { Relay } from '../forwarding/relay.ts';
import { TaskList } from '../forwarding/task-list.ts';
import { closeTicket } from './reserve.ts';

type Forwarder = TaskList | Relay;

/**
 * Sends a call to its agent and the reply to the caller, then closes the ticket. `urlRecords` are stored first.
 * No function that holds the request waits for the reply, or a long stream would keep the request in memory.
 */
export function forward(
  passage: Passage,
  admitted: Admitted,
  request: CheckedRequest,
  urlRecords: readonly StoreWrite[] | undefined,
): Promise<void> {
  const { inbound, context } = passage;
  const { call } = request;
  const forwarder = call.page
    ? new TaskList(passage, admitted, call.page)
    : new Relay(inbound, new CallInspector(passage, admitted, call), context.metrics);
  return closeAfter(send(passage, admitted, forwarder, request, urlRecords), context, admitted.ticket, forwarder);
}

async function send(
  { agent: { link }, context }: Passage,
  { holding, skill, endpoint }: Admitted,
  forwarder: Forwarder,
  request: CheckedRequest,
  urlRecords: readonly StoreWrite[] | undefined,
): Promise<void> {
  // An agent may push at once, so the relay must know the webhook before the agent does.
  if (urlRecords?.length) await context.store.apply(urlRecords);
  if (forwarder instanceof TaskList) return forwarder.run(request);
  const { upstream, grpcPort, endpoint: there } = link.destination(link.upstreamFor(skill), endpoint);
  const { method, path, body } = request.decoded.outgoing(there, holding.edits);
  const { headers } = request;
  return forwarder.run(upstream, { method, path, headers, body, grpcPort, instance: holding.instance });
}

async function closeAfter(
  forwarding: Promise<void>,
  context: Context,
  ticket: Reservation,
  forwarder: Forwarder,
): Promise<void> {
  try {
    await forwarding;
  } finally {
    const closing = closeTicket(context, ticket, forwarder.sent);
    if (closing) await closing;
  }
}
