import type { Binding } from '../a2a/operations.ts';
import { TaskOwnership } from '../tasks/ownership.ts';
import type { Context } from './context.ts';
import type { Inbound } from './http/request.ts';
import type { Agent } from './snapshot.ts';
import { Visitor } from './steps/authenticate.ts';
import { authorizeCall, resolveOwners } from './steps/authorize.ts';
import { checkUrls, mayHoldUrls } from './steps/check-urls.ts';
import { forward } from './steps/forward.ts';
import { costOf, reserve, showTicket } from './steps/reserve.ts';
import { addDispatchKey, addIdentity, forwardedHeaders } from './steps/rewrite.ts';
import { decode, endpointFor } from './targets/a2a.ts';

/**
 * The life of an A2A call, in every dialect. Any step may throw a refusal, and none is awaited unless it has to wait.
 * `path` is below the binding's base URL.
 */
export async function callAgent(
  inbound: Inbound,
  agent: Agent,
  binding: Binding,
  path: string,
  context: Context,
): Promise<void> {
  // 1. Authenticate, before the body is read.
  const identified = Visitor.identify(inbound, agent.admission, context);
  const visitor = identified instanceof Promise ? await identified : identified;
  visitor.requireAccess(agent, context);
  const passage = { inbound, agent, visitor, context };

  // 2. Decode.
  const { decoded, call } = decode(passage, path, await inbound.readBody());
  visitor.requireGrant(agent, call.operation.action, context);
  const endpoint = endpointFor(agent, binding, call);
  const headers = forwardedHeaders(inbound, agent);

  // 3. Look up owners.
  const holding = new TaskOwnership(agent.owners, visitor.caller, call.tenant);
  if (TaskOwnership.namesAnything(call)) await resolveOwners(passage, holding, call);

  // 4. Authorize, and tell the agent who was allowed what.
  const skill = authorizeCall(passage, call, holding);
  const urlRecords = mayHoldUrls(agent, call) ? await checkUrls(passage, call, holding, skill) : undefined;
  addDispatchKey(holding.edits, agent, call, skill);
  await addIdentity(headers, visitor.principal, agent, skill, context);

  // 5. Reserve.
  const reserved = reserve(passage, costOf(call, holding, skill));
  const ticket = reserved instanceof Promise ? await reserved : reserved;
  showTicket(inbound, ticket);

  // 6. Forward, and relay the reply.
  return forward(passage, { holding, skill, endpoint, ticket }, { decoded, call, headers }, urlRecords);
}
