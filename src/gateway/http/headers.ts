import type { IncomingHttpHeaders } from 'node:http';
import type { AuthRequirements } from '../../authn/auth-requirements.ts';
import { certificateHeaders } from '../../authn/proxies.ts';
import type { Config } from '../../config/config.ts';
import type { AgentConfig } from '../../config/schema/agent.ts';
import { HOP_BY_HOP } from '../../core/http.ts';
import { CHAIN_HEADERS } from '../../quota/chain.ts';
import { groupHeaders } from '../../upstream/headers.ts';
import type { ReplyHeaders } from '../../upstream/transport.ts';
import { METHOD_OVERRIDES } from './request-check.ts';

export const SKILL_HEADER = 'x-a2a-skill';

const NEVER_FORWARDED = [
  ...HOP_BY_HOP,
  ...CHAIN_HEADERS,
  'host',
  'expect',
  // Only the gateway says who is calling, and from where.
  'x-a2a-caller',
  'x-a2a-identity',
  SKILL_HEADER,
  'x-request-id',
  'traceparent',
  'forwarded',
  'x-real-ip',
  'client-cert',
  'client-cert-chain',
  'ssl-client-cert',
  // Some servers route by these instead of the path.
  'x-original-url',
  'x-rewrite-url',
  // Replies are read on their way back, so they must come uncompressed.
  'accept-encoding',
  'grpc-accept-encoding',
  // Which origins may call is the gateway's decision.
  'origin',
];

/** The gateway checks these under these names, so other spellings of them are dropped. */
const CHECKED = new Set(['content-type', 'content-encoding', 'a2a-version', ...METHOD_OVERRIDES]);

/** Some servers read `_` in a header's name as `-`. */
const dashed = (name: string): string => (name.includes('_') ? name.replaceAll('_', '-') : name);

export function withheldHeaders(config: Config, agent: AgentConfig, auth: AuthRequirements): Set<string> {
  const credentials = agent.upstreamAuth === 'passthrough' ? certificateHeaders(config) : auth.credentialHeaders;
  const dispatch = agent.skills.header?.toLowerCase() ?? [];
  return new Set([...NEVER_FORWARDED, ...credentials].concat(dispatch).map(dashed));
}

/** The caller's end-to-end headers as a flat list. `filter` returns what is left of a value without its credentials. */
export function requestHeaders(
  headers: IncomingHttpHeaders,
  withheld: ReadonlySet<string>,
  filter: (name: string, value: string) => string | undefined,
): string[] {
  const named = namedByConnection(headers.connection);
  const flat: string[] = [];
  for (const name in headers) {
    if (withheld.has(name) || name.startsWith(':') || named?.includes(name)) continue;
    const plain = dashed(name);
    if (plain.startsWith('x-forwarded-') || (plain !== name && (withheld.has(plain) || CHECKED.has(plain)))) continue;
    append(flat, name, filter(name, String(headers[name])));
  }
  return flat;
}

const NEVER_RETURNED = new Set([
  ...HOP_BY_HOP,
  // The gateway sets these itself.
  'date',
  'x-request-id',
  'ratelimit',
  'ratelimit-policy',
  'x-accel-buffering',
  'cache-control',
  'strict-transport-security',
  // These name the agent's own addresses and software.
  'location',
  'content-location',
  'link',
  'alt-svc',
  'via',
  'server',
  'x-powered-by',
]);

/** The agent's end-to-end headers as a flat list. */
export function replyHeaders(headers: ReplyHeaders): string[] {
  const named = namedByConnection(headers.connection);
  const flat: string[] = [];
  for (const name in headers) {
    if (NEVER_RETURNED.has(name) || name.startsWith(':') || named?.includes(name)) continue;
    if (!name.startsWith('access-control-')) append(flat, name, headers[name]);
  }
  return flat;
}

function namedByConnection(connection: string | string[] | undefined): string[] | undefined {
  if (connection === undefined || connection === 'keep-alive') return undefined;
  return String(connection)
    .toLowerCase()
    .split(',')
    .map((name) => name.trim());
}

function append(flat: string[], name: string, value: string | string[] | undefined): void {
  if (typeof value === 'string') flat.push(name, value);
  else for (const item of value ?? []) flat.push(name, item);
}

/** The same for gRPC trailers, which may have come as the headers of a reply with no body. */
export function replyTrailers(headers: ReplyHeaders): ReplyHeaders {
  return groupHeaders(replyHeaders({ ...headers, 'content-type': undefined }));
}
