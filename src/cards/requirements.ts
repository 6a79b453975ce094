import type { SchemeRequirement, SecurityRequirement, SecurityRequirements } from '../a2a/card.ts';
import { scope } from '../config/schema/values.ts';
import { isObject } from '../core/json.ts';
import { field, listOf, textsOf } from './fields.ts';
import { parseAuthentication, parseSchemes, type Schemes, unreadable } from './schemes.ts';

/** The members in which cards of 0.2 and later, and their skills, say what they ask for. */
export const SECURITY_FIELDS = ['securitySchemes', 'security', 'securityRequirements'];

/** A card is untrusted input, and the time to compare two cards grows with the product of these. */
const MAX_ALTERNATIVES = 32;
const MAX_SCHEMES = 8;

/** The schemes of a card, or of a `security:` block. */
export function schemesOf(source: unknown): Schemes {
  const schemes = parseSchemes(field(source, 'securitySchemes'));
  return schemes.size > 0 ? schemes : parseAuthentication(field(source, 'authentication'));
}

/** The requirements of a card, a skill or a `security:` block, in any version's shape. */
export function parseRequirements(source: unknown, schemes: Schemes): SecurityRequirements {
  const current = listOf(field(source, 'securityRequirements'));
  const declared = current.length > 0 ? current : listOf(field(source, 'security'));
  const requirements = declared.map((entry) => parseAlternative(entry, schemes));
  if (requirements.length > MAX_ALTERNATIVES || requirements.some((alternative) => alternative.length > MAX_SCHEMES)) {
    throw new Error(
      `security lists more than ${MAX_ALTERNATIVES} alternatives, or more than ${MAX_SCHEMES} schemes in one`,
    );
  }
  return requirements;
}

function parseAlternative(entry: unknown, schemes: Schemes): SecurityRequirement {
  if (typeof entry === 'string') return [parseSchemeRequirement(entry, [], schemes)];
  if (!isObject(entry)) {
    return [{ name: 'security', scheme: unreadable('a requirement must map scheme names to scopes'), scopes: [] }];
  }
  const named = isObject(entry.schemes) ? entry.schemes : entry;
  return Object.entries(named).map(([name, scopes]) => parseSchemeRequirement(name, scopes, schemes));
}

function parseSchemeRequirement(name: string, declared: unknown, schemes: Schemes): SchemeRequirement {
  const inProtoForm = isObject(declared) && Object.keys(declared).every((key) => key === 'list');
  const listed = listOf(inProtoForm ? declared.list : declared);
  const scopes = textsOf(listed).flatMap((text) => text.split(' ').filter(Boolean));
  if (textsOf(listed).length < listed.length || !scopes.every((one) => scope.safeParse(one).success)) {
    return { name, scheme: unreadable('its scopes are not a list of scope names'), scopes: [] };
  }
  return { name, scheme: schemes.get(name) ?? unreadable('securitySchemes does not define it'), scopes };
}
