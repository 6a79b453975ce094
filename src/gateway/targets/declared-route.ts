import { createScanner } from 'jsonc-parser';
import type { Call } from '../../a2a/call.ts';
import { STEP_BYTES } from '../../a2a/document.ts';
import { normalizeKey } from '../../a2a/fields.ts';
import { withQuery } from '../../bindings/binding.ts';
import { isGrpcMethod } from '../../bindings/grpc.ts';
import { mayBeA2aMethod } from '../../bindings/jsonrpc.ts';
import { mayBeRestCall } from '../../bindings/rest.ts';
import { withoutTrailingSlash } from '../../cards/urls.ts';
import type { RouteConfig } from '../../config/schema/agent.ts';
import { Refusal } from '../../core/refusal.ts';
import { paced, type Work } from '../../core/work.ts';
import { isOwned } from '../../tasks/files.ts';
import type { RequestContext } from '../context.ts';
import type { Agent } from '../snapshot.ts';
import type { Target } from './target.ts';

const CARD_PATH = /\/(?:\.well-known\/agent(?:-card)?\.json|authenticatedExtendedCard)$/i;

/** A key that agents read as `method` has these letters, unless it is written with escapes. */
const MAY_SPELL_METHOD = /\\|m[_-]*e[_-]*t[_-]*h/i;

/** A route's request is not read, so it names no task, skill or URL. Its refusals are those of HTTP+JSON. */
const ROUTE_CALL: Omit<Call, 'operation'> = {
  dialect: { binding: 'rest', version: '1.0' },
  tenant: '',
  taskId: undefined,
  isTaskIdPortable: false,
  taskIdRefs: [],
  referencedTaskIds: [],
  context: undefined,
  labels: [],
  content: undefined,
  page: undefined,
  webhooks: [],
  fileUrls: [],
};

/** A path that the operator declared in `routes:`. */
export function routeTarget(context: RequestContext, agent: Agent, route: RouteConfig, path: string): Target {
  const { request, snapshot } = context;
  request.record.operation = 'Route';
  refuseA2aPath(agent, path);
  const url = withQuery(path, snapshot.credentialFilter.query(request.query, agent));
  const { action = 'read' } = route;
  const streams = request.incoming.upgrade !== undefined;
  return {
    agent,
    isPublic: route.public,
    action,
    async decode(body) {
      if (body.length > 0) await paced(refuseA2aBody(agent, body, request.header('content-type') ?? ''), request);
      return {
        call: { ...ROUTE_CALL, operation: { name: 'Route', action, streams, subject: 'extension', reply: 'opaque' } },
        file: isOwned(route, url) ? url : undefined,
        selectEndpoint: () => undefined,
        encode: () => ({ method: request.method, path: url, body: body.length > 0 ? body : null }),
      };
    },
  };
}

/** A declared route must not become a way to make A2A calls that the gateway does not check. */
function refuseA2aPath({ card, name }: Agent, path: string): void {
  const decoded = withoutTrailingSlash(decodeURIComponent(path));
  const plain = decoded.toLowerCase();
  const isEndpoint = card.endpoints.some(
    (endpoint) => endpoint.binding === 'jsonrpc' && withoutTrailingSlash(endpoint.path).toLowerCase() === plain,
  );
  if (isEndpoint || mayBeRestCall(plain) || CARD_PATH.test(plain) || isGrpcMethod(decoded)) {
    throw new Refusal('unknown_route', `${name} could take this path for A2A, which a declared route never reaches`);
  }
}

/** Some agents answer JSON-RPC at any path, with any content type, and ignore whatever follows the call. */
function* refuseA2aBody(agent: Agent, body: Buffer, contentType: string): Work<void> {
  // Without its NUL bytes, ASCII text in UTF-16 or UTF-32 is readable too.
  let text = '';
  for (let at = 0; at < body.length; at += STEP_BYTES) {
    text += body.toString('latin1', at, at + STEP_BYTES).replaceAll('\0', '');
    yield;
  }
  if ((yield* containsCall(text, agent)) || /charset=(?!"?utf-?8)/i.test(contentType)) {
    throw new Refusal('invalid_request', 'a declared route takes no A2A call, and no charset but UTF-8');
  }
}

/** Whether a top-level object has an A2A or extension `method`. It scans tokens, so any depth of nesting is safe. */
function* containsCall(text: string, { methods }: Agent): Work<boolean> {
  if (!/^[^ -~]{0,4}\s*[[{]/.test(text) || !MAY_SPELL_METHOD.test(text)) return false;
  const scanner = createScanner(text, true);
  scanner.setPosition(text.search(/[[{]/));
  let depth = 0;
  let word = '';
  let inMethod = false;
  let count = 0;
  for (scanner.scan(); scanner.getTokenLength() > 0; scanner.scan()) {
    if (++count % 1024 === 0) yield;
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
