import type { Binding } from '../a2a/operations.ts';
import { grpcServerCodec } from '../bindings/grpc.ts';
import { JsonRpcServerCodec } from '../bindings/jsonrpc.ts';
import { LegacyCardCodec } from '../bindings/legacy-card.ts';
import { RestServerCodec } from '../bindings/rest.ts';
import { LEGACY_PATH, REST_PATH } from '../cards/publish.ts';
import { routeMatches } from '../config/schema/agent.ts';
import { quote, Refusal } from '../core/refusal.ts';
import { HOOKS } from '../tasks/webhooks.ts';
import type { Context } from './context.ts';
import { serveCard } from './endpoints/card.ts';
import { serveDirectory, serveUsage } from './endpoints/directory.ts';
import { serveToken } from './endpoints/token.ts';
import { serveHook } from './endpoints/webhook.ts';
import { checkOrigin } from './http/cors.ts';
import type { Inbound } from './http/request.ts';
import { checkQuery } from './http/request-check.ts';
import { callRoute } from './pages/declared-route.ts';
import { callAgent } from './pipeline.ts';
import type { Agent, Snapshot } from './snapshot.ts';

const AGENTS = '/agents/';
const CARD_PATHS = new Set(['/.well-known/agent-card.json', '/.well-known/agent.json']);
const LEGACY_CARD_PATHS = new Set([LegacyCardCodec.PATH, LEGACY_PATH + LegacyCardCodec.PATH]);

type Served = Promise<void> | undefined;

/** Finds what a request is for, and hands it over. Whatever is not listed here is refused. */
export function route(inbound: Inbound, context: Context): Served {
  const { snapshot } = context;
  const { only } = inbound.arrival;
  const { basePath } = snapshot;
  const isGrpc =
    inbound.arrival.request.httpVersionMajor === 2 && inbound.headers['content-type']?.startsWith('application/grpc');
  if (isGrpc) inbound.wire = grpcServerCodec;
  // A balancer in front may or may not have taken publicUrl's path off.
  const path = basePath && inbound.path.startsWith(`${basePath}/`) ? inbound.path.slice(basePath.length) : inbound.path;
  const hosted =
    typeof only === 'object' ? only.agent : snapshot.hosts.size > 0 ? snapshot.hosts.get(inbound.host) : undefined;

  if (only !== 'relay' && isGrpc && hosted) return callBinding(inbound, hosted, 'grpc', path, context);
  if (only === undefined && !isGrpc) {
    if (hosted) return routeAgent(inbound, hosted, path, context);
    if (path.startsWith(AGENTS)) {
      const slash = path.indexOf('/', AGENTS.length);
      const name = path.slice(AGENTS.length, slash === -1 ? undefined : slash);
      if (snapshot.agents.has(name)) return routeAgent(inbound, name, slash === -1 ? '' : path.slice(slash), context);
    }
  }
  inbound.check();
  if (inbound.arrival.upgrade || isGrpc || typeof only === 'object') throw noSuchRoute(inbound);
  const hook = hookIdIn(path, only, snapshot);
  if (hook !== undefined) return named(inbound, 'PushNotification', serveHook(inbound, hook, context));
  if (only === 'relay') throw noSuchRoute(inbound);
  return routeOwn(inbound, path, context);
}

/** The relay's own listener takes any prefix, as `relay.url` may have one. The main one serves hooks only in its absence. */
function hookIdIn(path: string, only: 'relay' | undefined, { config }: Snapshot): string | undefined {
  if (only === undefined) return path.startsWith(HOOKS) && !config.relay.listen ? path.slice(HOOKS.length) : undefined;
  const at = path.lastIndexOf(HOOKS);
  return at === -1 ? undefined : path.slice(at + HOOKS.length);
}

function routeOwn(inbound: Inbound, path: string, context: Context): Served {
  const { agents } = context.snapshot;
  if (path === '/oauth/token' && inbound.method === 'POST')
    return named(inbound, 'Token', serveToken(inbound, context));
  if (!isRead(inbound)) throw noSuchRoute(inbound);
  if (path === '/agents' || path === AGENTS) return named(inbound, 'ListAgents', serveDirectory(inbound, context));
  if (path === '/usage') return named(inbound, 'Usage', serveUsage(inbound, context));

  // JavaScript clients ask under /agents/ when the URL they were given has no trailing slash.
  const cardPath = path.startsWith(AGENTS) ? path.slice(AGENTS.length - 1) : path;
  if (CARD_PATHS.has(cardPath)) {
    const [name, another] = agents.keys();
    if (name !== undefined && another === undefined) return routeAgent(inbound, name, cardPath, context);
    throw new Refusal(
      'unknown_route',
      "each agent's card is under /agents/<name>/; give the client that URL, with its trailing slash",
    );
  }
  const document = context.issuer.wellKnown(inbound.path);
  if (!document) throw noSuchRoute(inbound);
  return named(inbound, 'Metadata', inbound.reply.sendJson(document, ['cache-control', 'public, max-age=60']));
}

/** `path` is below the agent's public base. */
function routeAgent(inbound: Inbound, name: string, path: string, context: Context): Served {
  const legacy = path === LEGACY_PATH || path === `${LEGACY_PATH}/`;
  if (path === '' || path === '/' || legacy) {
    inbound.wire = new JsonRpcServerCodec(legacy);
    return callBinding(inbound, name, 'jsonrpc', '', context);
  }
  if (path.startsWith(`${REST_PATH}/`)) {
    inbound.wire = new RestServerCodec(path.slice(REST_PATH.length));
    return callBinding(inbound, name, 'rest', path.slice(REST_PATH.length), context);
  }
  if (LEGACY_CARD_PATHS.has(path) && inbound.method === 'GET') {
    inbound.wire = new LegacyCardCodec();
    return callBinding(inbound, name, 'jsonrpc', '', context);
  }

  const agent = checkedAgent(inbound, name, context.snapshot);
  const upgrades = inbound.arrival.upgrade !== undefined;
  if (CARD_PATHS.has(path) && isRead(inbound) && !upgrades) {
    return named(inbound, 'GetAgentCard', serveCard(inbound, agent, path.endsWith('/agent.json'), context));
  }
  const declared = agent.settings.routes.find(
    (entry) =>
      routeMatches(entry, path) &&
      entry.methods.some((method) => method === inbound.method) &&
      (entry.websocket || !upgrades),
  );
  if (!declared) throw noSuchRoute(inbound, `to serve it, declare it in agents.${name}.routes`);
  return named(inbound, 'Route', callRoute(inbound, agent, declared, path, context));
}

function callBinding(inbound: Inbound, name: string, binding: Binding, path: string, context: Context): Served {
  inbound.record.binding = binding;
  const agent = checkedAgent(inbound, name, context.snapshot);
  if (inbound.arrival.upgrade) throw new Refusal('invalid_request', 'an A2A call cannot be upgraded');
  if (agent.endpoints.some((endpoint) => endpoint.binding === binding))
    return callAgent(inbound, agent, binding, path, context);
  throw new Refusal('unknown_route', `${name} does not offer this binding; its card lists those that it does`);
}

/** Makes the checks that every request to an agent must pass, and finds the agent. */
function checkedAgent(inbound: Inbound, name: string, { agents }: Snapshot): Agent {
  inbound.record.agent = name;
  inbound.check();
  checkQuery(inbound.query);
  checkOrigin(inbound);
  const agent = agents.get(name);
  if (agent) return agent;
  throw new Refusal('agent_unavailable', `${name} is not available yet; retry in 2s`, {
    detail: 'its card has never been read',
    fix: `run \`a2a-gateway doctor ${name}\` to see why`,
    retryAfterSeconds: 2,
  });
}

function named(inbound: Inbound, operation: string, served: Served): Served {
  inbound.record.operation = operation;
  return served;
}

const isRead = ({ method }: Inbound): boolean => method === 'GET' || method === 'HEAD';

function noSuchRoute({ method, path }: Inbound, fix?: string): Refusal {
  // A relay id is a secret, even at the wrong listener.
  const hook = path.indexOf(HOOKS);
  const shown = hook === -1 ? path : `${path.slice(0, hook)}${HOOKS}...`;
  return new Refusal('unknown_route', `nothing is served at ${method} ${quote(shown)}`, { fix });
}
