import type { IssuerConfig } from '../config/schema/orgs.ts';
import type { JsonObject } from '../core/json.ts';

/** How one kind of issuer writes a client_credentials token. */
interface Provider {
  /** Whether the header's `typ` must be `at+jwt`. */
  readonly requiresTyp: boolean;
  readonly client: (claims: JsonObject) => unknown;
  /** False for a token that the client got on behalf of a user, and for an ID token. */
  readonly isClientToken: (claims: JsonObject, client: string) => boolean;
  readonly scopes: (claims: JsonObject) => unknown;
}

/** With no user involved, `sub` is the client (RFC 9068 §2.2). Introspection, and some issuers, leave it out. */
const standard: Provider = {
  requiresTyp: true,
  client: (claims) => claims.client_id ?? claims.azp ?? claims.sub,
  isClientToken: ({ sub }, client) => sub === undefined || sub === client,
  scopes: (claims) => claims.scope ?? claims.scp,
};

export const PROVIDERS: Readonly<Record<IssuerConfig['provider'], Provider>> = {
  rfc9068: standard,
  generic: {
    ...standard,
    requiresTyp: false,
    isClientToken: (claims, client) =>
      standard.isClientToken(claims, client) && ['nonce', 'at_hash', 'auth_time'].every((name) => !(name in claims)),
  },
  keycloak: {
    requiresTyp: false,
    client: (claims) => claims.azp ?? claims.client_id,
    // The `typ` claim separates access tokens from ID and refresh tokens. A client's token names its service account as
    // the user. Without the profile scope there is no user name, so it must have the client's id and no user session.
    isClientToken: (claims, client) => {
      if (claims.typ !== 'Bearer') return false;
      const user = claims.preferred_username ?? claims.username;
      if (user !== undefined) return user === `service-account-${client}`.toLowerCase();
      const hasNoUser = 'clientHost' in claims || (claims.sid ?? claims.session_state) === undefined;
      return hasNoUser && (claims.client_id ?? claims.clientId) === client;
    },
    scopes: (claims) => claims.scope,
  },
  auth0: {
    requiresTyp: false,
    client: (claims) => claims.azp ?? claims.client_id,
    isClientToken: ({ sub }, client) => sub === `${client}@clients`,
    scopes: (claims) => claims.scope,
  },
  okta: {
    requiresTyp: false,
    client: (claims) => claims.cid ?? claims.client_id,
    isClientToken: ({ uid }) => uid === undefined,
    scopes: (claims) => claims.scp ?? claims.scope,
  },
  entra: {
    requiresTyp: false,
    client: (claims) => claims.azp ?? claims.appid,
    // Only delegated tokens have `scp`. `idtyp` is optional; without it, an application is its own subject.
    isClientToken: ({ scp, idtyp, oid, sub }) =>
      scp === undefined && (idtyp === undefined ? oid !== undefined && oid === sub : idtyp === 'app'),
    scopes: (claims) => claims.roles,
  },
};
