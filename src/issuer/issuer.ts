import { type KeyObject, randomUUID } from 'node:crypto';
import { errors, type JWSHeaderParameters, jwtVerify } from 'jose';
import { type AccessToken, readBinding, readScopes, tokenExpired } from '../authn/access-token.ts';
import { attemptWith, attributed, claimToBe, idsOf } from '../authn/attempt.ts';
import type { Authenticator } from '../authn/authenticator.ts';
import { badCredential, type Registration, secretId, sha256 } from '../authn/credential.ts';
import type { AuthRequest } from '../authn/peer.ts';
import type { Trust } from '../authn/trust.ts';
import { BUILTIN_ISSUER, type Config } from '../config/config.ts';
import type { Attempt } from '../core/caller.ts';
import { type Clock, SECOND } from '../core/clock.ts';
import type { JsonObject } from '../core/json.ts';
import { quote, REASONS, Refusal, type RefusalOptions } from '../core/refusal.ts';
import type { SigningKeys } from './keys.ts';
import { OAuthError, parseTokenRequest, type TokenRequest } from './token-request.ts';

export interface TokenReply {
  readonly status: number;
  readonly headers: Record<string, string>;
  readonly body: object;
  /** For the audit log: the client that authenticated, and the OAuth error code. */
  readonly caller?: string;
  readonly credentialIds?: readonly string[];
  readonly error?: string;
  /** Why the client failed to authenticate, for the operator. */
  readonly cause?: Pick<RefusalOptions, 'detail' | 'fix' | 'attempt'>;
}

/** A client that has authenticated. */
interface Client extends Registration {
  readonly credentialIds: readonly string[];
  readonly secret: string | undefined;
  readonly fingerprint: string | undefined;
}

const ACCESS_TOKEN_TYPE = 'at+jwt';
const NO_STORE = { 'cache-control': 'no-store', pragma: 'no-cache' };

/** The built-in OAuth2 issuer: client_credentials only, with RFC 9068 tokens. */
export class BuiltinIssuer {
  constructor(
    private readonly config: Config,
    private readonly trust: Trust,
    private readonly keys: SigningKeys,
    private readonly clock: Clock,
  ) {}

  /** Checks the signature, type, issuer and expiry. The authenticator checks binding and revocation. */
  readonly verifyOwnToken = async (text: string): Promise<AccessToken> => {
    const { publicUrl } = this.config;
    const notOurs = (): Refusal => badCredential('the token is not an access token signed by this gateway');
    const keyFor = ({ kid = '' }: JWSHeaderParameters): KeyObject => {
      const key = this.keys.publicKey(kid);
      if (!key) throw notOurs();
      return key;
    };
    const { payload: claims } = await jwtVerify(text, keyFor, {
      algorithms: ['ES256'],
      typ: ACCESS_TOKEN_TYPE,
      issuer: publicUrl,
      currentDate: new Date(this.clock()),
    }).catch((error: unknown) => {
      throw error instanceof errors.JWTExpired ? tokenExpired(error, this.#attemptOf(error.payload)) : notOurs();
    });
    if (!claims.sub || !claims.exp) throw notOurs();
    const audiences = [claims.aud ?? []].flat();
    const expires = claims.exp * SECOND;
    return {
      issuer: BUILTIN_ISSUER,
      client: claims.sub,
      scopes: readScopes(claims.scope),
      claims,
      expires,
      staleAt: expires,
      boundTo: readBinding(claims),
      secret: secretIn(claims),
      agents: audiences.includes(publicUrl) ? undefined : new Set(audiences.flatMap((url) => this.#agentAt(url) ?? [])),
    };
  };

  /** Answers a POST to /oauth/token. */
  async token(
    request: AuthRequest,
    body: Buffer,
    authenticator: Pick<Authenticator, 'countFailure'>,
  ): Promise<TokenReply> {
    let client: Client | undefined;
    const audited = (reply: TokenReply): TokenReply => ({
      ...reply,
      caller: client?.caller.id,
      credentialIds: client?.credentialIds,
    });
    try {
      const parsed = parseTokenRequest(request, body);
      client = await this.#authenticate(parsed, request).catch((error: unknown) => {
        throw attributed(error, claimToBe(this.config.registry, parsed.clientId));
      });
      return audited(await this.#grant(client, parsed));
    } catch (error) {
      if (error instanceof OAuthError) return audited(failure(400, error.code, error.message));
      if (error instanceof Refusal) return refused(await authenticator.countFailure(request, error));
      throw error;
    }
  }

  /**
   * The issuer's document at a request path, if there is one. When publicUrl has a path, RFC 8414 and 9728 clients put
   * it after the well-known name and OpenID clients before it, and a balancer may have removed it.
   */
  wellKnown(path: string): object | undefined {
    const { publicUrl } = this.config;
    const base = new URL(publicUrl).pathname.replace(/\/$/, '');
    const [, before, name, after = ''] = /^(.*?)\/\.well-known\/([\w.-]+)(\/.*)?$/.exec(path) ?? [];
    if (before !== '' && before !== base) return undefined;
    const rests = before === '' && after.startsWith(base) ? [after.slice(base.length), after] : [after];
    const isRoot = rests.some((rest) => rest === '' || rest === '/');
    if (name === 'jwks.json') return after === '' ? this.keys.jwks() : undefined;
    if (name === 'oauth-authorization-server' || name === 'openid-configuration') {
      return isRoot ? this.#metadata() : undefined;
    }
    if (name !== 'oauth-protected-resource') return undefined;
    if (isRoot) return this.#resourceMetadata(undefined);
    // A client compares `resource` with the URL it started from, including any trailing slash.
    const resource = rests.map((rest) => publicUrl + rest).find((url) => this.#agentAt(url) !== undefined);
    return resource === undefined ? undefined : { ...this.#resourceMetadata(this.#agentAt(resource)), resource };
  }

  #attemptOf(claims: JsonObject): Attempt {
    return this.trust.tokens.attemptOf({
      issuer: BUILTIN_ISSUER,
      client: String(claims.sub),
      secret: secretIn(claims),
    });
  }

  /** RFC 8414. */
  #metadata(): object {
    const { publicUrl } = this.config;
    return {
      issuer: publicUrl,
      token_endpoint: `${publicUrl}/oauth/token`,
      jwks_uri: `${publicUrl}/.well-known/jwks.json`,
      grant_types_supported: ['client_credentials'],
      response_types_supported: [],
      token_endpoint_auth_methods_supported: ['client_secret_basic', 'client_secret_post', 'tls_client_auth'],
      tls_client_certificate_bound_access_tokens: true,
    };
  }

  /** RFC 9728, for an agent or for the gateway's own endpoints. */
  #resourceMetadata(agent: string | undefined): object {
    const { config, trust } = this;
    const servers = [...trust.tokens.issuersOf(agent)]
      .filter((name) => trust.tokens.isPublicIssuer(name))
      .map((name) => config.issuers[name]?.issuer ?? config.publicUrl);
    return {
      resource: agent === undefined ? config.publicUrl : `${config.publicUrl}/agents/${agent}`,
      ...(servers.length > 0 && { authorization_servers: servers }),
      bearer_methods_supported: ['header'],
      tls_client_certificate_bound_access_tokens: true,
    };
  }

  /** An unknown client and a wrong secret take the same steps and get the same answer. */
  async #authenticate({ clientId, secret }: TokenRequest, request: AuthRequest): Promise<Client> {
    const { certificates, tokens } = this.trust;
    const [chain] = certificates.read(request);
    const certificate = chain && (await certificates.verify(chain, { clock: this.clock }));
    const id = secret === undefined ? undefined : secretId(sha256(secret));
    // A token obtained with a certificate is bound to it, and the certificate's expiry is checked on each use.
    const found =
      id === undefined
        ? certificate && { caller: certificate.caller, id: certificate.id, expires: Number.POSITIVE_INFINITY }
        : tokens.secrets.get(id);
    const genuine = [found, certificate].filter((credential) => credential !== undefined);
    const refuse = (detail: string): Refusal =>
      badCredential('client authentication failed', { detail, attempt: attemptWith(...genuine.slice(0, 1)) });

    if (!found) throw refuse(id === undefined ? 'neither a secret nor a certificate was sent' : 'unknown secret');
    const owner = found.caller.id;
    if (clientId !== owner) throw refuse(`the credential is that of ${owner}, which must be the client_id`);
    if (this.clock() >= found.expires) throw refuse(`this secret of ${owner} has expired`);
    if (certificate && certificate.caller.id !== owner) {
      throw refuse(`the secret is that of ${owner}, the certificate that of ${certificate.caller.id}`);
    }
    return { ...found, credentialIds: idsOf(genuine), secret: id, fingerprint: certificate?.fingerprint };
  }

  async #grant(
    { caller, secret, fingerprint, expires }: Client,
    { scopes, resources }: TokenRequest,
  ): Promise<TokenReply> {
    const { publicUrl, oauth } = this.config;
    const { id } = caller;
    const excess = scopes?.find((scope) => !caller.scopes.includes(scope));
    if (excess !== undefined) throw new OAuthError('invalid_scope', `${id} may not have the scope ${quote(excess)}`);
    const unknown = resources.find((url) => url.replace(/\/$/, '') !== publicUrl && this.#agentAt(url) === undefined);
    if (unknown !== undefined)
      throw new OAuthError('invalid_target', `${quote(unknown)} is not an agent of this gateway`);

    const now = this.clock();
    const iat = Math.floor(now / SECOND);
    const lifetime = Math.ceil(Math.min(oauth.tokenLifetime, this.keys.retentionMs, expires - now) / SECOND);
    const scope = [...new Set(scopes ?? caller.scopes)].join(' ') || undefined;
    const audiences = [...new Set(resources.map((url) => url.replace(/\/$/, '')))];
    const token = await this.keys.sign(ACCESS_TOKEN_TYPE, {
      iss: publicUrl,
      aud: audiences.length > 1 ? audiences : (audiences[0] ?? publicUrl),
      sub: id,
      client_id: id,
      scope,
      iat,
      exp: iat + lifetime,
      jti: randomUUID(),
      secret_id: secret,
      cnf: fingerprint && { 'x5t#S256': Buffer.from(fingerprint, 'hex').toString('base64url') },
    });
    const body = { access_token: token, token_type: 'Bearer', expires_in: lifetime, scope };
    return { status: 200, headers: { ...NO_STORE }, body };
  }

  #agentAt(url: string): string | undefined {
    const { publicUrl, agents } = this.config;
    const prefix = `${publicUrl}/agents/`;
    const name = url.slice(prefix.length).replace(/\/$/, '');
    return url.startsWith(prefix) && Object.hasOwn(agents, name) ? name : undefined;
  }
}

function secretIn({ secret_id: id }: JsonObject): string | undefined {
  return typeof id === 'string' ? id : undefined;
}

function refused({ reason, message, options: { detail, fix, attempt, retryAfterSeconds } }: Refusal): TokenReply {
  const cause = { detail, fix, attempt };
  const status = REASONS[reason].http;
  if (status === 400) return failure(status, 'invalid_request', message);
  if (status === 401) {
    return { ...failure(status, 'invalid_client', message, { 'www-authenticate': 'Basic realm="token"' }), cause };
  }
  const wait = { 'retry-after': String(retryAfterSeconds ?? 1) };
  return { ...failure(status, 'temporarily_unavailable', message, wait), cause };
}

function failure(status: number, error: string, message: string, headers: Record<string, string> = {}): TokenReply {
  // RFC 6749 §5.2 allows only printable ASCII here, less quotes and backslashes.
  const description = message.replaceAll('"', "'").replace(/[^ -[\]-~]/g, '?');
  return { status, headers: { ...NO_STORE, ...headers }, body: { error, error_description: description }, error };
}
