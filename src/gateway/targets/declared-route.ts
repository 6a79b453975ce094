import { createScanner } from 'jsonc-parser';
import { normalizeKey } from '../../a2a/fields.ts';
import { isGrpcMethod } from '../../bindings/grpc.ts';
import { mayBeA2aMethod } from '../../bindings/jsonrpc.ts';
import { mayBeRestCall } from '../../bindings/rest.ts';
import { withoutTrailingSlash } from '../../cards/urls.ts';
import { Refusal } from '../../core/refusal.ts';
import type { Inbound } from '../http/request.ts';
import type { Agent } from '../snapshot.ts';

const CARD_PATH = /\/(?:\.well-known\/agent(?:-card)?\.json|authenticatedExtendedCard)$/i;

/** A declared route is not A2A, and must not become a way to reach it. */
export function refuseA2aPath({ card, name }: Agent, path: string): void {
  const decoded = withoutTrailingSlash(decodeURIComponent(path));
  const plain = decoded.toLowerCase();
  const isEndpoint = card.endpoints.some(
    (endpoint) => endpoint.binding === 'jsonrpc' && withoutTrailingSlash(endpoint.path).toLowerCase() === plain,
  );
  if (isEndpoint || mayBeRestCall(plain) || CARD_PATH.test(plain) || isGrpcMethod(decoded)) {
    throw new Refusal('unknown_route', `${name} could take this path for A2A, which a declared route never reaches`);
  }
}

/** Some agents answer JSON-RPC at any path, under any content type, and overlook what follows the call. */
export async function readRouteBody(inbound: Inbound, agent: Agent): Promise<Buffer | null> {
  const body = inbound.arrival.upgrade ? undefined : await inbound.readBody();
  if (!body?.length) return null;
  // Without its NUL bytes, UTF-16 and UTF-32 read as what they say.
  const text = body.toString('latin1').replaceAll('\0', '');
  if (holdsCall(text, agent) || /charset=(?!"?utf-?8)/i.test(inbound.header('content-type') ?? '')) {
    throw new Refusal('invalid_request', 'a declared route takes no A2A call, and no charset but UTF-8');
  }
  return body;
}

/** Whether an outermost object has a `method` that the gateway governs. It goes by tokens, so no nesting is too deep. */
function holdsCall(text: string, { methods }: Agent): boolean {
  if (!/^[^ -~]{0,4}\s*[[{]/.test(text)) return false;
  const scanner = createScanner(text, true);
  scanner.setPosition(text.search(/[[{]/));
  let depth = 0;
  let word = '';
  let inMethod = false;
  for (scanner.scan(); scanner.getTokenLength() > 0; scanner.scan()) {
    const first = text[scanner.getTokenOffset()];
    if (first === '{') depth++;
    else if (first === '}') depth--;
    else if (depth !== 1) continue;
    else if (first === ':' || first === ',') inMethod = first === ':' && normalizeKey(word) === 'METHOD';
    else if (first === '"') {
      word = scanner.getTokenValue();
      if (inMethod && (mayBeA2aMethod(word) || methods.has(word))) return true;
    }
  }
  return false;
}
