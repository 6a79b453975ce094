import { hash } from 'node:crypto';
import type { Config } from '../config/config.ts';
import { type CredentialList, credentialId } from '../config/credential-id.ts';
import type { Problems } from '../config/problems.ts';
import type { CallerEntry } from '../config/registry.ts';
import type { CallerConfig } from '../config/schema/orgs.ts';
import type { Attempt } from '../core/caller.ts';
import type { Path } from '../core/json.ts';
import { Refusal, type RefusalOptions } from '../core/refusal.ts';

export const BEARER_PREFIX = /^bearer +/i;

/** One entry under a caller's `keys`, `secrets`, `certs` or `tokens`. */
export interface Registration {
  readonly caller: CallerEntry;
  /** The credential's public id. */
  readonly id: string;
  /** When it stops working; infinite unless the operator set a date. */
  readonly expires: number;
}

export function callerPath({ org, name }: CallerEntry): Path {
  return ['orgs', org, 'callers', name];
}

/** Indexes one list of credentials over all callers, and reports any credential that two callers share. */
export function indexCredentials<List extends CredentialList>(
  config: Config,
  problems: Problems,
  list: List,
  keyOf: (entry: CallerConfig[List][number], caller: CallerEntry) => string,
): Map<string, Registration> {
  const index = new Map<string, Registration>();
  for (const caller of config.registry.callers) {
    for (const [position, entry] of caller[list].entries()) {
      const key = keyOf(entry, caller);
      const existing = index.get(key);
      if (existing && existing.caller !== caller) {
        const message = `this credential is also that of ${existing.caller.id}; each needs its own`;
        problems.add(config.at(...callerPath(caller), list, position), message);
      }
      const expires = Math.max(entry.expires ?? Number.POSITIVE_INFINITY, existing?.expires ?? 0);
      index.set(key, { caller, id: credentialId(list, entry), expires });
    }
  }
  return index;
}

export function sha256(secret: string | Buffer): string {
  return hash('sha256', secret);
}

/** Hashes the bytes that were sent. Node decodes header values as Latin-1. */
export function hashHeader(value: string): string {
  return sha256(Buffer.from(value, 'latin1'));
}

/** Identifies a client secret inside a token, so that removing the secret revokes the token. */
export function secretId(secretHash: string): string {
  return hash('sha256', secretHash, 'base64url').slice(0, 22);
}

export function badCredential(message: string, options?: RefusalOptions): Refusal {
  return new Refusal('bad_credential', message, options);
}

/** A genuine credential that has expired. It is never throttled, since a client renews its token only on a 401. */
export class CredentialExpired extends Refusal {
  constructor(what: string, at: number, attempt?: Attempt) {
    super('bad_credential', `${what} expired at ${new Date(at).toISOString()}`, { attempt });
  }
}

export function requireUnexpired(what: string, expires: number, now: number, attempt: Attempt): void {
  if (now >= expires) throw new CredentialExpired(what, expires, attempt);
}
