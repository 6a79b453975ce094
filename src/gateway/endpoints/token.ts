import { type Reason, Refusal } from '../../core/refusal.ts';
import type { Context } from '../context.ts';
import type { Inbound } from '../http/request.ts';

/** Anyone can send one, and none has reason to be large. */
const TOKEN_REQUEST_BYTES = 16 * 1024;

const TOKEN_REFUSALS = new Map<number, Reason>([
  [401, 'bad_credential'],
  [429, 'throttled'],
  [503, 'issuer_unavailable'],
]);

/** `/oauth/token`: the built-in issuer's token endpoint. */
export async function serveToken(inbound: Inbound, { issuer, authenticator }: Context): Promise<void> {
  const { record } = inbound;
  const body = await inbound.readBody(TOKEN_REQUEST_BYTES);
  const { status, headers, body: json, caller, error, detail } = await issuer.token(inbound, body, authenticator);
  record.caller = caller;
  record.org = caller?.split('/', 1)[0];
  if (error) {
    record.refusal = new Refusal(TOKEN_REFUSALS.get(status) ?? 'invalid_request', error, { detail });
    record.outcome = status >= 500 ? 'failed' : 'refused';
  }
  return inbound.reply.sendJson(json, Object.entries(headers).flat(), status);
}
