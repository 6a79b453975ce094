import type { SecurityScheme } from '../../a2a/card.ts';
import type { Clock } from '../../core/clock.ts';
import type { JsonObject } from '../../core/json.ts';
import type { AccessToken } from '../access-token.ts';
import type { AuthRequirements } from '../auth-requirements.ts';
import type { MatchedCertificate } from '../certificates-in-use.ts';
import type { Registration } from '../credential.ts';
import type { ExternalIssuer } from '../external-issuer.ts';
import type { AuthRequest } from '../peer.ts';

/**
 * One kind of credential, built for one config and listed in `compileTrust`. A credential is absent (`read` finds
 * none), invalid (either method throws a `Refusal`) or verified. An invalid one ends the request.
 */
export interface CredentialKind<Raw extends RawCredential = RawCredential> {
  /** Runs on every request, so it only extracts. */
  read(request: AuthRequest, requirements: AuthRequirements): readonly Raw[];
  /** Runs when the credentials are not in the cache. */
  verify(raw: Raw, context: VerifyContext): Promise<VerifiedCredential>;
}

/** A credential as it was sent. An open stream keeps it to be verified again, so it must not refer to the config. */
export interface RawCredential {
  /** The cache key: equal only for the same credential in the same place. */
  readonly id: string;
}

export interface VerifiedCredential extends Registration {
  /** The card scheme that it meets. */
  readonly scheme: SecurityScheme;
  /** Its name in the audit log. */
  readonly label: string;
  /** When to verify it again, if that is before it expires. */
  readonly staleAt?: number;
  /** Left out if it has all the scopes of its caller. */
  readonly scopes?: ReadonlySet<string>;
  readonly claims?: JsonObject;
  /** The SHA-256 of a certificate, to which a token may be bound. */
  readonly fingerprint?: string;
  readonly certificate?: MatchedCertificate;
}

export interface VerifyContext {
  /** `undefined` for the gateway's own endpoints. */
  readonly agent: string | undefined;
  /** The credentials of this request that have been verified so far. */
  readonly verified: readonly VerifiedCredential[];
  readonly clock: Clock;
  /** Whether the client's address has sent too many bad credentials. */
  readonly isThrottled: boolean;
  readonly externalIssuers: ReadonlyMap<string, ExternalIssuer>;
  /** Rejects with a refusal unless the built-in issuer signed this as an access token. */
  readonly verifyOwnToken: (text: string) => Promise<AccessToken>;
}
