import type { Endpoint } from '../a2a/card.ts';
import { checkId, invalidParams } from '../a2a/fields.ts';
import { JsonDocument } from '../a2a/json.ts';
import { type Version, WIRE_METHODS, type WireMethod, wireMethod } from '../a2a/operations.ts';
import { pick } from '../a2a/unparsed.ts';
import { quote, REASONS, Refusal } from '../core/refusal.ts';
import { unpaced, type Work } from '../core/work.ts';
import {
  type AgentInterface,
  type BindingRequest,
  type ClientCodec,
  type DecodedRequest,
  ERROR_INFO,
  type ErrorResponse,
  errorInfo,
  type ServerCodec,
  withQuery,
} from './binding.ts';
import { JSON_TYPE, readJsonBody } from './json-body.ts';
import { QueryDocument, tenantsIn } from './query.ts';
import { errorEvent } from './sse.ts';

const ROUTES = WIRE_METHODS.filter(({ binding }) => binding === 'rest').map((wire) => ({
  wire,
  pattern: new RegExp(`^${wire.method.replace(/\{(\w+)\}/g, '(?<$1>[^/]+)')}/?$`),
}));

const ANY_ROUTE = new RegExp(
  `(?:${ROUTES.map(({ wire }) => wire.method.replace(/\{\w+\}/g, '[^/]+')).join('|')})/?$`,
  'i',
);

/** Whether some agent, under some prefix or tenant, could take this decoded path for an A2A operation. */
export const mayBeRestCall = (path: string): boolean => ANY_ROUTE.test(path);

/** Ids that some agents, which decode a path before they route it, would take for more of the route. */
const READ_AS_ROUTE = /[/\\%]|:(?:cancel|subscribe)$|^(?:\.\.?|tasks|extendedAgentCard)$/i;

interface Target {
  readonly wire: WireMethod;
  readonly tenant: string;
  readonly task?: string;
  readonly config?: string;
}

export class RestServerCodec implements ServerCodec {
  #version: Version;

  constructor(path = '') {
    this.#version = path.startsWith('/v1/') ? '0.3' : '1.0';
  }

  *decode(request: BindingRequest, agent: AgentInterface): Work<DecodedRequest> {
    const target = findTarget(request, agent.endpoints);
    const { wire } = target;
    this.#version = wire.version;
    if (wire.version === '0.3' && request.version?.startsWith('1')) {
      throw new Refusal(
        'invalid_request',
        'the path is of A2A 0.3 and A2A-Version is not, so an agent may read v1 as a tenant',
      );
    }

    const { method, query, body } = request;
    const inQuery = body.length === 0;
    const document = inQuery ? new QueryDocument(query) : yield* readJsonBody(request, agent.maxDepth);
    return {
      operation: wire.operation,
      dialect: wire,
      document,
      params: document.value,
      paramsPath: [],
      url: { taskId: target.task, tenants: target.tenant ? [target.tenant, ...tenantsIn(query)] : tenantsIn(query) },
      encode(endpoint, edits) {
        const edited = edits.length > 0 ? unpaced(document.edit(edits)) : undefined;
        const path = withQuery(pathAt(endpoint, target), inQuery && edited ? edited.toString() : query);
        return { method, path, body: inQuery ? null : (edited ?? body) };
      },
    };
  }

  formatError(refusal: Refusal, message: string): ErrorResponse {
    const { http, jsonRpc, grpc } = REASONS[refusal.reason];
    const details = [{ '@type': ERROR_INFO, ...errorInfo(refusal) }];
    const body =
      this.#version === '1.0' ? { error: { code: http, status: grpc, message, details } } : { code: jsonRpc, message };
    return { status: http, contentType: JSON_TYPE, body: JSON.stringify(body) };
  }

  formatStreamError(refusal: Refusal, message: string): string {
    return errorEvent(this.formatError(refusal, message).body);
  }
}

function findTarget({ method, path }: BindingRequest, endpoints: readonly Endpoint[]): Target {
  for (const { binding, version, tenant = '' } of endpoints) {
    if (binding !== 'rest') continue;
    const prefix = tenant && `/${encodeURIComponent(tenant)}`;
    const prefixed = prefix !== '' && path.startsWith(`${prefix}/`);
    const rest = prefixed ? path.slice(prefix.length) : path;
    for (const { wire, pattern } of ROUTES) {
      const match = wire.version === version && wire.httpMethods.includes(method) && pattern.exec(rest);
      if (!match) continue;
      const { task, config } = match.groups ?? {};
      return {
        wire,
        tenant: prefixed ? tenant : '',
        task: decodeId(task, 'task'),
        config: decodeId(config, 'config'),
      };
    }
  }
  throw new Refusal('unknown_route', `${method} ${quote(path)} is not an A2A operation that this agent offers`);
}

function decodeId(segment: string | undefined, kind: string): string | undefined {
  if (segment === undefined) return undefined;
  const path = [`the ${kind} id in the path`];
  const value = decodeURIComponent(segment);
  if (READ_AS_ROUTE.test(value))
    throw invalidParams(path, `is ${quote(value)}, which some agents read as part of the route`);
  return checkId({ value, path }).value;
}

/** The path is rebuilt from the checked values, so that the agent cannot read the caller's encoding differently. */
function pathAt(endpoint: Endpoint, { wire, task, config }: Omit<Target, 'tenant'>): string {
  const base = endpoint.path.endsWith('/') ? endpoint.path.slice(0, -1) : endpoint.path;
  let route = wire.method;
  if (task !== undefined) route = route.replace('{task}', encodeURIComponent(task));
  if (config !== undefined) route = route.replace('{config}', encodeURIComponent(config));
  // Wherever the caller gave the tenant, the path is the one place in which every agent looks for it.
  return endpoint.tenant ? `${base}/${encodeURIComponent(endpoint.tenant)}${route}` : base + route;
}

export const restClientCodec: ClientCodec = {
  empty: Buffer.from('{}'),

  *decodeResponse(bytes, status) {
    const document = yield* JsonDocument.parse(bytes);
    const failed = status >= 400 || (yield* pick(document.value, ['error']))?.error != null;
    return { document, failed, result: document.value, path: [] };
  },

  encodeTaskRequest(operation, endpoint, task) {
    const wire = wireMethod(operation, endpoint);
    const [method = 'GET'] = wire.httpMethods;
    const path = pathAt(endpoint, { wire, task });
    const headers = ['content-type', JSON_TYPE, 'a2a-version', endpoint.version];
    return { method, path, headers, body: method === 'POST' ? Buffer.from('{}') : null };
  },
};
