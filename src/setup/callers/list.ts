import type { Config } from '../../config/config.ts';
import type { CallerConfig } from '../../config/schema/orgs.ts';
import { formatInstant } from '../certs/certificates.ts';
import { CREDENTIAL_FLAGS, CREDENTIAL_LISTS, type CredentialFlag } from './credentials.ts';

export interface CredentialSummary {
  readonly kind: CredentialFlag;
  /** Enough to tell it from the caller's others. */
  readonly label: string;
  readonly expires?: string;
}

export interface CallerSummary {
  readonly caller: string;
  readonly external: boolean;
  readonly scopes: readonly string[];
  readonly credentials: readonly CredentialSummary[];
}

export function listCallers(config: Config): CallerSummary[] {
  return config.registry.callers.map((caller) => ({
    caller: caller.id,
    external: caller.external,
    scopes: caller.scopes,
    credentials: CREDENTIAL_FLAGS.flatMap((kind) =>
      caller[CREDENTIAL_LISTS[kind]].map((entry) => ({
        kind,
        label: labelOf(entry),
        expires: entry.expires === undefined ? undefined : formatInstant(entry.expires),
      })),
    ),
  }));
}

function labelOf(entry: CallerConfig[(typeof CREDENTIAL_LISTS)[CredentialFlag]][number]): string {
  if ('issuer' in entry) return `${entry.issuer}:${entry.subject}`;
  const { sha256, san, cn }: CallerConfig['certs'][number] = entry;
  return san ?? cn ?? `sha256:${sha256?.slice(0, 8)}`;
}
