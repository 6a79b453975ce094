import { existsSync } from 'node:fs';
import type { Config } from '../../config/config.ts';
import type { CallerConfig } from '../../config/schema/orgs.ts';
import { formatInstant, keyFileOf, orgCaFile } from '../certs/certificates.ts';
import { type ConfigEdit, changeConfig, type EditResult } from '../editing/config-edit.ts';
import { type CallerName, parseCallerName } from '../input.ts';
import {
  CREDENTIAL_FLAGS,
  CREDENTIAL_LISTS,
  type CredentialFlag,
  certificateWarning,
  externalKeyMessage,
  issueCredentials,
  recordRevoked,
  type Secrets,
} from './credentials.ts';

export interface RotateOptions {
  /** If empty, every kind that the caller has and the gateway can make. */
  readonly kinds: readonly CredentialFlag[];
  /** How long the old ones go on working, in milliseconds. With Infinity they are not changed. */
  readonly overlap: number;
  readonly days: number;
}

export interface RotateResult extends Secrets, EditResult {
  readonly caller: string;
  /** When the last of the old credentials stops working, if any has an expiry. */
  readonly oldExpire: string | undefined;
}

export function rotateCaller(configFile: string, id: string, rotation: RotateOptions): Promise<RotateResult> {
  const caller = parseCallerName(id);
  return changeConfig(configFile, (change) => {
    const { config } = change;
    const current = config.registry.requireCaller(id);
    const kinds = rotation.kinds.length > 0 ? rotation.kinds : renewableKinds(config, caller, current);
    if (kinds.length === 0) {
      throw new Error(`${id} has no credential that the gateway made; --key, --oauth or --cert gives it one`);
    }
    const holds = (kind: CredentialFlag): boolean => kinds.includes(kind) || current[CREDENTIAL_LISTS[kind]].length > 0;
    if (config.registry.org(caller.org)?.external && CREDENTIAL_FLAGS.every((kind) => kind === 'key' || !holds(kind))) {
      throw new Error(externalKeyMessage(caller.org));
    }
    const secrets = issueCredentials(change, caller, kinds, rotation.days);
    const expire = (kind: CredentialFlag): number[] =>
      expireOld(change, [...caller.path, CREDENTIAL_LISTS[kind]], current[CREDENTIAL_LISTS[kind]], rotation.overlap);
    const ends = Number.isFinite(rotation.overlap) ? kinds.flatMap(expire) : [];
    for (const entry of kinds.includes('cert') && Number.isFinite(rotation.overlap) ? current.certs : []) {
      const now = Date.now();
      const end = Math.min(entry.expires ?? Number.POSITIVE_INFINITY, now + rotation.overlap);
      recordRevoked(change, caller, entry, Math.max(now, end));
    }
    const warning = kinds.includes('cert') ? certificateWarning(config) : undefined;
    return {
      caller: id,
      ...secrets,
      oldExpire: ends.length > 0 ? formatInstant(Math.max(...ends)) : undefined,
      warnings: warning ? [warning] : [],
    };
  });
}

/** Leaves out certificates from a partner's own CA, which only the partner can renew. */
function renewableKinds(config: Config, { org }: CallerName, current: CallerConfig): CredentialFlag[] {
  const hasOurCertificate =
    current.certs.some((entry) => entry.sha256) && existsSync(config.resolve(keyFileOf(orgCaFile(org))));
  const kinds: readonly CredentialFlag[] = hasOurCertificate ? ['key', 'oauth', 'cert'] : ['key', 'oauth'];
  return kinds.filter((kind) => current[CREDENTIAL_LISTS[kind]].length > 0);
}

/** Makes the old entries expire after `overlap` at the latest. Returns the expiry times of those that remain. */
function expireOld(
  change: ConfigEdit,
  list: CallerName['path'],
  old: readonly { readonly expires?: number }[],
  overlap: number,
): number[] {
  const now = Date.now();
  return [...old.entries()].toReversed().flatMap(([index, { expires = Number.POSITIVE_INFINITY }]) => {
    const end = Math.min(expires, now + overlap);
    if (end <= now) change.edit().remove([...list, index]);
    else if (end < expires) change.edit().set([...list, index, 'expires'], formatInstant(end));
    return end <= now ? [] : [end];
  });
}
