// Which credential meets which scheme. A credential is described by the scheme that it is made for: `apiKey` is a key in
// that place, `bearer` a key sent as a bearer token, `oauth2` an access token, and `mtls` a client certificate.
import { quote } from '../core/refusal.ts';
import {
  DEFAULT_KEY_HEADER,
  type SchemeRequirement,
  type SecurityRequirement,
  type SecurityRequirements,
  type SecurityScheme,
} from './card.ts';

export type ApiKeyScheme = Extract<SecurityScheme, { kind: 'apiKey' }>;
/** A scheme that a static key can meet. */
export type KeyScheme = ApiKeyScheme | { readonly kind: 'bearer' };

/** What the gateway accepts for a card that declares no security, under the names that it publishes. */
export const DEFAULT_SCHEMES = {
  apiKey: { name: 'apiKey', scheme: { kind: 'apiKey', in: 'header', name: DEFAULT_KEY_HEADER }, scopes: [] },
  bearer: { name: 'bearer', scheme: { kind: 'bearer' }, scopes: [] },
  mtls: { name: 'mutualTls', scheme: { kind: 'mtls' }, scopes: [] },
} as const satisfies Record<string, SchemeRequirement>;

export function isKeyScheme(scheme: SecurityScheme): scheme is KeyScheme {
  return scheme.kind === 'apiKey' || scheme.kind === 'bearer';
}

/** Header names ignore case; those of query parameters and cookies do not. */
export function keyName(scheme: ApiKeyScheme): string {
  return scheme.in === 'header' ? scheme.name.toLowerCase() : scheme.name;
}

export function meetsScheme(credential: SecurityScheme, scheme: SecurityScheme): boolean {
  switch (scheme.kind) {
    case 'apiKey':
      if (credential.kind === 'bearer') return scheme.in === 'header' && keyName(scheme) === 'authorization';
      return credential.kind === 'apiKey' && credential.in === scheme.in && keyName(credential) === keyName(scheme);
    case 'bearer':
      return credential.kind === 'bearer' || credential.kind === 'oauth2';
    case 'unreadable':
      return false;
    default:
      return credential.kind === scheme.kind;
  }
}

/**
 * Whether a caller of an external org may send this credential in place of the keys that an alternative asks for.
 * It may not if the alternative also asks for that credential, because two factors would then become one.
 */
export function canReplaceKey(credential: SecurityScheme, alternative: SecurityRequirement): boolean {
  return !isKeyScheme(credential) && !alternative.some(({ scheme }) => scheme.kind === credential.kind);
}

export function asksForNothing(requirements: SecurityRequirements): boolean {
  return requirements.length === 0 || requirements.some((alternative) => alternative.length === 0);
}

export function canBeMet(alternative: SecurityRequirement): boolean {
  return alternative.every(({ scheme }) => scheme.kind !== 'unreadable');
}

/** `caller` is for refusals, `operator` for reports on a card, and `flags` for commands that create callers. */
type Wording = 'caller' | 'operator' | 'flags';

/** For example: `an API key in header X-Key and a client certificate, or an OAuth2 token with sales.read`. */
export function describeRequirements(requirements: SecurityRequirements, wording: Wording): string {
  const describe = (required: SchemeRequirement): string => {
    const words = wordsFor(required)[wording];
    return wording === 'operator' && required.scopes.length > 0 ? `${words} with ${required.scopes.join(' ')}` : words;
  };
  const conjunction = wording === 'operator' ? ' and ' : ' with ';
  const alternatives = requirements.map((alternative) => alternative.map(describe).join(conjunction) || 'nothing');
  return [...new Set(alternatives)].join(', or ') || 'nothing';
}

function wordsFor({ name, scheme }: SchemeRequirement): Record<Wording, string> {
  switch (scheme.kind) {
    case 'apiKey':
      return {
        caller: `an API key in the ${scheme.in === 'query' ? 'query parameter' : scheme.in} ${quote(scheme.name)}`,
        operator: `an API key in ${scheme.in} ${scheme.name}`,
        flags: 'an API key (--key)',
      };
    case 'bearer':
      return {
        caller: 'a bearer token',
        operator: 'a bearer token or key',
        flags: 'a bearer key or token (--key or --oauth)',
      };
    case 'oauth2':
      return {
        caller: 'an OAuth2 access token',
        operator: 'an OAuth2 token',
        flags: 'an OAuth2 token (--oauth or --token)',
      };
    case 'mtls':
      return {
        caller: 'a client certificate',
        operator: 'a client certificate',
        flags: 'a client certificate (--cert)',
      };
    case 'unreadable':
      return {
        caller: `${quote(name)}, which this gateway cannot check`,
        operator: `a scheme that cannot be met (${scheme.why})`,
        flags: 'a scheme that the gateway cannot read (set `security` for the agent)',
      };
  }
}
