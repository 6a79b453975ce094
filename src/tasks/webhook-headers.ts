import type { IncomingHttpHeaders } from 'node:http';
import { HOP_BY_HOP } from '../core/http.ts';

/** These are addressed to the gateway. */
const FOR_GATEWAY = /^(:|proxy-|(expect|host)$)/;
/** These reveal the internal network, or who called the agent. */
const INTERNAL = /^(x-forwarded-|x-envoy-|(forwarded|via|x-real-ip|baggage|x-a2a-identity|x-a2a-caller)$)/;

const SIGNATURE_HEADER = /signature|digest|hmac|jws/;
const BODY_CLAIM = /"[^"]*(body|payload|digest|sha256)[^"]*"\s*:/i;

/** All the rest passes, since each SDK puts the webhook's token and its own signature in different headers. */
export function headersToDeliver(headers: IncomingHttpHeaders): IncomingHttpHeaders {
  const hopByHop = new Set([...HOP_BY_HOP, ...(headers.connection?.toLowerCase().split(/\s*,\s*/) ?? [])]);
  const kept = Object.entries(headers).filter(
    ([name]) => !hopByHop.has(name) && !FOR_GATEWAY.test(name) && !INTERNAL.test(name),
  );
  return { ...Object.fromEntries(kept), 'accept-encoding': 'identity' };
}

/** Whether the body must arrive byte for byte: it is signed by a header or by a JWT that holds its hash, or encoded. */
export function isBodySigned(headers: IncomingHttpHeaders): boolean {
  if (Object.keys(headers).some((name) => name === 'content-encoding' || SIGNATURE_HEADER.test(name))) return true;
  const claims = headers.authorization?.split('.')[1];
  return claims !== undefined && BODY_CLAIM.test(Buffer.from(claims, 'base64url').toString());
}
