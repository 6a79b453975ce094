import { DEFAULT_KEY_HEADER, type SecurityRequirement, type SecurityRequirements } from '../a2a/card.ts';
import { asksForNothing, canReplaceKey, describeRequirements, isKeyScheme, meetsScheme } from '../a2a/security.ts';
import { scope as scopeSchema } from '../config/schema/values.ts';
import { quote, Refusal, type RefusalOptions } from '../core/refusal.ts';
import type { AuthRequirements } from './auth-requirements.ts';
import type { VerifiedCredential } from './credentials/kind.ts';

/** The refusal for credentials that meet none of the alternatives; `undefined` if they meet one. */
export function checkRequirements(
  credentials: readonly VerifiedCredential[],
  requirements: SecurityRequirements,
  auth: AuthRequirements,
): Refusal | undefined {
  if (asksForNothing(requirements)) return undefined;
  const caller = credentials[0]?.caller;
  if (!caller) return noCredential(requirements, auth);
  const missing = shortest(requirements.map((alternative) => missingScopes(credentials, alternative)));
  if (missing) return missing.length === 0 ? undefined : lacksScopes(caller.id, missing, auth);

  const { id, org, external } = caller;
  const orExternal = external ? '' : `, or mark ${org} external so that a certificate or token stands in for a key`;
  const message = `these credentials are not the ones needed here; send ${describe(requirements)}`;
  return unauthorized('insufficient_credential', message, auth, {
    detail: `${id} presented ${auditLabel(credentials)}`,
    fix: auth.unmeetable ?? `give ${id} what the card asks for, set agents.${auth.agent}.security${orExternal}`,
  });
}

/** The scopes that an alternative still needs; `undefined` if no credential meets one of its schemes. */
function missingScopes(
  credentials: readonly VerifiedCredential[],
  alternative: SecurityRequirement,
): string[] | undefined {
  const missing: string[] = [];
  for (const { scheme, scopes } of alternative) {
    let candidates = credentials.filter((credential) => meetsScheme(credential.scheme, scheme));
    if (candidates.length === 0 && isKeyScheme(scheme)) {
      candidates = credentials.filter((other) => other.caller.external && canReplaceKey(other.scheme, alternative));
    }
    const fewest = shortest(candidates.map((credential) => scopes.filter((scope) => !hasScope(credential, scope))));
    if (!fewest) return undefined;
    missing.push(...fewest);
  }
  return missing;
}

function hasScope({ scopes, caller }: VerifiedCredential, scope: string): boolean {
  return scopes ? scopes.has(scope) : caller.scopes.includes(scope);
}

function shortest(lists: readonly (string[] | undefined)[]): string[] | undefined {
  return lists.filter((list) => list !== undefined).sort((a, b) => a.length - b.length)[0];
}

export function auditLabel(credentials: readonly VerifiedCredential[]): string {
  return [...new Set(credentials.map(({ label }) => label))].sort().join('+') || 'none';
}

export function noCredential(requirements: SecurityRequirements, auth: AuthRequirements): Refusal {
  const message = `a credential is needed; send ${describe(requirements)}`;
  return unauthorized('no_credential', message, auth, { fix: auth.unmeetable });
}

export function lacksScopes(callerId: string, scopes: readonly string[], auth: AuthRequirements): Refusal {
  // The scopes come from the agent's card, and not all text is safe in a header.
  const named = [...new Set(scopes)].filter((scope) => scopeSchema.safeParse(scope).success).join(' ');
  return new Refusal('missing_scope', `this credential lacks the scope ${scopes.map(quote).join(' and ')}`, {
    fix: `add it to the scopes of ${callerId}, or have its issuer grant it`,
    headers: { 'www-authenticate': `${auth.challenge}, error="insufficient_scope", scope="${named}"` },
  });
}

/** A 401 with its challenge. RFC 6750 §3.1 names an error only when a credential was wrong. */
export function unauthorized(
  reason: 'no_credential' | 'bad_credential' | 'insufficient_credential',
  message: string,
  { challenge }: AuthRequirements,
  options: RefusalOptions,
): Refusal {
  const value = reason === 'bad_credential' ? `${challenge}, error="invalid_token"` : challenge;
  return new Refusal(reason, message, { ...options, headers: { 'www-authenticate': value } });
}

function describe(requirements: SecurityRequirements): string {
  const alternatives = requirements.filter((alternative) => alternative.length > 0);
  if (alternatives.length > 0) return describeRequirements(alternatives, 'caller');
  return `an API key in ${DEFAULT_KEY_HEADER}, a bearer token or a client certificate`;
}
