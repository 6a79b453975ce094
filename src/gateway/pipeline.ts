import type { RequestContext } from './context.ts';
import { admit } from './steps/admit.ts';
import { authenticate } from './steps/authenticate.ts';
import { authorizeCall } from './steps/authorize.ts';
import { checkUrls } from './steps/check-urls.ts';
import { forwardCall } from './steps/forward.ts';
import { lookUpOwners } from './steps/look-up-owners.ts';
import { reserve } from './steps/reserve.ts';
import { rewrite } from './steps/rewrite.ts';
import type { Target } from './targets/target.ts';

/**
 * The path of every request to an agent: an A2A call in any dialect, an extension method or a declared route.
 * Each step returns a value for the later ones, or throws a `Refusal`.
 */
export async function proxy(context: RequestContext, target: Target): Promise<void> {
  const { request } = context;
  const { record } = request;

  const caller = await authenticate(context, target.isPublic ? undefined : target.agent.auth);
  const decoded = await admit(context, target, caller);
  const { call } = decoded;
  const agentSide = decoded.selectEndpoint();

  const ownership = await lookUpOwners(context, target.agent, caller, decoded);

  const grant = await authorizeCall(context, target, caller, call, ownership);
  record.skill = grant.skill;
  record.rule = grant.rule;
  record.shadowed = grant.shadowed;
  const authorized = { context, agent: target.agent, caller, agentSide, ownership, skill: grant.skill };

  const urls = await checkUrls(authorized, call);
  const outgoing = await rewrite(authorized, decoded, urls);

  const reservation = target.isPublic ? undefined : await reserve(authorized, outgoing);
  if (reservation?.shadowed.length) record.shadowed = [...grant.shadowed, ...reservation.shadowed];

  // Not awaited, so that this function's variables, which hold the body, are freed while a stream is open.
  return forwardCall(authorized, outgoing, reservation).finally(() => reservation?.release(request.reachedAgent));
}
