import type { SecurityRequirements } from '../a2a/card.ts';
import { asksForNothing, isKeyScheme } from '../a2a/security.ts';
import { ANONYMOUS, type Caller } from '../core/caller.ts';
import type { JsonObject } from '../core/json.ts';
import { Refusal } from '../core/refusal.ts';
import { attemptWith, attributed, idsOf } from './attempt.ts';
import type { AuthRequirements } from './auth-requirements.ts';
import { auditLabel, checkRequirements, unauthorized } from './check-requirements.ts';
import type { VerifiedCredential } from './credentials/kind.ts';

/** A caller that has met an agent's requirements. The same credentials give the same object while cached. */
export interface Principal {
  readonly caller: Caller;
  /** The token's scopes if there is a token, even if the caller has more. Otherwise the caller's scopes. */
  readonly scopes: ReadonlySet<string>;
  /** The token's claims; empty without one. */
  readonly claims: JsonObject;
  /** For the audit log: `none`, `key`, `token:corp`, `certificate+key`. */
  readonly credential: string;
  /** A token from the built-in issuer has the id of the secret or certificate that obtained it. */
  readonly credentialIds?: readonly string[];
  /** Checks the same credentials against other requirements, such as a skill's. `undefined` if they are met. */
  readonly checkRequirements: (requirements: SecurityRequirements) => Refusal | undefined;
}

/** The caller of a public route. */
export const ANONYMOUS_PRINCIPAL: Principal = {
  caller: ANONYMOUS,
  scopes: new Set(),
  claims: {},
  credential: 'none',
  checkRequirements: (requirements) =>
    asksForNothing(requirements) ? undefined : new Refusal('no_credential', 'a credential is needed'),
};

/** The principal for verified credentials of one caller. Throws a refusal if they do not meet the requirements. */
export function createPrincipal(credentials: readonly VerifiedCredential[], auth: AuthRequirements): Principal {
  const caller = credentials[0]?.caller;
  if (caller?.external && credentials.every(({ scheme }) => isKeyScheme(scheme))) {
    const message = 'a static key alone is not enough for another organisation; send a certificate or an OAuth2 token';
    const fix = `give ${caller.id} a certificate, a client secret or a token`;
    throw unauthorized('insufficient_credential', message, auth, { fix, attempt: attemptWith(...credentials) });
  }
  const refusal = checkRequirements(credentials, auth.requirements, auth);
  if (refusal) throw attributed(refusal, attemptWith(...credentials));
  return {
    caller: caller ?? ANONYMOUS,
    scopes: credentials.find(({ scopes }) => scopes)?.scopes ?? new Set(caller?.scopes),
    claims: credentials.find(({ claims }) => claims)?.claims ?? {},
    credential: auditLabel(credentials),
    credentialIds: caller && idsOf(credentials),
    checkRequirements: (requirements) => checkRequirements(credentials, requirements, auth),
  };
}
