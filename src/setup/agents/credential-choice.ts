import type { Card, SecurityRequirement, SecurityRequirements, SecurityScheme } from '../../a2a/card.ts';
import {
  asksForNothing,
  canReplaceKey,
  DEFAULT_SCHEMES,
  describeRequirements,
  isKeyScheme,
  type KeyScheme,
  meetsScheme,
} from '../../a2a/security.ts';
import type { CredentialFlag } from '../callers/credentials.ts';

/** The credentials that a caller sends to meet a card's requirements. */
export interface CredentialChoice {
  readonly keyIn: readonly KeyScheme[];
  readonly certificate: boolean;
  /** The credential with which it gets a bearer token, if it sends one. */
  readonly tokenBy: CredentialFlag | undefined;
  readonly scopes: readonly string[];
}

export interface CallerCredentials {
  readonly kinds: readonly CredentialFlag[];
  readonly external: boolean;
  /** Whether the agent takes the gateway's own tokens. */
  readonly builtinIssuer: boolean;
}

/** In order of preference, for a card that declares no security. */
const ANY_CREDENTIAL = [[DEFAULT_SCHEMES.apiKey], [DEFAULT_SCHEMES.mtls], [DEFAULT_SCHEMES.bearer]];

/**
 * The credentials with which a caller meets the card and the given skills, or all skills if none is given. `undefined`
 * if it cannot meet them. A missing card counts as one that declares no security.
 */
export function chooseCredentials(
  card: Card | undefined,
  skills: readonly string[],
  caller: CallerCredentials,
): CredentialChoice | undefined {
  const declared = requirementsOf(card, skills).filter((requirements) => !asksForNothing(requirements));
  const chosen = (declared.length > 0 ? declared : [ANY_CREDENTIAL]).map((requirements) =>
    requirements.find((alternative) => !credentialsFor(alternative, caller).includes(undefined)),
  );
  if (!chosen.every((alternative) => alternative !== undefined)) return undefined;

  const credentials = chosen
    .flatMap((alternative) => credentialsFor(alternative, caller))
    .filter((one) => one !== undefined);
  const keys = new Map(credentials.filter(isKeyScheme).map((key) => [JSON.stringify(key), key]));
  const tokenBy = credentials.some(({ kind }) => kind === 'oauth2') ? tokenSource(caller) : undefined;
  return {
    keyIn: [...keys.values()].filter(({ kind }) => kind !== 'bearer' || !tokenBy),
    // A token that was obtained with a certificate is bound to it.
    certificate: tokenBy === 'cert' || credentials.some(({ kind }) => kind === 'mtls'),
    tokenBy,
    scopes: [...new Set(chosen.flat().flatMap(({ scopes }) => scopes))],
  };
}

/** Prefers a secret to a certificate, because a token obtained with a secret works on any connection. */
function tokenSource({ kinds, builtinIssuer }: CallerCredentials): CredentialFlag | undefined {
  const sources: readonly CredentialFlag[] = builtinIssuer ? ['oauth', 'token', 'cert'] : ['token'];
  return sources.find((kind) => kinds.includes(kind));
}

/** For each scheme, the first of the caller's key, certificate and token that meets it. */
function credentialsFor(alternative: SecurityRequirement, caller: CallerCredentials): (SecurityScheme | undefined)[] {
  const others: SecurityScheme[] = [];
  if (caller.kinds.includes('cert')) others.push({ kind: 'mtls' });
  if (tokenSource(caller)) others.push({ kind: 'oauth2' });
  // The key of an external org counts only together with another credential.
  const needsMore = alternative.some(({ scheme }) => !isKeyScheme(scheme));
  const canUseKey = caller.kinds.includes('key') && (!caller.external || needsMore);
  return alternative.map(({ scheme }) => {
    if (isKeyScheme(scheme) && canUseKey) return scheme;
    const isReplaceable = caller.external && isKeyScheme(scheme);
    return others.find((other) => meetsScheme(other, scheme) || (isReplaceable && canReplaceKey(other, alternative)));
  });
}

function requirementsOf(card: Card | undefined, skills: readonly string[]): SecurityRequirements[] {
  const used = card?.skills.filter(({ id }) => skills.length === 0 || skills.includes(id)) ?? [];
  return [card?.requirements ?? [], ...used.map((skill) => skill.requirements)].filter((some) => some.length > 0);
}

/** What a card asks for, in terms of `caller add`. */
export function describeRequiredFlags(card: Card, skills: readonly string[] = []): string {
  const parts = requirementsOf(card, skills).map((requirements) => describeRequirements(requirements, 'flags'));
  return [...new Set(parts)].join('; and ') || 'any credential that the gateway knows';
}

/** The headers and query string that carry a key. */
export function placeKey(
  places: readonly KeyScheme[],
  key: string,
): { headers: Record<string, string>; query: string } {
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
