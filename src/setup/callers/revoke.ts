import { changeConfig, type EditResult } from '../editing/config-edit.ts';
import { parseCallerName } from '../input.ts';
import { CREDENTIAL_LISTS, type CredentialFlag } from './credentials.ts';
import { removeFromPolicies } from './grants.ts';

export interface RevokeResult extends EditResult {
  readonly caller: string;
  /** Empty if the whole caller was removed. */
  readonly kinds: readonly CredentialFlag[];
  /** The rules and limits that named this caller alone. */
  readonly removed: readonly string[];
}

/** Removes these kinds of credential, or the whole caller if `kinds` is empty. */
export function revokeCaller(configFile: string, id: string, kinds: readonly CredentialFlag[]): Promise<RevokeResult> {
  const caller = parseCallerName(id);
  return changeConfig(
    configFile,
    (change) => {
      const current = change.config.registry.requireCaller(id);
      const lacking = kinds.find((kind) => current[CREDENTIAL_LISTS[kind]].length === 0);
      if (lacking)
        throw new Error(`${id} has no ${CREDENTIAL_LISTS[lacking]}; \`a2a-gateway caller list\` shows what it has`);

      // Policies first, so that no rule is left for a moment naming a caller that does not exist.
      const removed = kinds.length === 0 ? removeFromPolicies(change, id) : [];
      if (kinds.length === 0) change.edit().remove(caller.path);
      for (const kind of kinds) change.edit().remove([...caller.path, CREDENTIAL_LISTS[kind]]);
      return { caller: id, kinds, removed };
    },
    { isRevocation: true },
  );
}
