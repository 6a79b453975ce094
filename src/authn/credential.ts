import { hash } from 'node:crypto';
import type { Caller } from '../core/caller.ts';
import { Refusal, type RefusalOptions } from '../core/refusal.ts';

/** A caller as the operator configured it. */
export interface Account {
  readonly caller: Caller;
  readonly scopes: ReadonlySet<string>;
}

/** One entry under a caller's `keys`, `secrets`, `certs` or `tokens`. */
export interface Registration {
  readonly account: Account;
  /** When it stops working; infinite unless the operator set a date. */
  readonly expires: number;
}

export function sha256(secret: string | Buffer): string {
  return hash('sha256', secret);
}

/** What a token records of the client secret that got it, so that it dies with that secret. */
export function secretId(secretHash: string): string {
  return hash('sha256', secretHash, 'base64url').slice(0, 22);
}

export function badCredential(message: string, options?: RefusalOptions): Refusal {
  return new Refusal('bad_credential', message, options);
}

/** A genuine credential past its time. It is never throttled, since a client renews its token only on a 401. */
export class CredentialExpired extends Refusal {
  constructor(what: string, at: number) {
    super('bad_credential', `${what} expired at ${new Date(at).toISOString()}`);
  }
}

export function requireUnexpired(what: string, expires: number, now: number): void {
  if (now >= expires) throw new CredentialExpired(what, expires);
}
