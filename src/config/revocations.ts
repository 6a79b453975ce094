import { isDeepStrictEqual } from 'node:util';
import { type CallerEntry, CallerRegistry, type OrgEntry } from './registry.ts';
import type { CallerConfig, OrgConfig } from './schema/orgs.ts';

interface Credential {
  readonly expires?: number | undefined;
}

/** The orgs, callers and credentials in force that are still `listed`. Only revocations are taken from `listed`. */
export function withoutRevoked(inForce: CallerRegistry, listed: CallerRegistry): CallerRegistry {
  const remainingCaller = ({
    id,
    name,
    keys,
    secrets,
    certs,
    tokens,
    scopes,
  }: CallerEntry): [string, CallerConfig][] => {
    const now = listed.caller(id);
    if (!now) return [];
    const credentials = {
      keys: remaining(keys, now.keys),
      secrets: remaining(secrets, now.secrets),
      certs: remaining(certs, now.certs),
      tokens: remaining(tokens, now.tokens),
    };
    return [[name, { ...credentials, scopes }]];
  };
  const remainingOrg = ({ name, callers, ...settings }: OrgEntry): [string, OrgConfig][] => {
    const now = listed.org(name);
    if (!now) return [];
    // These files are read again, and `CertificateAuthority` takes only revocations from them.
    const files = { ca: settings.ca && now.ca, crl: now.crl };
    const added = now.revokedCerts.filter((one) => !settings.revokedCerts.some((old) => isDeepStrictEqual(old, one)));
    const revokedCerts = [...settings.revokedCerts, ...added];
    return [
      [name, { ...settings, ...files, revokedCerts, callers: Object.fromEntries(callers.flatMap(remainingCaller)) }],
    ];
  };
  return new CallerRegistry(Object.fromEntries(inForce.orgs.flatMap(remainingOrg)));
}

/** A credential that is in both lists lasts until the earlier of its two dates. */
function remaining<T extends Credential>(inForce: readonly T[], listed: readonly T[]): T[] {
  const end = ({ expires }: T): number => expires ?? Number.POSITIVE_INFINITY;
  return inForce.flatMap((old) => {
    const same = listed.filter((one) => isDeepStrictEqual({ ...one, expires: 0 }, { ...old, expires: 0 }));
    return same.some((one) => end(one) >= end(old)) ? [old] : same;
  });
}
