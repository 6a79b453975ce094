import { decodeJwt } from 'jose';
import { BUILTIN_ISSUER, type Config } from '../../config/config.ts';
import type { Problems } from '../../config/problems.ts';
import { didYouMean } from '../../config/suggest.ts';
import { type Attempt, orgOf } from '../../core/caller.ts';
import type { JsonObject } from '../../core/json.ts';
import { quote, Refusal } from '../../core/refusal.ts';
import type { AccessToken, RawToken } from '../access-token.ts';
import { attemptWith, attributed, claimToBe } from '../attempt.ts';
import type { AuthRequirements } from '../auth-requirements.ts';
import {
  BEARER_PREFIX,
  badCredential,
  callerPath,
  hashHeader,
  indexCredentials,
  type Registration,
  requireUnexpired,
  secretId,
} from '../credential.ts';
import type { ExternalIssuer } from '../external-issuer.ts';
import type { AuthRequest } from '../peer.ts';
import { PROVIDERS } from '../providers.ts';
import type { ApiKeys } from './api-key.ts';
import type { CredentialKind, VerifiedCredential, VerifyContext } from './kind.ts';

const JWT = /^ey[\w-]+\.[\w-]+\.[\w-]*$/;
/** Excludes the gateway's own keys and client secrets, which must never be sent to an issuer for introspection. */
const MAY_BE_OPAQUE = /^(?!a2a[gs]_)[!-~]{1,4096}$/;

/** `Authorization: Bearer`, with an access token from the built-in issuer or an external one, or with an API key. */
export class BearerTokens implements CredentialKind<RawToken> {
  /** Client secrets for the built-in issuer, by `secretId`. */
  readonly secrets: ReadonlyMap<string, Registration>;
  /** Clients of external issuers, by issuer name and client id. */
  readonly #clients: ReadonlyMap<string, Registration>;
  readonly #issuersByAgent = new Map<string | undefined, ReadonlySet<string>>();
  readonly #issuersInUse = new Set<string>();
  readonly #publicIssuers = new Set([BUILTIN_ISSUER]);

  constructor(
    private readonly config: Config,
    problems: Problems,
    private readonly apiKeys: ApiKeys,
  ) {
    this.secrets = indexCredentials(config, problems, 'secrets', (secret) => secretId(secret.sha256));
    this.#clients = indexCredentials(config, problems, 'tokens', ({ issuer, subject }) => `${issuer} ${subject}`);

    const external = Object.keys(config.issuers);
    for (const caller of config.registry.callers) {
      if (caller.secrets.length + caller.certs.length > 0) this.#issuersInUse.add(BUILTIN_ISSUER);
      for (const [index, { issuer }] of caller.tokens.entries()) {
        this.#issuersInUse.add(issuer);
        if (!caller.external) this.#publicIssuers.add(issuer);
        if (external.includes(issuer)) continue;
        const message = `no issuer named ${issuer} under \`issuers\`; ${didYouMean(issuer, external)}`;
        problems.add(config.at(...callerPath(caller), 'tokens', index, 'issuer'), message);
      }
    }
    const known = [BUILTIN_ISSUER, ...external];
    for (const [agent, { issuers }] of Object.entries(config.agents)) {
      if (issuers) this.#issuersByAgent.set(agent, new Set(issuers));
      for (const [index, name] of issuers?.entries() ?? []) {
        if (known.includes(name)) continue;
        problems.add(
          config.at('agents', agent, 'issuers', index),
          `no issuer named ${name}; ${didYouMean(name, known)}`,
        );
      }
    }
  }

  /** The names of the issuers that an agent trusts. By default, every issuer at which some caller has a credential. */
  issuersOf(agent: string | undefined): ReadonlySet<string> {
    return this.#issuersByAgent.get(agent) ?? this.#issuersInUse;
  }

  /** Whether anyone may learn of an issuer. One that no internal org uses may be a partner's, and would name it. */
  isPublicIssuer(name: string): boolean {
    return this.#publicIssuers.has(name);
  }

  read(request: AuthRequest, { keyHeaders }: AuthRequirements): RawToken[] {
    const header = request.header('authorization');
    if (!header) return [];
    const text = header.replace(BEARER_PREFIX, '');
    if (text !== header) return [{ id: hashHeader(text), text }];
    if (keyHeaders.includes('authorization')) return [];
    throw badCredential('the Authorization header must be "Bearer" followed by a token or key');
  }

  async verify(raw: RawToken, context: VerifyContext): Promise<VerifiedCredential> {
    const { id } = raw;
    if (this.apiKeys.byHash.has(id)) return this.apiKeys.verify({ id, hash: id, scheme: { kind: 'bearer' } }, context);

    const token = await this.#verifyWithIssuer(raw, context);
    try {
      return this.#accept(token, context);
    } catch (error) {
      throw attributed(error, this.attemptOf(token));
    }
  }

  /** Who got a genuine token. The built-in issuer names a caller, which may have been removed since. */
  attemptOf({ issuer, client, secret }: Pick<AccessToken, 'issuer' | 'client' | 'secret'>): Attempt {
    if (issuer === BUILTIN_ISSUER) {
      const registration = secret === undefined ? undefined : this.secrets.get(secret);
      return registration?.caller.id === client ? attemptWith(registration) : { caller: client, org: orgOf(client) };
    }
    const registration = this.#clients.get(`${issuer} ${client}`);
    return { ...(registration && attemptWith(registration)), clientId: client };
  }

  #accept(token: AccessToken, context: VerifyContext): VerifiedCredential {
    const certificate = context.verified.find(({ fingerprint }) => fingerprint !== undefined);
    if (token.boundTo !== undefined && token.boundTo !== certificate?.fingerprint) {
      throw badCredential(
        `the token is bound to a client certificate, but came with ${certificate ? 'another' : 'none'}`,
      );
    }
    const isBuiltin = token.issuer === BUILTIN_ISSUER;
    const registration = isBuiltin ? this.#builtinClient(token, certificate) : this.#externalClient(token);
    const { caller, id } = registration;
    const expires = Math.min(token.expires, registration.expires);
    requireUnexpired('the token', expires, context.clock(), attemptWith(registration));
    if (context.agent !== undefined && token.agents?.has(context.agent) === false) {
      throw badCredential('the token is for another agent');
    }
    // A built-in token loses the scopes that its caller has lost since it was issued.
    const scopes = isBuiltin ? new Set([...token.scopes].filter((one) => caller.scopes.includes(one))) : token.scopes;
    const { claims, staleAt } = token;
    return { caller, id, expires, staleAt, scopes, claims, scheme: { kind: 'oauth2' }, label: `token:${token.issuer}` };
  }

  /** A token goes to one issuer only, and only if the agent trusts that issuer. */
  async #verifyWithIssuer(raw: RawToken, context: VerifyContext): Promise<AccessToken> {
    const trusted = this.issuersOf(context.agent);
    const issuers = [...context.externalIssuers.values()];
    const claims = JWT.test(raw.text) ? unverifiedClaims(raw.text) : undefined;
    const issuer = claims ? this.#issuerOfJwt(claims, issuers) : issuerOfOpaqueToken(raw.text, issuers, trusted);
    const name = issuer?.settings.name ?? BUILTIN_ISSUER;
    try {
      if (!trusted.has(name)) {
        throw badCredential('tokens from this issuer are not accepted here', {
          detail: `the token is from ${name}; accepted: ${[...trusted].join(', ') || 'none'}`,
          fix: `give a caller a credential at ${name}, and list it in the agent's \`issuers\` if that is set`,
        });
      }
      return await (issuer
        ? issuer.verify(raw, claims !== undefined, context.isThrottled)
        : context.verifyOwnToken(raw.text));
    } catch (error) {
      const { caller, clientId } = (error instanceof Refusal && error.options.attempt) || {};
      if (caller !== undefined) throw error;
      throw attributed(
        error,
        clientId === undefined
          ? this.#claimIn(claims ?? {}, issuer)
          : this.attemptOf({ issuer: name, client: clientId }),
      );
    }
  }

  /** The caller that an unverified token names. */
  #claimIn(claims: JsonObject, issuer: ExternalIssuer | undefined): Attempt {
    const { registry } = this.config;
    if (!issuer) return claimToBe(registry, claims.sub);
    const { name, provider } = issuer.settings;
    const client = PROVIDERS[provider].client(claims);
    return typeof client === 'string' ? claimToBe(registry, this.#clients.get(`${name} ${client}`)?.caller.id) : {};
  }

  /** The unverified `iss` only selects one of the configured issuers. `undefined` means the built-in one. */
  #issuerOfJwt({ iss }: JsonObject, issuers: readonly ExternalIssuer[]): ExternalIssuer | undefined {
    if (iss === this.config.publicUrl) return undefined;
    const issuer = issuers.find(({ settings }) => settings.issuer === iss);
    if (issuer) return issuer;
    throw badCredential('the token is not from a trusted issuer', {
      detail: typeof iss === 'string' ? `its iss is ${quote(iss)}` : 'it has no iss',
      fix: 'add it under `issuers`, spelled exactly as in the token',
    });
  }

  /** A built-in token is valid only while the secret or certificate that obtained it is still registered. */
  #builtinClient({ client, secret, boundTo }: AccessToken, certificate: Registration | undefined): Registration {
    const registration = secret === undefined ? boundTo !== undefined && certificate : this.secrets.get(secret);
    if (registration && registration.caller.id === client) return registration;
    throw badCredential('the token has been revoked', { detail: `${client} no longer has the credential that got it` });
  }

  #externalClient({ issuer, client }: AccessToken): Registration {
    const registration = this.#clients.get(`${issuer} ${client}`);
    if (registration) return registration;
    throw badCredential("the token's client is not a known caller", {
      fix: `add { issuer: ${issuer}, subject: ${quote(client)} } to a caller's \`tokens\``,
    });
  }
}

function unverifiedClaims(jwt: string): JsonObject {
  try {
    return decodeJwt(jwt);
  } catch {
    throw badCredential('the token is malformed');
  }
}

function issuerOfOpaqueToken(
  text: string,
  issuers: readonly ExternalIssuer[],
  trusted: ReadonlySet<string>,
): ExternalIssuer {
  const candidates = MAY_BE_OPAQUE.test(text) ? issuers.filter(({ settings }) => trusted.has(settings.name)) : [];
  const issuer = candidates.find(
    ({ settings: { introspection } }) => introspection && text.startsWith(introspection.prefix ?? ''),
  );
  if (issuer) return issuer;
  const name = candidates.find(({ settings }) => !settings.introspection)?.settings.name;
  throw badCredential('the bearer token is neither a known key nor a token from a trusted issuer', {
    fix: name && `if it is an opaque token from ${name}, set issuers.${name}.introspection`,
  });
}
