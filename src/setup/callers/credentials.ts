import { hash, randomBytes } from 'node:crypto';
import type { Config } from '../../config/config.ts';
import { certificateId } from '../../config/credential-id.ts';
import { type ClientCertificate, formatInstant, makeClientCertificate, orgCaFile } from '../certs/certificates.ts';
import type { ConfigEdit } from '../editing/config-edit.ts';
import type { CallerName } from '../input.ts';

/** Each kind of credential by its command-line flag, and the list that holds it in gateway.yaml. */
export const CREDENTIAL_LISTS = { key: 'keys', oauth: 'secrets', cert: 'certs', token: 'tokens' } as const;
export type CredentialFlag = keyof typeof CREDENTIAL_LISTS;
export const CREDENTIAL_FLAGS = Object.keys(CREDENTIAL_LISTS) as readonly CredentialFlag[];

/** New credentials. Only their hashes are stored, so they can be shown only once. */
export interface Secrets {
  readonly key?: string;
  readonly clientId?: string;
  readonly clientSecret?: string;
  readonly certificate?: ClientCertificate;
}

/** Creates a credential of each kind and adds it to the caller. Tokens are skipped: outside issuers make those. */
export function issueCredentials(
  change: ConfigEdit,
  caller: CallerName,
  kinds: readonly CredentialFlag[],
  days: number,
): Secrets {
  const secret = (kind: CredentialFlag, prefix: string): string => {
    const text = prefix + randomBytes(32).toString('base64url');
    change.edit().append([...caller.path, CREDENTIAL_LISTS[kind]], { sha256: hash('sha256', text) });
    return text;
  };
  // First, so that a new org's `ca` is written above its callers.
  const certificate = kinds.includes('cert') ? issueCertificate(change, caller, days) : undefined;
  return {
    ...(kinds.includes('key') && { key: secret('key', 'a2ag_') }),
    ...(kinds.includes('oauth') && { clientId: caller.id, clientSecret: secret('oauth', 'a2as_') }),
    certificate,
  };
}

/** Listed by fingerprint, not by name, so that a revoked certificate stays invalid if the name is used again. */
function issueCertificate(change: ConfigEdit, caller: CallerName, days: number): ClientCertificate {
  const { made, writes } = makeClientCertificate(change.config, caller, days);
  change.write(...writes);
  const gateway = change.edit();
  const caPath = ['orgs', caller.org, 'ca'];
  if (!change.config.registry.org(caller.org)?.ca && !gateway.get(caPath)) gateway.set(caPath, orgCaFile(caller.org));
  gateway.append([...caller.path, CREDENTIAL_LISTS.cert], { sha256: made.sha256, expires: made.expires });
  return made;
}

/** Adds a certificate, or a name, to the org's `revokedCerts`, so that no entry written later lets it in again. */
export function recordRevoked(
  change: ConfigEdit,
  { org, name }: CallerName,
  { sha256, san, cn, id = sha256 && certificateId(sha256) }: Partial<Record<'id' | 'sha256' | 'san' | 'cn', string>>,
  at: number,
): void {
  const earlier = change.config.registry.org(org)?.revokedCerts ?? [];
  if (id && earlier.some((entry) => entry.id === id && entry.at <= at)) return;
  const what = id ? { id } : san ? { san } : { cn };
  change.edit().append(['orgs', org, 'revokedCerts'], { caller: name, ...what, at: formatInstant(at) });
}

/** Returns a warning if the gateway, as configured, cannot receive client certificates. */
export function certificateWarning({ tls, trustedProxies }: Config): string | undefined {
  if (typeof tls === 'object' || trustedProxies?.certificateHeader) return undefined;
  return tls === 'offloaded'
    ? 'TLS ends at a balancer, so certificates work only once trustedProxies.certificateHeader is set'
    : 'the gateway listens without TLS, so certificates work only after `a2a-gateway certs init`';
}

export function externalKeyMessage(org: string): string {
  const reason = 'a key travels with every call, and a leaked one works for anyone until it is noticed';
  return `${org} is another organisation, which a static key alone never lets in: ${reason}. Use --cert or --oauth`;
}
