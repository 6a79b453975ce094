import type { CertificateStatus } from '../../authn/certificates-in-use.ts';
import type { Config } from '../../config/config.ts';
import { type CredentialEntry, credentialId } from '../../config/credential-id.ts';
import type { CallerConfig } from '../../config/schema/orgs.ts';
import { type AdminOptions, callAdmin } from '../admin-client.ts';
import { formatInstant } from '../certs/certificates.ts';
import type { LoadedConfig } from '../editing/draft.ts';
import { CREDENTIAL_FLAGS, CREDENTIAL_LISTS, type CredentialFlag } from './credentials.ts';

export interface CredentialSummary {
  readonly id: string;
  readonly kind: CredentialFlag;
  readonly label: string;
  /** For a `certs` entry that is in use, the earliest expiry of its certificates. */
  readonly expires?: string;
  /** The certificates that the running gateway has accepted under this entry. */
  readonly inUse?: readonly { readonly id: string; readonly expires: string; readonly lastUsed: string }[];
}

export interface CallerSummary extends Pick<CallerConfig, 'scopes'> {
  readonly caller: string;
  readonly external: boolean;
  readonly credentials: readonly CredentialSummary[];
}

export function listCallers(config: Config, certificates: readonly CertificateStatus[] = []): CallerSummary[] {
  const byCaller = new Map<string, CertificateStatus[]>();
  for (const one of certificates) byCaller.set(one.caller, [...(byCaller.get(one.caller) ?? []), one]);
  return config.registry.callers.map((caller) => ({
    caller: caller.id,
    external: caller.external,
    scopes: caller.scopes,
    credentials: CREDENTIAL_FLAGS.flatMap((kind) =>
      caller[CREDENTIAL_LISTS[kind]].map((entry) => summarize(kind, entry, byCaller.get(caller.id) ?? [])),
    ),
  }));
}

/** Asks the running gateway. Resolves with the error if that fails, because the files are enough for most uses. */
export function fetchCertificatesInUse(
  loaded: LoadedConfig,
  options: AdminOptions,
): Promise<CertificateStatus[] | Error> {
  return callAdmin<{ certificates?: CertificateStatus[] }>(loaded, options, 'GET', '/status').then(
    ({ certificates = [] }) => certificates,
    (error: Error) => error,
  );
}

function summarize(
  kind: CredentialFlag,
  entry: CredentialEntry,
  certificates: readonly CertificateStatus[],
): CredentialSummary {
  const id = credentialId(CREDENTIAL_LISTS[kind], entry);
  const matched = certificates.filter((certificate) => certificate.entry === id);
  const expires = Math.min(entry.expires ?? Number.POSITIVE_INFINITY, ...matched.map((one) => one.expires));
  const inUse = matched.map((one) => ({
    id: one.id,
    expires: formatInstant(one.expires),
    lastUsed: formatInstant(one.lastUsed),
  }));
  return {
    id,
    kind,
    label: labelOf(entry),
    expires: Number.isFinite(expires) ? formatInstant(expires) : undefined,
    inUse: inUse.length > 0 ? inUse : undefined,
  };
}

function labelOf(entry: CredentialEntry): string {
  if ('issuer' in entry) return `${entry.issuer}:${entry.subject}`;
  const { sha256, san, cn }: CallerConfig['certs'][number] = entry;
  return san ?? cn ?? `sha256:${sha256?.slice(0, 8)}`;
}
