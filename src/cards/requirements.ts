import type { SchemeRequirement, SecurityRequirement, SecurityRequirements, SecurityScheme } from '../a2a/card.ts';
import { scope } from '../config/schema/values.ts';
import { isObject } from '../core/json.ts';
import { field, listOf, textsOf } from './fields.ts';
import { parseAuthentication, parseSchemes, type Schemes, unreadable } from './schemes.ts';

/** The members in which cards of 0.2 and later, and their skills, say what they ask for. */
export const SECURITY_FIELDS = ['securitySchemes', 'security', 'securityRequirements'];

/** Comparing two cards multiplies these, and a card is the agent's word. */
const MAX_ALTERNATIVES = 32;
const MAX_DEMANDS = 8;

/** The schemes of a card, or of a `security:` block. */
export function schemesOf(holder: unknown): Schemes {
  const schemes = parseSchemes(field(holder, 'securitySchemes'));
  return schemes.size > 0 ? schemes : parseAuthentication(field(holder, 'authentication'));
}

/** The requirements of a card, a skill or a `security:` block, in any version's shape. */
export function parseRequirements(holder: unknown, schemes: Schemes): SecurityRequirements {
  const current = listOf(field(holder, 'securityRequirements'));
  const declared = current.length > 0 ? current : listOf(field(holder, 'security'));
  const requirements = declared.map((entry) => parseAlternative(entry, schemes));
  if (requirements.length > MAX_ALTERNATIVES || requirements.some((demands) => demands.length > MAX_DEMANDS)) {
    throw new Error(
      `security lists more than ${MAX_ALTERNATIVES} alternatives, or more than ${MAX_DEMANDS} schemes in one`,
    );
  }
  return requirements;
}

/** What an author means by listing schemes and no requirement. */
export function anyOneOf(schemes: Schemes): SecurityRequirements {
  return parseRequirements({ security: [...schemes.keys()] }, schemes);
}

function parseAlternative(entry: unknown, schemes: Schemes): SecurityRequirement {
  if (typeof entry === 'string') return [parseDemand(entry, [], schemes)];
  if (!isObject(entry)) {
    return [{ name: 'security', scheme: unreadable('a requirement must map scheme names to scopes'), scopes: [] }];
  }
  const named = isObject(entry.schemes) ? entry.schemes : entry;
  return Object.entries(named).map(([name, scopes]) => parseDemand(name, scopes, schemes));
}

function parseDemand(name: string, declared: unknown, schemes: Schemes): SchemeRequirement {
  const inProtoForm = isObject(declared) && Object.keys(declared).every((key) => key === 'list');
  const listed = listOf(inProtoForm ? declared.list : declared);
  const scopes = textsOf(listed).flatMap((text) => text.split(' ').filter(Boolean));
  if (textsOf(listed).length < listed.length || !scopes.every((one) => scope.safeParse(one).success)) {
    return { name, scheme: unreadable('its scopes are not a list of scope names'), scopes: [] };
  }
  return { name, scheme: schemes.get(name) ?? unreadable('securitySchemes does not define it'), scopes };
}

export function asksForNothing(requirements: SecurityRequirements): boolean {
  return requirements.length === 0 || requirements.some((demands) => demands.length === 0);
}

export function canBeMet(alternative: SecurityRequirement): boolean {
  return alternative.every(({ scheme }) => scheme.kind !== 'unreadable');
}

/** `an API key in header X-Key and a client certificate, or an OAuth2 token with sales.read` */
export function describeRequirements(requirements: SecurityRequirements): string {
  const describe = ({ scheme, scopes }: SchemeRequirement): string =>
    scopes.length > 0 ? `${describeScheme(scheme)} with ${scopes.join(' ')}` : describeScheme(scheme);
  return requirements.map((demands) => demands.map(describe).join(' and ') || 'nothing').join(', or ') || 'nothing';
}

function describeScheme(scheme: SecurityScheme): string {
  switch (scheme.kind) {
    case 'apiKey':
      return `an API key in ${scheme.in} ${scheme.name}`;
    case 'bearer':
      return 'a bearer token or key';
    case 'oauth2':
      return 'an OAuth2 token';
    case 'mtls':
      return 'a client certificate';
    case 'unreadable':
      return `a scheme that cannot be met (${scheme.why})`;
  }
}
