import type { SecurityRequirements } from '../a2a/card.ts';
import { ANONYMOUS, type Caller } from '../core/caller.ts';
import type { JsonObject } from '../core/json.ts';
import { Refusal } from '../core/refusal.ts';

/** A caller that has met an agent's requirements. The same credentials give the same object for a while. */
export interface Principal {
  readonly caller: Caller;
  /** The token's scopes if there is a token, so that a narrow token stays narrow; otherwise the caller's own. */
  readonly scopes: ReadonlySet<string>;
  /** The token's claims; empty without one. */
  readonly claims: JsonObject;
  /** For the audit log: `none`, `key`, `token:corp`, `certificate+key`. */
  readonly credential: string;
  /** Why a skill's own requirements are not met, if they are not. */
  readonly unmet: (requirements: SecurityRequirements) => Refusal | undefined;
}

/** The caller of a public route. */
export const ANONYMOUS_PRINCIPAL: Principal = {
  caller: ANONYMOUS,
  scopes: new Set(),
  claims: {},
  credential: 'none',
  unmet: (requirements) =>
    requirements.length === 0 || requirements.some((schemes) => schemes.length === 0)
      ? undefined
      : new Refusal('no_credential', 'a credential is needed'),
};
