import { credentialId } from '../../config/credential-id.ts';
import type { CallerEntry } from '../../config/registry.ts';
import { certificateIdText } from '../../config/schema/orgs.ts';
import { type ConfigEdit, changeConfig, type EditResult } from '../editing/config-edit.ts';
import { type CallerName, parseCallerName } from '../input.ts';
import { CREDENTIAL_LISTS, type CredentialFlag, recordRevoked } from './credentials.ts';
import { removeFromPolicies } from './grants.ts';

const SEE_LIST = '`a2a-gateway caller list` shows what it has';

export interface RevokeResult extends EditResult {
  readonly caller: string;
  /** Empty if the whole caller was removed, or one credential. */
  readonly kinds: readonly CredentialFlag[];
  /** The id of the one credential that was revoked. */
  readonly credential?: string;
  /** The rules and limits that named this caller alone. */
  readonly removed: readonly string[];
}

/** Removes these kinds of credential, or the whole caller if `kinds` is empty. */
export function revokeCaller(configFile: string, id: string, kinds: readonly CredentialFlag[]): Promise<RevokeResult> {
  const caller = parseCallerName(id);
  return changeToRevoke(configFile, (change) => {
    const current = change.config.registry.requireCaller(id);
    const lacking = kinds.find((kind) => current[CREDENTIAL_LISTS[kind]].length === 0);
    if (lacking) throw new Error(`${id} has no ${CREDENTIAL_LISTS[lacking]}; ${SEE_LIST}`);

    if (kinds.length === 0 || kinds.includes('cert')) {
      for (const entry of current.certs) recordRevoked(change, caller, entry, Date.now());
    }
    if (kinds.length === 0) change.edit().remove(caller.path);
    for (const kind of kinds) change.edit().remove([...caller.path, CREDENTIAL_LISTS[kind]]);
    // Policies are written last, so that the caller keeps its denies and limits if gateway.yaml cannot be replaced.
    const removed = kinds.length === 0 ? removeFromPolicies(change, id) : [];
    return { caller: id, kinds, removed };
  });
}

/**
 * Revokes one credential. A certificate that is matched by name has no entry, so only a running gateway can confirm
 * its id: `ownerOf` gives the caller that has used it.
 */
export function revokeCredential(
  configFile: string,
  id: string,
  credential: string,
  ownerOf: (certificateId: string) => string | undefined,
): Promise<RevokeResult> {
  const caller = parseCallerName(id);
  return changeToRevoke(configFile, (change) => {
    const { registry } = change.config;
    const current = registry.requireCaller(id);
    const result = { caller: id, kinds: [], credential, removed: [] };
    if (removeEntries(change, caller, current, credential)) return result;

    // The message does not repeat the argument, which may be the secret itself.
    const pinnedBy = registry.callers.find(({ certs }) =>
      certs.some((one) => credentialId('certs', one) === credential),
    );
    const owner = pinnedBy?.id ?? ownerOf(credential);
    const hasNames = current.certs.some(({ sha256 }) => sha256 === undefined);
    if (!hasNames || !certificateIdText.safeParse(credential).success || (owner ?? id) !== id) {
      throw new Error(`${id} has no credential with that id; ${SEE_LIST}`);
    }
    recordRevoked(change, caller, { id: credential }, Date.now());
    const unconfirmed = `the gateway that was asked has not seen ${id} use ${credential}; compare the id with the audit log`;
    return { ...result, warnings: owner === undefined ? [unconfirmed] : [] };
  });
}

function changeToRevoke<T extends object>(
  configFile: string,
  make: (change: ConfigEdit) => T,
): Promise<T & EditResult> {
  return changeConfig(configFile, make, { isRevocation: true });
}

/** Returns whether any entry had this id. */
function removeEntries(change: ConfigEdit, caller: CallerName, current: CallerEntry, credential: string): boolean {
  const found = Object.values(CREDENTIAL_LISTS).flatMap((list) =>
    current[list].flatMap((entry, index) => (credentialId(list, entry) === credential ? { list, index } : [])),
  );
  for (const { list } of found) {
    // Invalid entries are left out of `current`, so its positions would not be those in the file.
    if ([change.edit().get([...caller.path, list])].flat().length === current[list].length) continue;
    throw new Error(`an entry in the ${list} of ${caller.id} is invalid; correct it, or revoke all of its ${list}`);
  }
  for (const { list, index } of found.toReversed()) {
    change.edit().remove([...caller.path, list, ...(current[list].length > 1 ? [index] : [])]);
  }
  const certificate = current.certs.find((entry) => credentialId('certs', entry) === credential);
  if (certificate) recordRevoked(change, caller, certificate, Date.now());
  return found.length > 0;
}
