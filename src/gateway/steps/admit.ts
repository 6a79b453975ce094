import { SECOND } from '../../core/clock.ts';
import { Refusal } from '../../core/refusal.ts';
import { SMALL_REQUEST_BYTES } from '../capacity/holdings.ts';
import { partyOf } from '../capacity/party.ts';
import type { RequestContext } from '../context.ts';
import type { DecodedCall, Target } from '../targets/target.ts';
import type { AuthenticatedCaller } from './authenticate.ts';
import { checkGrant } from './authorize.ts';

/** Counts the call as its caller's, and only then reads and decodes its body. */
export async function admit(
  context: RequestContext,
  target: Target,
  caller: AuthenticatedCaller,
): Promise<DecodedCall> {
  const { request, snapshot } = context;
  const { limits } = snapshot.config;
  const party = partyOf(caller.caller, caller.address, target.agent.name);
  const refusal = checkGrant(context, target, caller, target.action) ?? request.admit(party, limits, limits.inFlight);
  if (refusal) request.waitAs(party);

  const decoded = await (refusal ? decodeIfSmall(context, target, refusal) : target.decode(await context.readBody()));
  const { operation, taskId } = decoded.call;
  request.record.taskId = taskId;
  const notAllowed = checkGrant(context, target, caller, operation.action);
  if (notAllowed) throw notAllowed;
  if (refusal && !(operation.action === 'cancel' && request.admitCancel())) throw refusal;
  return decoded;
}

/** A refused call's body is read only if it is small and comes at once. It may be a cancellation, which has room. */
async function decodeIfSmall(context: RequestContext, target: Target, refusal: Refusal): Promise<DecodedCall> {
  if (target.action || refusal.reason === 'no_credential') throw refusal;
  const waitMs = context.request.isFlooding ? SECOND / 10 : SECOND;
  try {
    return await target.decode(await context.readBody(SMALL_REQUEST_BYTES, waitMs));
  } catch (error) {
    throw error instanceof Refusal ? refusal : error;
  }
}
