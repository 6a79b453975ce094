import { hash } from 'node:crypto';
import type { Card, Endpoint } from '../a2a/card.ts';
import type { Binding } from '../a2a/operations.ts';
import type { PublishedIssuer } from '../authn/external-issuer.ts';
import type { Config } from '../config/config.ts';
import type { JsonObject } from '../core/json.ts';
import { AddressFilter } from './addresses.ts';
import { describeAgent, describeSkill } from './descriptions.ts';
import { AGENT_CARD, project } from './messages.ts';
import { listedSkills } from './parse.ts';
import { PublishedSecurity } from './published-security.ts';
import { authenticationBlock, type CardFormat, requirementFields, securitySchemes } from './security-fields.ts';
import { type CardSigningKey, signCard } from './signature.ts';
import { type CardContext, grpcAddress, publicBase } from './urls.ts';

export interface ServedEndpoint extends Endpoint {
  /** Below the agent's public base. Empty for JSON-RPC, and for gRPC, which has no prefix. */
  readonly publicPath: string;
}

/** The caller and request for which a card is published. */
export interface CardView extends CardContext {
  /** The accepted card. Endpoints and security come from it, even when an extended card is published. */
  readonly card: Card;
  readonly issuers: readonly PublishedIssuer[];
  /** The skills to show. `undefined` shows all. */
  readonly skills: ReadonlySet<string> | undefined;
  /** Whether the request came to the agent's own host name. */
  readonly viaHost: boolean;
  /** Whether the request was for agent.json, the path that clients of A2A 0.2 use. */
  readonly legacy: boolean;
  readonly format?: CardFormat;
  readonly key: CardSigningKey | undefined;
}

export interface PublishedCard {
  readonly body: Buffer;
  readonly etag: string;
  readonly json: JsonObject;
}

/** JSON-RPC for the 0.2 client, which needs its refusals in a form of its own. */
export const LEGACY_PATH = '/v0.2';
export const REST_PATH = '/rest';

const BINDING_NAMES: Readonly<Record<Binding, string>> = { jsonrpc: 'JSONRPC', rest: 'HTTP+JSON', grpc: 'GRPC' };

/** The agent's endpoints that the gateway offers. */
export function servedEndpoints(config: Config, agent: string, card: Card): readonly ServedEndpoint[] {
  const offersGrpc = grpcAddress({ config, agent }) !== undefined;
  return card.endpoints
    .filter(({ binding }) => binding !== 'grpc' || offersGrpc)
    .map((endpoint) => ({ ...endpoint, publicPath: endpoint.binding === 'rest' ? REST_PATH : '' }));
}

/** The shape of card that a client can read, from its `User-Agent`. */
export function cardFormatFor(userAgent: string | undefined): CardFormat {
  return userAgent?.startsWith('Go-http-client/') ? 'go' : 'json';
}

/** Rewrites the agent's card, or an extended card from it, as callers of the gateway should see it. */
export async function publishCard(source: JsonObject, view: CardView): Promise<PublishedCard> {
  const { config, key, format = 'json' } = view;
  const rewritten = rewrite(source, view, format);
  const unsigned = format === 'proto-0.3' ? project(rewritten, AGENT_CARD['0.3']) : rewritten;
  // Signatures cover the 1.0 fields, so they would not protect the endpoints of a card that has only 0.3 fields.
  const signer = format === 'proto-0.3' ? undefined : key;
  const signatures = signer && (await signCard(unsigned, signer, `${config.publicUrl}/.well-known/jwks.json`));
  const json = signatures ? { ...unsigned, signatures } : unsigned;
  // ECDSA signs differently each time, so replicas can agree on a tag only if it leaves the signature out.
  const tag = hash('sha256', JSON.stringify([unsigned, signer?.kid]), 'base64url').slice(0, 27);
  return { body: Buffer.from(JSON.stringify(json)), etag: `${signer ? 'W/' : ''}"${tag}"`, json };
}

function rewrite(source: JsonObject, view: CardView, format: CardFormat): JsonObject {
  const { card } = view;
  const base = publicBase(view, view.viaHost);
  const filter = new AddressFilter(view, [card.source, source], base);
  const security = new PublishedSecurity(view, view.issuers);
  const requirements = requirementFields(security.forAgent(card), format);
  const enforced = new Map(card.skills.map((skill) => [skill.id, skill.requirements]));
  const skills = listedSkills(source)
    .filter(({ id }) => view.skills?.has(id) ?? true)
    .map(({ id, entry }) => ({
      ...describeSkill(id, entry, filter),
      ...requirementFields(security.forSkill(enforced.get(id) ?? []), format),
    }));
  return {
    ...describeAgent(source, filter, base),
    version: typeof source.version === 'string' ? source.version : card.version,
    ...interfaceFields(view, base),
    securitySchemes: securitySchemes(security),
    ...requirements,
    ...(source.authentication != null && { authentication: authenticationBlock(security) }),
    skills,
  };
}

function interfaceFields(view: CardView, base: string): JsonObject {
  const endpoints = servedEndpoints(view.config, view.agent, view.card);
  const urlOf = ({ binding, publicPath }: ServedEndpoint): string | undefined =>
    binding === 'grpc' ? grpcAddress(view) : base + (publicPath || '/');
  const older = endpoints.filter(({ version }) => version !== '1.0');
  // The Java client takes the first entry of a binding, whatever its version.
  const newestFirst = [...endpoints.filter(({ version }) => version === '1.0'), ...older];
  const supportedInterfaces = newestFirst.map((endpoint) => ({
    url: urlOf(endpoint),
    protocolBinding: BINDING_NAMES[endpoint.binding],
    protocolVersion: endpoint.version,
    ...(endpoint.tenant !== undefined && { tenant: endpoint.tenant }),
  }));
  // Clients of 0.2, and the simpler ones of 0.3, post JSON-RPC to `url` whatever `preferredTransport` says.
  const main = older.find(({ binding }) => binding === 'jsonrpc') ?? older[0];
  if (!main) return { supportedInterfaces };
  return {
    supportedInterfaces,
    // 0.2 and 0.3 are the same on the wire, and the Python client of 1.0 refuses a card that says 0.2.
    protocolVersion: '0.3.0',
    // With the slash, `../agent/authenticatedExtendedCard` resolves to a path of this agent.
    url: view.legacy && main.binding === 'jsonrpc' ? `${base}${LEGACY_PATH}/` : urlOf(main),
    preferredTransport: BINDING_NAMES[main.binding],
    // The 0.3 client prefers an entry here to `url`, so it does not use the endpoint for 0.2.
    additionalInterfaces: older.map((endpoint) => ({
      url: urlOf(endpoint),
      transport: BINDING_NAMES[endpoint.binding],
    })),
  };
}
