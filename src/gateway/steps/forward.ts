import type { Reservation } from '../../quota/reservation.ts';
import { type AgentRequest, destinationAt, forward } from '../forwarding/forwarder.ts';
import { ReplyInspector } from '../forwarding/inspector.ts';
import { Relay } from '../forwarding/relay.ts';
import { TaskList } from '../forwarding/task-list.ts';
import { tunnel } from '../forwarding/tunnel.ts';
import { type AuthorizedCall, reauthorize } from './authorize.ts';
import type { OutgoingCall } from './rewrite.ts';

/** Sends the call to its agent, and the reply to the caller. It awaits no reply, so that the body can be freed. */
export async function forwardCall(
  authorized: AuthorizedCall,
  outgoing: OutgoingCall,
  reservation: Reservation | undefined,
): Promise<void> {
  const { context, agent, agentSide, ownership, skill } = authorized;
  const { request, services, snapshot } = context;
  const { decoded, headers, edits, writes } = outgoing;
  const { operation, page } = decoded.call;
  const isCancel = operation.action === 'cancel';
  request.holdings.takeSlot(snapshot.config.limits, isCancel);
  if (writes.length > 0) await services.store.apply(writes);

  context.requireLatest();
  request.dropBody();
  request.response.commonHeaders.push(...(reservation?.headers ?? []));
  if (page && agentSide) return new TaskList(authorized, agentSide, outgoing, page).run();

  const to = destinationAt(agent, agent.connection.upstreamFor(skill), agentSide);
  // A caller whose circuit is open may still cancel.
  const caller = isCancel ? undefined : authorized.caller.caller;
  const agentRequest: AgentRequest = {
    to,
    operation,
    message: { ...decoded.encode(to.endpoint, edits), headers, instance: ownership.instance, caller },
  };
  // Only a public route has no reservation, and it has no caller to check again.
  const check = reservation && (() => reauthorize(authorized, operation.action));
  if (request.incoming.upgrade) return tunnel(request, request.incoming.upgrade, agentRequest, check);

  const inspector = agentSide && reservation && new ReplyInspector(authorized, agentSide, decoded.call, reservation);
  return forward(request, snapshot.config, agentRequest, new Relay(context, agent.name, operation, inspector, check));
}
