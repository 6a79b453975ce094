import type { Config } from '../../config/config.ts';
import type { CallerConfig } from '../../config/schema/orgs.ts';
import { formatInstant } from '../certs/certificates.ts';
import { CREDENTIAL_FLAGS, CREDENTIAL_LISTS, type CredentialFlag } from './credentials.ts';

export interface CallerSummary extends Pick<CallerConfig, 'scopes'> {
  readonly caller: string;
  readonly external: boolean;
  /** `label` tells a credential from the caller's others. */
  readonly credentials: readonly { readonly kind: CredentialFlag; readonly label: string; readonly expires?: string }[];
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
