import {
  DEFAULT_KEY_HEADER,
  type SchemeRequirement,
  type SecurityRequirement,
  type SecurityRequirements,
  type SecurityScheme,
} from '../a2a/card.ts';
import { scope as scopeSchema } from '../config/schema/values.ts';
import { ANONYMOUS } from '../core/caller.ts';
import { quote, Refusal, type RefusalOptions } from '../core/refusal.ts';
import { type AuthRequirements, keyName } from './auth-requirements.ts';
import type { VerifiedCredentials } from './verifier.ts';

type Scopes = ReadonlySet<string>;

/** Why verified credentials do not meet these requirements, if they do not. */
export function unmet(
  proof: VerifiedCredentials,
  requirements: SecurityRequirements,
  admission: AuthRequirements,
): Refusal | undefined {
  if (requirements.length === 0) return undefined;
  let fewestMissing: readonly string[] | undefined;
  for (const alternative of requirements) {
    const missing = missingScopes(proof, alternative);
    if (missing?.length === 0) return undefined;
    if (missing && missing.length < (fewestMissing?.length ?? Number.POSITIVE_INFINITY)) fewestMissing = missing;
  }
  if (fewestMissing) return lacksScopes(proof.account.caller.id, fewestMissing, admission);
  if (proof.account.caller === ANONYMOUS) return noCredential(requirements, admission);

  const { id, org, external } = proof.account.caller;
  const standIn = external ? '' : `, or mark ${org} external so that a certificate or token stands in for a key`;
  const message = `these credentials are not the ones needed here; send ${describe(requirements)}`;
  return challenged('insufficient_credential', message, admission, {
    detail: `${id} presented ${proof.label}`,
    fix: admission.unmeetable ?? `give ${id} what the card asks for, set agents.${admission.agent}.security${standIn}`,
  });
}

/** The scopes that an alternative still needs, or nothing if one of its schemes has no credential at all. */
function missingScopes(proof: VerifiedCredentials, alternative: SecurityRequirement): string[] | undefined {
  const missing: string[] = [];
  const standIns = standInsFor(proof, alternative);
  for (const demand of alternative) {
    const [fewest] = candidates(proof, demand.scheme, standIns)
      .map((held) => demand.scopes.filter((scope) => !held.has(scope)))
      .sort((a, b) => a.length - b.length);
    if (!fewest) return undefined;
    missing.push(...fewest);
  }
  return missing;
}

/**
 * The scopes of each credential that may take the place of a key, which only those of an external org may. One that the
 * alternative asks for in its own right does not count again, or two factors would become one.
 */
function standInsFor({ account, certificate, token }: VerifiedCredentials, alternative: SecurityRequirement): Scopes[] {
  const standIns: Scopes[] = [];
  if (!account.caller.external) return standIns;
  if (certificate && !alternative.some(isMutualTls)) standIns.push(account.scopes);
  if (token && !alternative.some(isOAuth2)) standIns.push(token.scopes);
  return standIns;
}

const isMutualTls = ({ scheme }: SchemeRequirement): boolean => scheme.kind === 'mtls';
const isOAuth2 = ({ scheme }: SchemeRequirement): boolean => scheme.kind === 'oauth2';

/** The scopes of each credential that fits a scheme. */
function candidates(proof: VerifiedCredentials, scheme: SecurityScheme, standIns: Scopes[]): Scopes[] {
  const own = proof.account.scopes;
  const token = proof.token ? [proof.token.scopes] : [];

  switch (scheme.kind) {
    case 'mtls':
      return proof.certificate ? [own] : [];
    case 'oauth2':
      return token;
    case 'bearer':
      if (proof.token) return token;
      return proof.bearerKey ? [own] : standIns;
    case 'apiKey': {
      const name = keyName(scheme);
      const asBearer = proof.bearerKey && scheme.in === 'header' && name === 'authorization';
      return asBearer || proof.keys.some((key) => key.in === scheme.in && key.name === name) ? [own] : standIns;
    }
    case 'unreadable':
      return [];
  }
}

export function noCredential(requirements: SecurityRequirements, admission: AuthRequirements): Refusal {
  const message = `a credential is needed; send ${describe(requirements)}`;
  return challenged('no_credential', message, admission, { fix: admission.unmeetable });
}

export function lacksScopes(callerId: string, scopes: readonly string[], admission: AuthRequirements): Refusal {
  // The scopes come from the agent's card, and not all text is safe in a header.
  const named = [...new Set(scopes)].filter((scope) => scopeSchema.safeParse(scope).success).join(' ');
  return new Refusal('missing_scope', `this credential lacks the scope ${scopes.map(quote).join(' and ')}`, {
    fix: `add it to the scopes of ${callerId}, or have its issuer grant it`,
    headers: { 'www-authenticate': `${admission.challenge}, error="insufficient_scope", scope="${named}"` },
  });
}

/** A 401 with its challenge. RFC 6750 §3.1 names an error only when a credential was wrong. */
export function challenged(
  reason: 'no_credential' | 'bad_credential' | 'insufficient_credential',
  message: string,
  { challenge }: AuthRequirements,
  options: RefusalOptions,
): Refusal {
  const value = reason === 'bad_credential' ? `${challenge}, error="invalid_token"` : challenge;
  return new Refusal(reason, message, { ...options, headers: { 'www-authenticate': value } });
}

function describe(requirements: SecurityRequirements): string {
  const ways = requirements.filter((alternative) => alternative.length > 0);
  if (ways.length === 0) return `an API key in ${DEFAULT_KEY_HEADER}, a bearer token or a client certificate`;
  return [...new Set(ways.map((alternative) => alternative.map(describeDemand).join(' with ')))].join(', or ');
}

function describeDemand({ name, scheme }: SchemeRequirement): string {
  switch (scheme.kind) {
    case 'apiKey':
      return `an API key in the ${scheme.in === 'query' ? 'query parameter' : scheme.in} ${quote(scheme.name)}`;
    case 'bearer':
      return 'a bearer token';
    case 'oauth2':
      return 'an OAuth2 access token';
    case 'mtls':
      return 'a client certificate';
    case 'unreadable':
      return `${quote(name)}, which this gateway cannot check`;
  }
}
