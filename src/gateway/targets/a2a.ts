import type { Call } from '../../a2a/call.ts';
import type { Endpoint } from '../../a2a/card.ts';
import { invalidParams } from '../../a2a/fields.ts';
import type { Binding } from '../../a2a/operations.ts';
import { readCall } from '../../a2a/read-request.ts';
import { quote, Refusal } from '../../core/refusal.ts';
import { paced, type Work } from '../../core/work.ts';
import type { RequestContext } from '../context.ts';
import { SKILL_HEADER } from '../http/headers.ts';
import type { Agent } from '../snapshot.ts';
import type { DecodedCall, Target } from './target.ts';

/** One binding of an agent, with its extension methods. `path` is below the binding's base URL. */
export function a2aTarget(context: RequestContext, agent: Agent, binding: Binding, path: string): Target {
  if (context.request.incoming.upgrade) throw new Refusal('invalid_request', 'an A2A call cannot be upgraded');
  if (!agent.endpoints.some((endpoint) => endpoint.binding === binding)) {
    throw new Refusal('unknown_route', `${agent.name} does not offer this binding; its card lists those that it does`);
  }
  return {
    agent,
    isPublic: false,
    action: undefined,
    decode: (body) => paced(decode(context, agent, binding, path, body), context.request),
  };
}

function* decode(
  context: RequestContext,
  agent: Agent,
  binding: Binding,
  path: string,
  body: Buffer,
): Work<DecodedCall> {
  const { request, snapshot } = context;
  const { method, record } = request;
  const query = snapshot.credentialFilter.query(request.query, agent);
  const contentType = request.header('content-type') ?? '';
  const version = request.header('a2a-version');
  const decoded = yield* request.codec.decode({ method, path, query, body, contentType, version }, agent);
  const { operation, dialect } = decoded;
  record.operation = operation.name;
  record.version = dialect.version;

  const labels = [request.header(SKILL_HEADER), agent.dispatchHeader && request.header(agent.dispatchHeader)];
  const call = readCall(decoded, {
    labelKeys: agent.labelKeys,
    labels: labels.filter((label): label is string => Boolean(label)),
    maxReferences: snapshot.config.limits.references,
    taskParam: operation.subject === 'extension' ? agent.settings.methods[operation.name]?.taskId : undefined,
  });
  return {
    call,
    // The gateway does not translate, so the agent gets the call in the caller's dialect.
    selectEndpoint: () => ({ endpoint: endpointFor(agent, binding, call), dialect }),
    encode: (endpoint, edits) => decoded.encode(endpoint ?? endpointFor(agent, binding, call), edits),
  };
}

/** If the card does not list the call's version, any endpoint of the binding is used, and the agent decides. */
function endpointFor({ endpoints, name }: Agent, binding: Binding, { dialect, tenant }: Call): Endpoint {
  const version = dialect.version === '0.1' ? '0.3' : dialect.version;
  const hasVersion = endpoints.some((endpoint) => endpoint.binding === binding && endpoint.version === version);
  const isOffered = (endpoint: Endpoint): boolean =>
    endpoint.binding === binding && (!hasVersion || endpoint.version === version);
  const endpoint = endpoints.find((candidate) => isOffered(candidate) && (candidate.tenant ?? '') === tenant);
  if (endpoint) return endpoint;
  const tenants = endpoints.filter(isOffered).flatMap((candidate) => (candidate.tenant ? quote(candidate.tenant) : []));
  throw invalidParams(
    ['tenant'],
    `is ${tenant ? quote(tenant) : 'missing'}, but the card of ${name} gives ${tenants.join(' or ') || 'none'}`,
  );
}
