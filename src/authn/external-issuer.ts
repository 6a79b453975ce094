import { createLocalJWKSet, errors, type JSONWebKeySet, type JWTVerifyGetKey, jwtVerify } from 'jose';
import { LRUCache } from 'lru-cache';
import type { Attempt } from '../core/caller.ts';
import { type Clock, SECOND } from '../core/clock.ts';
import type { JsonObject } from '../core/json.ts';
import type { Log } from '../core/log.ts';
import { messageOf, quote, Refusal } from '../core/refusal.ts';
import { type AccessToken, type RawToken, readBinding, readScopes, tokenExpired } from './access-token.ts';
import { attributed } from './attempt.ts';
import { CachedDocument } from './cached-document.ts';
import { badCredential, requireUnexpired } from './credential.ts';
import { growingCache } from './growing-cache.ts';
import { IssuerClient, IssuerResponseError } from './issuer-client.ts';
import type { IssuerSettings } from './issuer-settings.ts';
import { PacedQueue } from './paced-queue.ts';
import { PROVIDERS } from './providers.ts';

/** Public-key algorithms only. The issuer's own keys narrow this further. */
const ALGORITHMS = ['RS', 'PS', 'ES']
  .flatMap((kind) => [256, 384, 512].map((bits) => kind + bits))
  .concat('EdDSA', 'Ed25519');

/** Introspection for throttled addresses goes one at a time, this far apart, with this many waiting. */
const THROTTLED_QUEUE = { gapMs: 20, maxWaiting: 100 };

/** How long introspection is not tried after the issuer could not be reached. */
const BACK_OFF_MS = SECOND;

/** How long a token that failed introspection is refused without asking again. */
const REFUSAL_CACHE_MS = 5 * SECOND;

/** An issuer at which callers of an agent can get a token. */
export interface PublishedIssuer {
  readonly name: string;
  /** Absent from the entry that stands for the issuers that a card does not name. */
  readonly tokenUrl?: string;
  readonly metadataUrl?: string;
}

export interface IssuerContext {
  readonly clock: Clock;
  readonly log: Log;
}

/** The issuer could not be asked about a token. */
export class IssuerUnavailable extends Refusal {}

/** One configured issuer, with its metadata and keys kept fresh in the background. */
export class ExternalIssuer {
  /** `undefined` until its token endpoint is known. */
  published: PublishedIssuer | undefined;
  /** Resolves after the first attempt to fetch its metadata and keys. */
  readonly ready: Promise<void>;
  readonly #client: IssuerClient;
  readonly #metadata: CachedDocument<JsonObject>;
  readonly #keys: CachedDocument<JWTVerifyGetKey>;
  readonly #timer: NodeJS.Timeout;
  /** These three are keyed by the token's hash. */
  readonly #verified = growingCache<AccessToken>(50_000);
  readonly #refused = new LRUCache<string, Refusal>({ max: 10_000, ttl: REFUSAL_CACHE_MS });
  readonly #pending = new Map<string, Promise<AccessToken>>();
  readonly #throttled = new PacedQueue(THROTTLED_QUEUE, () =>
    this.#unavailable('too many tokens from throttled addresses await introspection'),
  );
  #failure: { readonly at: number; readonly refusal: Refusal } | undefined;

  constructor(
    readonly settings: IssuerSettings,
    private readonly context: IssuerContext,
  ) {
    const { name, tokenUrl, timeouts } = settings;
    const options = {
      clock: context.clock,
      refreshMs: timeouts.jwksRefresh,
      cooldownMs: timeouts.jwksCooldown,
      onProblem: (problem: string) => context.log.warn({ issuer: name, problem }, 'issuer unavailable'),
    };
    this.published = tokenUrl === undefined ? undefined : { name, tokenUrl };
    this.#client = new IssuerClient(settings);
    this.#metadata = new CachedDocument(() => this.#discover(), options);
    this.#keys = new CachedDocument(async () => {
      const jwks: unknown = await this.#client.fetch(settings.jwksUrl ?? (await this.#endpoint('jwks_uri')));
      return createLocalJWKSet(jwks as JSONWebKeySet);
    }, options);
    this.ready = this.#refresh();
    this.#timer = setInterval(() => void this.#refresh(), Math.min(timeouts.jwksRefresh, SECOND)).unref();
  }

  /** Concurrent calls with one token share one request to the issuer. */
  async verify({ id: hash, text }: RawToken, isJwt: boolean, isThrottled: boolean): Promise<AccessToken> {
    const known = this.#verified.get(hash);
    if (known) {
      const now = this.context.clock();
      requireUnexpired('the token', known.expires, now, { clientId: known.client });
      if (now < known.staleAt) return known;
    }
    const refused = this.#refused.get(hash);
    if (refused) throw refused;

    const result =
      this.#pending.get(hash) ?? (isJwt ? this.#verifyJwt(text) : this.#introspect(text, !known && isThrottled));
    this.#pending.set(hash, result);
    try {
      const token = await result;
      this.#verified.set(hash, token);
      return token;
    } catch (error) {
      if (error instanceof Refusal && error.reason === 'bad_credential') {
        this.#verified.delete(hash);
        if (!isJwt) this.#refused.set(hash, error);
      }
      throw error;
    } finally {
      this.#pending.delete(hash);
    }
  }

  close(): Promise<void> {
    clearInterval(this.#timer);
    return this.#client.close();
  }

  async #verifyJwt(text: string): Promise<AccessToken> {
    const { issuer, audience, timeouts } = this.settings;
    const now = this.context.clock();
    const { payload, protectedHeader } = await jwtVerify(text, (header, jws) => this.#keyFor(header, jws), {
      issuer,
      audience,
      algorithms: ALGORITHMS,
      requiredClaims: ['exp'],
      clockTolerance: timeouts.clockSkew / SECOND,
      currentDate: new Date(now),
    }).catch((error: unknown) => {
      const isGenuine = error instanceof errors.JWTExpired || error instanceof errors.JWTClaimValidationFailed;
      throw attributed(this.#toRefusal(error), isGenuine ? this.#attemptOf(error.payload) : {});
    });
    return this.#namingClient(payload, () => this.#acceptJwt(payload, String(protectedHeader.typ ?? 'JWT'), now));
  }

  #acceptJwt(payload: JsonObject, type: string, now: number): AccessToken {
    const { provider, timeouts } = this.settings;
    const accepted = PROVIDERS[provider].requiresTyp ? /^(application\/)?at\+jwt$/i : /^(application\/)?(at\+)?jwt$/i;
    if (!accepted.test(type)) {
      throw badCredential('the token is not an access token: its typ is not at+jwt', { fix: this.#providerFix() });
    }
    const staleAt = Math.min(now + timeouts.jwksCooldown, this.#keys.fetchedAt + timeouts.jwksStale);
    return this.#toAccessToken(payload, staleAt);
  }

  /** Tokens from throttled addresses are queued, so that a flood of invalid tokens does not reach the issuer. */
  async #introspect(text: string, isThrottled: boolean): Promise<AccessToken> {
    const request = (): Promise<JsonObject> => this.#requestIntrospection(text);
    const claims = await (isThrottled ? this.#throttled.run(request, this.settings.timeouts.issuer) : request());
    return this.#namingClient(claims, () => this.#acceptIntrospected(claims));
  }

  #acceptIntrospected(claims: JsonObject): AccessToken {
    const { issuer, audience, timeouts } = this.settings;
    if (claims.active !== true) throw badCredential('the token is unknown, expired or revoked');
    if ((claims.iss ?? issuer) !== issuer) throw badCredential('the token is from another issuer');
    if (![claims.aud].flat().some((named) => typeof named === 'string' && audience.includes(named))) {
      throw this.#wrongAudience(claims);
    }
    const { token_type: type = 'bearer', exp = 0, nbf = 0 } = claims;
    if (typeof type !== 'string' || !/^(bearer|access_token)$/i.test(type)) {
      throw badCredential('the token is not a bearer access token');
    }
    const now = this.context.clock();
    if (typeof exp !== 'number' || typeof nbf !== 'number' || nbf * SECOND > now + timeouts.clockSkew) {
      throw badCredential('the token is not valid yet, or its dates are malformed');
    }
    const token = this.#toAccessToken(claims, now + timeouts.introspection);
    requireUnexpired('the token', token.expires, now, { clientId: token.client });
    return { ...token, staleAt: Math.min(token.staleAt, token.expires - timeouts.clockSkew) };
  }

  async #refresh(): Promise<void> {
    const { jwksUrl, tokenUrl, introspection } = this.settings;
    const discovering = !jwksUrl || !tokenUrl || (introspection && !introspection.url);
    await Promise.all([discovering && this.#metadata.refreshIfDue(), jwksUrl && this.#keys.refreshIfDue()]);
    if (!jwksUrl && this.#metadata.value?.jwks_uri) await this.#keys.refreshIfDue();
  }

  async #discover(): Promise<JsonObject> {
    const { url, metadata } = await this.#client.discover();
    const tokenUrl = this.settings.tokenUrl ?? this.#safeUrl(metadata.token_endpoint);
    if (tokenUrl && (tokenUrl !== this.published?.tokenUrl || url !== this.published.metadataUrl)) {
      this.published = { name: this.settings.name, tokenUrl, metadataUrl: url };
    }
    return metadata;
  }

  async #endpoint(name: 'jwks_uri' | 'introspection_endpoint'): Promise<string> {
    if (!this.#metadata.value) await this.#metadata.refresh();
    const url = this.#safeUrl(this.#metadata.value?.[name]);
    if (url === undefined) throw new Error(this.#metadata.problem ?? `its metadata has no usable ${name}`);
    return url;
  }

  /** The metadata of an HTTPS issuer may not point to plain HTTP. */
  #safeUrl(url: unknown): string | undefined {
    if (typeof url !== 'string' || !URL.canParse(url)) return undefined;
    return ['https:', new URL(this.settings.issuer).protocol].includes(new URL(url).protocol) ? url : undefined;
  }

  /** Only `kid` and `alg` choose the key. Locations and keys inside the token are never looked at. */
  async #keyFor(...token: Parameters<JWTVerifyGetKey>): Promise<Awaited<ReturnType<JWTVerifyGetKey>>> {
    const keys = this.#keys;
    const usableKeys = (): JWTVerifyGetKey | undefined =>
      this.context.clock() < keys.fetchedAt + this.settings.timeouts.jwksStale ? keys.value : undefined;
    try {
      const known = usableKeys();
      if (known) return await known(...token);
    } catch (error) {
      if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
    }
    await keys.refresh();
    const fetched = usableKeys();
    if (!fetched || keys.problem !== undefined) throw this.#unavailable(keys.problem ?? 'its keys are out of date');
    return fetched(...token);
  }

  async #requestIntrospection(text: string): Promise<JsonObject> {
    const { name, introspection } = this.settings;
    const { clock } = this.context;
    if (this.#failure && Math.abs(clock() - this.#failure.at) < BACK_OFF_MS) throw this.#failure.refusal;
    try {
      if (!introspection) throw new Error('introspection is not configured');
      const url = introspection.url ?? (await this.#endpoint('introspection_endpoint'));
      return await this.#client.introspect(url, introspection, text);
    } catch (error) {
      // RFC 6749 §5.2 allows either status for a client that failed to authenticate.
      const isUnauthorized = error instanceof IssuerResponseError && (error.status === 400 || error.status === 401);
      const fix = isUnauthorized ? `check the clientId and clientSecret in issuers.${name}.introspection` : undefined;
      const refusal = this.#unavailable(messageOf(error), fix);
      // Back off only if the issuer was not reached. An error status may concern this token alone.
      if (!(error instanceof IssuerResponseError)) this.#failure = { at: clock(), refusal };
      throw refusal;
    }
  }

  #toAccessToken(claims: JsonObject, staleAt: number): AccessToken {
    const { name, timeouts } = this.settings;
    const provider = PROVIDERS[this.settings.provider];
    const client = provider.client(claims);
    if (typeof client !== 'string' || !provider.isClientToken(claims, client)) {
      throw badCredential("the token is not a client's own; get one with the client_credentials grant", {
        fix: this.#providerFix(),
      });
    }
    const expires =
      typeof claims.exp === 'number' ? claims.exp * SECOND + timeouts.clockSkew : Number.POSITIVE_INFINITY;
    const scopes = readScopes(provider.scopes(claims));
    return { issuer: name, client, scopes, claims, expires, staleAt, boundTo: readBinding(claims) };
  }

  /** If `accept` refuses these genuine claims, the refusal names their client. */
  #namingClient(claims: JsonObject, accept: () => AccessToken): AccessToken {
    try {
      return accept();
    } catch (error) {
      throw attributed(error, this.#attemptOf(claims));
    }
  }

  #attemptOf(claims: JsonObject): Attempt {
    const client = PROVIDERS[this.settings.provider].client(claims);
    return typeof client === 'string' ? { clientId: client } : {};
  }

  /** jose checks the signature first, so the claims in these errors are genuine. */
  #toRefusal(error: unknown): Refusal {
    if (error instanceof Refusal) return error;
    if (error instanceof errors.JWTExpired) return tokenExpired(error);
    if (!(error instanceof errors.JWTClaimValidationFailed)) {
      return badCredential("the token's signature cannot be verified", { detail: quote(messageOf(error)) });
    }
    if (error.claim === 'aud') return this.#wrongAudience(error.payload);
    return badCredential(`the token's ${error.claim} claim is ${error.reason === 'missing' ? 'missing' : 'not valid'}`);
  }

  #wrongAudience({ aud }: JsonObject): Refusal {
    const { name, audience } = this.settings;
    return badCredential('the token is meant for another audience', {
      detail: `it names ${quote(JSON.stringify(aud ?? []))}`,
      fix: `have the client ask for ${audience.join(' or ')}, or add to issuers.${name}.audience`,
    });
  }

  #providerFix(): string {
    const { name, provider } = this.settings;
    return `check issuers.${name}.provider, now ${provider}; it is one of ${Object.keys(PROVIDERS).join(', ')}`;
  }

  #unavailable(problem: string, fix?: string): Refusal {
    const message = 'the token cannot be checked while its issuer is unavailable; retry in 5s';
    const detail = `issuer ${this.settings.name}: ${problem}`;
    return new IssuerUnavailable('issuer_unavailable', message, { detail, fix, retryAfterSeconds: 5 });
  }
}
