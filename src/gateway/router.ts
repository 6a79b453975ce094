import type { Binding } from '../a2a/operations.ts';
import { type ServerCodec } from '../bindings/binding.ts';
import { grpcServerCodec } from '../bindings/grpc.ts';
import { JsonRpcServerCodec } from '../bindings/jsonrpc.ts';
import { LegacyCardCodec } from '../bindings/legacy-card.ts';
import { RestServerCodec } from '../bindings/rest.ts';
import { LEGACY_PATH, REST_PATH } from '../cards/publish.ts';
import { routeMatches } from '../config/schema/agent.ts';
import { quote, Refusal } from '../core/refusal.ts';
import { HOOKS } from '../tasks/webhooks.ts';
import type { RequestContext } from './context.ts';
import { serveCard } from './endpoints/card.ts';
import { serveDirectory, serveUsage } from './endpoints/directory.ts';
import { serveToken } from './endpoints/token.ts';
import { serveWebhook } from './endpoints/webhook.ts';
import { checkOrigin } from './http/cors.ts';
import type { HttpRequest } from './http/request.ts';
import { checkQuery } from './http/request-check.ts';
import { proxy } from './pipeline.ts';
import type { Agent, Snapshot } from './snapshot.ts';
import { a2aTarget } from './targets/a2a.ts';
import { routeTarget } from './targets/declared-route.ts';

const AGENTS = '/agents/';
const CARD_PATHS = new Set(['/.well-known/agent-card.json', '/.well-known/agent.json']);
const LEGACY_CARD_PATHS = new Set([LegacyCardCodec.PATH, LEGACY_PATH + LegacyCardCodec.PATH]);

/** Finds what a request is for, and serves it. Anything that is not listed here is refused. */
export function route(context: RequestContext): Promise<void> {
  const { request, snapshot } = context;
  const { only, upgrade, request: message } = request.incoming;
  const { basePath, hosts } = snapshot;
  const isGrpc = message.httpVersionMajor === 2 && request.headers['content-type']?.startsWith('application/grpc');
  if (isGrpc) request.codec = grpcServerCodec;
  // A balancer in front may or may not have removed the path of publicUrl.
  const path = basePath && request.path.startsWith(`${basePath}/`) ? request.path.slice(basePath.length) : request.path;
  const hosted = typeof only === 'object' ? only.agent : hosts.size > 0 ? hosts.get(request.host) : undefined;

  if (only !== 'relay' && isGrpc && hosted) return routeBinding(context, hosted, 'grpc', grpcServerCodec, path);
  if (only === undefined && !isGrpc) {
    if (hosted) return routeAgent(context, hosted, path);
    const [, name = '', below = ''] = /^\/agents\/([^/]+)(.*)$/s.exec(path) ?? [];
    if (snapshot.agents.has(name)) return routeAgent(context, name, below);
  }
  request.validate(snapshot.config);
  if (upgrade || isGrpc || typeof only === 'object') throw noSuchRoute(request);
  const relayId = relayIdIn(path, only, snapshot);
  if (relayId !== undefined) return serveWebhook(context, relayId);
  if (only === 'relay') throw noSuchRoute(request);
  return routeOwnEndpoints(context, path);
}

/** The relay's own listener accepts any prefix, since `relay.url` may have one. With it, the main one serves none. */
function relayIdIn(path: string, only: 'relay' | undefined, { config }: Snapshot): string | undefined {
  if (only === undefined) return path.startsWith(HOOKS) && !config.relay.listen ? path.slice(HOOKS.length) : undefined;
  const at = path.lastIndexOf(HOOKS);
  return at === -1 ? undefined : path.slice(at + HOOKS.length);
}

/** The endpoints that the gateway answers itself. */
function routeOwnEndpoints(context: RequestContext, path: string): Promise<void> {
  const { request, snapshot } = context;
  if (path === '/oauth/token' && request.method === 'POST') return serveToken(context);
  if (!isRead(request)) throw noSuchRoute(request);
  if (path === '/agents' || path === AGENTS) return serveDirectory(context);
  if (path === '/usage') return serveUsage(context);

  // JavaScript clients ask under /agents/ when the URL they were given has no trailing slash.
  const cardPath = path.startsWith(AGENTS) ? path.slice(AGENTS.length - 1) : path;
  if (CARD_PATHS.has(cardPath)) {
    const [name, another] = snapshot.agents.keys();
    if (name !== undefined && another === undefined) return routeAgent(context, name, cardPath);
    throw new Refusal(
      'unknown_route',
      "each agent's card is under /agents/<name>/; give the client that URL, with its trailing slash",
    );
  }
  const document = snapshot.issuer.wellKnown(request.path);
  if (!document) throw noSuchRoute(request);
  request.record.operation = 'Metadata';
  return request.response.sendJson(document, ['cache-control', 'public, max-age=60']);
}

/** `path` is below the agent's public URL. */
function routeAgent(context: RequestContext, name: string, path: string): Promise<void> {
  const { request } = context;
  const legacy = path === LEGACY_PATH || path === `${LEGACY_PATH}/`;
  if (path === '' || path === '/' || legacy)
    return routeBinding(context, name, 'jsonrpc', new JsonRpcServerCodec(legacy));
  if (path.startsWith(`${REST_PATH}/`)) {
    const below = path.slice(REST_PATH.length);
    return routeBinding(context, name, 'rest', new RestServerCodec(below), below);
  }
  if (LEGACY_CARD_PATHS.has(path) && request.method === 'GET') {
    return routeBinding(context, name, 'jsonrpc', new LegacyCardCodec());
  }

  const agent = requireAgent(context, name);
  const upgrades = request.incoming.upgrade !== undefined;
  if (CARD_PATHS.has(path) && isRead(request) && !upgrades)
    return serveCard(context, agent, path.endsWith('/agent.json'));
  const declared = agent.settings.routes.find(
    (entry) =>
      routeMatches(entry, path) &&
      entry.methods.some((method) => method === request.method) &&
      (entry.websocket || !upgrades),
  );
  if (!declared) throw noSuchRoute(request, `to serve it, declare it in agents.${name}.routes`);
  return proxy(context, routeTarget(context, agent, declared, path));
}

function routeBinding(
  context: RequestContext,
  name: string,
  binding: Binding,
  codec: ServerCodec,
  path = '',
): Promise<void> {
  context.request.codec = codec;
  context.request.record.binding = binding;
  return proxy(context, a2aTarget(context, requireAgent(context, name), binding, path));
}

/** Runs the checks that every request to an agent must pass, and returns the agent. */
function requireAgent({ request, snapshot }: RequestContext, name: string): Agent {
  request.record.agent = name;
  request.validate(snapshot.config);
  checkQuery(request.query);
  checkOrigin(request, snapshot.config);
  const agent = snapshot.agents.get(name);
  if (agent) return agent;
  throw new Refusal('agent_unavailable', `${name} is not available yet; retry in 2s`, {
    detail: 'its card has never been read',
    fix: `run \`a2a-gateway doctor ${name}\` to see why`,
    retryAfterSeconds: 2,
  });
}

const isRead = ({ method }: HttpRequest): boolean => method === 'GET' || method === 'HEAD';

function noSuchRoute({ method, path }: HttpRequest, fix?: string): Refusal {
  // A relay id is a secret, even when it is sent to the wrong listener.
  const hook = path.indexOf(HOOKS);
  const shown = hook === -1 ? path : `${path.slice(0, hook)}${HOOKS}...`;
  return new Refusal('unknown_route', `nothing is served at ${method} ${quote(shown)}`, { fix });
}
