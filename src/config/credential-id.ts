import { hash } from 'node:crypto';
import type { CallerConfig } from './schema/orgs.ts';

export type CredentialList = Exclude<keyof CallerConfig, 'scopes'>;
export type CredentialEntry = CallerConfig[CredentialList][number];

const ID_DIGITS = 16;
const PREFIXES = { keys: 'key', secrets: 'secret', certs: 'name', tokens: 'token' } as const;

/**
 * The public id of one entry of a caller. It stays the same when the entry is moved or its expiry changes. For a key or
 * a secret it is a hash of the stored hash, so it shows no part of either. Users store these ids: do not change them.
 */
export function credentialId(list: CredentialList, entry: CredentialEntry): string {
  if (list === 'certs' && 'sha256' in entry && entry.sha256) return certificateId(entry.sha256);
  return `${PREFIXES[list]}-${hash('sha256', `${list} ${identityOf(entry)}`).slice(0, ID_DIGITS)}`;
}

/** The id of one certificate, whether it is pinned or matched by name. A fingerprint is not secret. */
export function certificateId(fingerprint: string): string {
  return `cert-${fingerprint.slice(0, ID_DIGITS)}`;
}

function identityOf(entry: CredentialEntry): string {
  if ('issuer' in entry) return `${entry.issuer} ${entry.subject}`;
  const { sha256, san, cn }: CallerConfig['certs'][number] = entry;
  return sha256 ?? (san === undefined ? `cn ${cn}` : `san ${san}`);
}
