import { orgOf } from '../../core/caller.ts';
import { type Reason, Refusal } from '../../core/refusal.ts';
import type { RequestContext } from '../context.ts';

/** Anyone can send a token request, and a real one is small. */
const TOKEN_REQUEST_BYTES = 16 * 1024;

const TOKEN_REFUSALS = new Map<number, Reason>([
  [401, 'bad_credential'],
  [429, 'throttled'],
  [503, 'issuer_unavailable'],
]);

/** `/oauth/token`: the built-in issuer's token endpoint. */
export async function serveToken(context: RequestContext): Promise<void> {
  const { request } = context;
  const { issuer, authenticator } = context.snapshot;
  const { record } = request;
  record.operation = 'Token';
  const body = await context.readBody(TOKEN_REQUEST_BYTES);
  const reply = await issuer.token(request, body, authenticator);
  const { status, headers, body: json, caller, error } = reply;
  record.caller = caller;
  record.org = caller && orgOf(caller);
  record.credentialIds = reply.credentialIds;
  if (error) {
    record.refusal = new Refusal(TOKEN_REFUSALS.get(status) ?? 'invalid_request', error, reply.cause);
    record.outcome = status >= 500 ? 'failed' : 'refused';
  }
  return request.response.sendJson(json, Object.entries(headers).flat(), status);
}
