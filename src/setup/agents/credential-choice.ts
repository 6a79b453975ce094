import {
  type Card,
  DEFAULT_KEY_HEADER,
  type SchemeRequirement,
  type SecurityRequirement,
  type SecurityRequirements,
  type SecurityScheme,
} from '../../a2a/card.ts';
import { asksForNothing } from '../../cards/requirements.ts';
import type { CredentialFlag } from '../callers/credentials.ts';

type KeyPlace = Extract<SecurityScheme, { kind: 'apiKey' | 'bearer' }>;

/** What a caller shows with a call, to meet a card. */
export interface CredentialChoice {
  readonly keyIn: readonly KeyPlace[];
  readonly certificate: boolean;
  /** The credential with which it gets a bearer token, if it shows one. */
  readonly tokenBy: CredentialFlag | undefined;
  readonly scopes: readonly string[];
}

export interface CallerCredentials {
  readonly kinds: readonly CredentialFlag[];
  readonly external: boolean;
  /** Whether the agent takes the gateway's own tokens. */
  readonly builtinIssuer: boolean;
}

type Way = KeyPlace | 'certificate' | 'token';
type Step = SchemeRequirement & { readonly way: Way | undefined };

const ANY_CREDENTIAL: SecurityRequirements = [
  [{ name: 'key', scheme: { kind: 'apiKey', in: 'header', name: DEFAULT_KEY_HEADER }, scopes: [] }],
  [{ name: 'certificate', scheme: { kind: 'mtls' }, scopes: [] }],
  [{ name: 'token', scheme: { kind: 'oauth2' }, scopes: [] }],
];

/**
 * How the holder meets the first alternative that it can of the card and of each skill (of all, if none is named).
 * Nothing if it cannot. Without a card, this is what a card that declares nothing would take.
 */
export function chooseCredentials(
  card: Card | undefined,
  skills: readonly string[],
  holder: CallerCredentials,
): CredentialChoice | undefined {
  const firstMet = (requirements: SecurityRequirements): Step[] | undefined =>
    requirements
      .map((alternative) => alternative.map((demand) => ({ ...demand, way: wayTo(demand, alternative, holder) })))
      .find((steps) => steps.length > 0 && steps.every(({ way }) => way));

  const needed = requirementsOf(card, skills).filter((some) => !asksForNothing(some));
  const chosen = needed.map(firstMet);
  if (chosen.includes(undefined)) return undefined;
  const demands = needed.length > 0 ? chosen.flatMap((met) => met ?? []) : firstMet(ANY_CREDENTIAL);
  if (!demands) return undefined;

  const ways = demands.map(({ way }) => way);
  const tokenBy = tokenSource(holder);
  const keyIn = new Map(ways.filter((way) => typeof way === 'object').map((way) => [JSON.stringify(way), way]));
  const showsToken = ways.includes('token');
  return {
    keyIn: [...keyIn.values()].filter((place) => place.kind !== 'bearer' || !showsToken),
    // A token that was got with a certificate is bound to it.
    certificate: ways.includes('certificate') || (showsToken && tokenBy === 'cert'),
    tokenBy: showsToken ? tokenBy : undefined,
    scopes: [...new Set(demands.flatMap((demand) => demand.scopes))],
  };
}

/** A secret before a certificate, since its tokens are not bound to a connection. */
function tokenSource({ kinds, builtinIssuer }: CallerCredentials): CredentialFlag | undefined {
  const sources: readonly CredentialFlag[] = builtinIssuer ? ['oauth', 'token', 'cert'] : ['token'];
  return sources.find((kind) => kinds.includes(kind));
}

function wayTo(
  { scheme }: SchemeRequirement,
  alternative: SecurityRequirement,
  holder: CallerCredentials,
): Way | undefined {
  const certificate = holder.kinds.includes('cert') ? 'certificate' : undefined;
  const token = tokenSource(holder) && 'token';
  if (scheme.kind === 'mtls') return certificate;
  if (scheme.kind === 'oauth2') return token;
  if (scheme.kind === 'unreadable') return undefined;

  const asksFor = (kind: SecurityScheme['kind']): boolean => alternative.some((other) => other.scheme.kind === kind);
  const keyCounts = holder.kinds.includes('key') && (!holder.external || asksFor('mtls') || asksFor('oauth2'));
  if (keyCounts) return scheme;
  // For an external org a certificate or token stands in for a key, unless it is asked for in its own right.
  if (holder.external && certificate && !asksFor('mtls')) return certificate;
  return scheme.kind === 'bearer' || (holder.external && !asksFor('oauth2')) ? token : undefined;
}

function requirementsOf(card: Card | undefined, skills: readonly string[]): SecurityRequirements[] {
  const used = card?.skills.filter(({ id }) => skills.length === 0 || skills.includes(id)) ?? [];
  return [card?.requirements ?? [], ...used.map((skill) => skill.requirements)].filter((some) => some.length > 0);
}

const FLAGS = {
  apiKey: 'an API key (--key)',
  bearer: 'a bearer key or token (--key or --oauth)',
  oauth2: 'an OAuth2 token (--oauth or --token)',
  mtls: 'a client certificate (--cert)',
  unreadable: 'a scheme that the gateway cannot read (set `security` for the agent)',
} as const satisfies Record<SecurityScheme['kind'], string>;

/** What a card asks for, in terms of `caller add`. */
export function describeRequiredFlags(card: Card, skills: readonly string[] = []): string {
  const describe = (alternative: SecurityRequirement): string =>
    alternative.map(({ scheme }) => FLAGS[scheme.kind]).join(' with ') || 'nothing';
  const parts = requirementsOf(card, skills).map((some) => [...new Set(some.map(describe))].join(', or '));
  return [...new Set(parts)].join('; and ') || 'any credential that the gateway knows';
}

/** The headers and query string that carry a key. */
export function placeKey(places: readonly KeyPlace[], key: string): { headers: Record<string, string>; query: string } {
  const named = (where: string): string[] =>
    places.flatMap((place) => (place.kind === 'apiKey' && place.in === where ? [place.name] : []));
  const cookie = named('cookie').map((name) => `${name}=${key}`);
  return {
    headers: {
      ...Object.fromEntries(named('header').map((name) => [name, key])),
      ...(cookie.length > 0 && { Cookie: cookie.join('; ') }),
      ...(places.some((place) => place.kind === 'bearer') && { Authorization: `Bearer ${key}` }),
    },
    query: new URLSearchParams(Object.fromEntries(named('query').map((name) => [name, key]))).toString(),
  };
}
