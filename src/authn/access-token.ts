import type { errors } from 'jose';
import type { Attempt } from '../core/caller.ts';
import { SECOND } from '../core/clock.ts';
import { isObject, type JsonObject } from '../core/json.ts';
import { badCredential, CredentialExpired } from './credential.ts';

/** A bearer token as it was sent. */
export interface RawToken {
  /** The SHA-256 of its text. */
  readonly id: string;
  readonly text: string;
}

/** A token that its issuer has verified. It does not depend on the configured callers, so it can outlive a reload. */
export interface AccessToken {
  /** The issuer's name in the config. */
  readonly issuer: string;
  readonly client: string;
  readonly scopes: ReadonlySet<string>;
  readonly claims: JsonObject;
  readonly expires: number;
  /** When to verify it again, in case the issuer has withdrawn it or its key. */
  readonly staleAt: number;
  /** The SHA-256, in hex, of the certificate that must come with it. */
  readonly boundTo: string | undefined;
  /** For the built-in issuer: the `secretId` that obtained it, and the agents it is limited to. */
  readonly secret?: string | undefined;
  readonly agents?: ReadonlySet<string> | undefined;
}

/** Scopes as one text with spaces, or as a list. */
export function readScopes(claim: unknown): Set<string> {
  const items: unknown[] = typeof claim === 'string' ? claim.split(' ') : Array.isArray(claim) ? claim : [];
  return new Set(items.filter((item) => typeof item === 'string').filter(Boolean));
}

/** The certificate that a token is bound to. Any other binding, such as DPoP, is refused (RFC 9449 §7.2). */
export function readBinding({ cnf }: JsonObject): string | undefined {
  if (cnf === undefined) return undefined;
  const thumbprint = isObject(cnf) && Object.keys(cnf).length === 1 ? cnf['x5t#S256'] : undefined;
  if (typeof thumbprint !== 'string') throw badCredential('the token is bound to something other than a certificate');
  return Buffer.from(thumbprint, 'base64url').toString('hex');
}

export function tokenExpired({ payload }: errors.JWTExpired, attempt?: Attempt): CredentialExpired {
  return new CredentialExpired('the token', Math.max(0, payload.exp ?? 0) * SECOND, attempt);
}
