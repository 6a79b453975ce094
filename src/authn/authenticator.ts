import type { LRUCache } from 'lru-cache';
import type { SecurityRequirements } from '../a2a/card.ts';
import { BUILTIN_ISSUER, type Config } from '../config/config.ts';
import { asRefusal, Refusal } from '../core/refusal.ts';
import type { AccessToken } from './access-token.ts';
import type { AuthRequirements } from './auth-requirements.ts';
import { type Account, badCredential, CredentialExpired, requireUnexpired } from './credential.ts';
import type { IssuerContext, PublishedIssuer } from './external-issuer.ts';
import { growingCache } from './growing-cache.ts';
import type { Principal } from './principal.ts';
import { TrustedProxies } from './proxies.ts';
import { type AuthRequest, type RawCredentials, readCredentials } from './raw-credentials.ts';
import { challenged, lacksScopes, noCredential, unmet } from './requirements.ts';
import { FailureThrottle } from './throttle.ts';
import { requireTrusted, TokenVerifier, type VerifyOwnToken } from './tokens.ts';
import type { Trust } from './trust.ts';
import { type VerifiedCredentials, verifyLocally, withToken } from './verifier.ts';

/** All that a reload replaces. Nothing verified under the old trust carries over, but for what issuers said. */
interface Settings {
  readonly config: Config;
  readonly trust: Trust;
  readonly proxies: TrustedProxies;
  /** By `Presented.id`. */
  readonly verified: LRUCache<string, Verified>;
}

interface Verified {
  readonly proof: VerifiedCredentials;
  readonly staleAt: number;
  readonly principals: WeakMap<AuthRequirements, Principal>;
}

/** How a principal came about, so that it can be verified again while its stream is open. */
interface Origin {
  readonly presented: RawCredentials;
  readonly admission: AuthRequirements;
  readonly expires: number;
  confirmedUntil: number;
  /** What came of the latest question to its issuer. */
  refusal: Refusal | undefined;
}

export class Authenticator {
  readonly #tokens: TokenVerifier;
  readonly #throttle: FailureThrottle;
  readonly #origins = new WeakMap<Principal, Origin>();
  #settings: Settings | undefined;

  constructor(private readonly context: IssuerContext & { readonly verifyOwnToken: VerifyOwnToken }) {
    this.#tokens = new TokenVerifier(context, context.verifyOwnToken);
    this.#throttle = new FailureThrottle(context.clock);
  }

  configure(config: Config, trust: Trust): void {
    this.#tokens.configure(config.publicUrl, trust.issuers);
    this.#settings = { config, trust, proxies: new TrustedProxies(config), verified: growingCache(50_000) };
  }

  /** Resolves once every outside issuer has been tried for its metadata and keys. Never rejects. */
  async ready(): Promise<void> {
    await Promise.all([...this.#tokens.outside.values()].map(({ ready }) => ready));
  }

  /** Synchronous unless an outside token must be verified. A refusal always comes as a rejected promise. */
  authenticate(request: AuthRequest, admission: AuthRequirements): Principal | Promise<Principal> {
    try {
      const presented = readCredentials(request, admission, this.#current.proxies.chainOf(request));
      const principal = this.#identify(presented, admission, request);
      if (!(principal instanceof Promise)) return principal;
      return principal.catch((error: unknown) => this.#refuse(error, request, admission));
    } catch (error) {
      return this.#refuse(error, request, admission);
    }
  }

  challenge(admission: AuthRequirements): Refusal {
    return noCredential(admission.requirements, admission);
  }

  addressOf(request: AuthRequest): string {
    return this.#current.proxies.addressOf(request);
  }

  /** Why a principal would no longer be admitted with the same rights. An issuer's answer shows on a later call. */
  recheck(principal: Principal): Refusal | undefined {
    const origin = this.#origins.get(principal);
    try {
      if (!origin) throw new Error('this principal did not come from the authenticator');
      const now = this.context.clock();
      requireUnexpired('the token', origin.expires, now);
      const current = this.#identify(origin.presented, origin.admission);
      if (current === principal) return undefined;
      if (!(current instanceof Promise)) return this.#compare(principal, current, origin);
      current.then(
        (confirmed) => this.#settle(origin, this.#compare(principal, confirmed, origin)),
        (error: unknown) => this.#settle(origin, asRefusal(error)),
      );
      return origin.refusal;
    } catch (error) {
      return asRefusal(error);
    }
  }

  issuerOffers(agent: string): PublishedIssuer[] {
    const { config, trust } = this.#current;
    const builtin = {
      name: BUILTIN_ISSUER,
      tokenUrl: `${config.publicUrl}/oauth/token`,
      metadataUrl: `${config.publicUrl}/.well-known/oauth-authorization-server`,
    };
    return [...trust.issuersOf(agent)].flatMap((name) =>
      name === BUILTIN_ISSUER ? builtin : (this.#tokens.outside.get(name)?.offer ?? []),
    );
  }

  /** For the token endpoint: the caller whose certificate came with a request. Throws if it is a bad one. */
  certificateOf(request: AuthRequest): { account: Account; fingerprint: string } | undefined {
    const { proxies, trust } = this.#current;
    const chain = proxies.chainOf(request);
    if (!chain) return undefined;
    return { account: trust.certificates.verify(chain, this.context.clock()).account, fingerprint: chain.fingerprint };
  }

  /** Counts a bad credential against its address. Gives the refusal back, or `throttled` in its place. */
  async countFailure(request: AuthRequest, refusal: Refusal): Promise<Refusal> {
    if (refusal.reason !== 'bad_credential' || refusal instanceof CredentialExpired) return refusal;
    const allowed = this.#current.config.limits.failedAttempts;
    return (await this.#throttle.fail(this.addressOf(request), allowed, refusal)) ?? refusal;
  }

  close(): Promise<void> {
    return this.#tokens.close();
  }

  get #current(): Settings {
    if (!this.#settings) throw new Error('the authenticator has not been configured');
    return this.#settings;
  }

  #identify(
    presented: RawCredentials,
    admission: AuthRequirements,
    request?: AuthRequest,
  ): Principal | Promise<Principal> {
    const settings = this.#current;
    const now = this.context.clock();
    const known = settings.verified.get(presented.id);
    if (known && now < known.staleAt)
      return known.principals.get(admission) ?? this.#admit(known, presented, admission);

    const local = verifyLocally(presented, settings.trust, now);
    if (!presented.bearer || local.bearerKey) return this.#admit(this.#keep(presented, local), presented, admission);

    const finish = (token: AccessToken): Principal => {
      const proof = withToken(local, token, presented, settings.trust, this.context.clock());
      return this.#admit(this.#keep(presented, proof), presented, admission);
    };
    const token = this.#tokens.verify(presented.bearer, {
      issuers: settings.trust.issuersOf(admission.agent),
      isSuspect: () => request !== undefined && this.#throttle.isThrottled(this.addressOf(request)),
    });
    if (!(token instanceof Promise)) return finish(token);
    // A reload while the issuer was answering may have revoked any of this.
    return token.then((found) =>
      this.#settings === settings ? finish(found) : this.#identify(presented, admission, request),
    );
  }

  #keep({ id }: RawCredentials, proof: VerifiedCredentials): Verified {
    const staleAt = Math.min(proof.expires, proof.token?.staleAt ?? proof.expires);
    const verified = { proof, staleAt, principals: new WeakMap() };
    this.#current.verified.set(id, verified);
    return verified;
  }

  #admit({ proof, staleAt, principals }: Verified, presented: RawCredentials, admission: AuthRequirements): Principal {
    const { account, token, certificate, label } = proof;
    const { agent, requirements } = admission;
    if (token) requireTrusted(token.issuer, this.#current.trust.issuersOf(agent));
    if (agent !== undefined && token?.agents?.has(agent) === false)
      throw badCredential('the token is for another agent');
    if (account.caller.external && !token && !certificate) {
      const message =
        'a static key alone is not enough for another organisation; send a certificate or an OAuth2 token';
      const fix = `give ${account.caller.id} a certificate, a client secret or a token`;
      throw challenged('insufficient_credential', message, admission, { fix });
    }
    const refusal = unmet(proof, requirements, admission);
    if (refusal) throw refusal;

    const principal = {
      caller: account.caller,
      scopes: token?.scopes ?? account.scopes,
      claims: token?.claims ?? {},
      credential: label,
      unmet: (more: SecurityRequirements) => unmet(proof, more, admission),
    };
    principals.set(admission, principal);
    const expires = token?.expires ?? Number.POSITIVE_INFINITY;
    this.#origins.set(principal, { presented, admission, expires, confirmedUntil: staleAt, refusal: undefined });
    return principal;
  }

  /** A stream was authorized with its first principal, so it must not outlive any of that one's scopes. */
  #compare(first: Principal, current: Principal, origin: Origin): Refusal | undefined {
    origin.confirmedUntil = this.context.clock();
    if (current.caller.id !== first.caller.id) return badCredential('the credential now belongs to another caller');
    const lost = [...first.scopes].filter((scope) => !current.scopes.has(scope));
    return lost.length > 0 ? lacksScopes(first.caller.id, lost, origin.admission) : undefined;
  }

  /** An open stream rides out an issuer's outage for as long as that issuer's keys would. */
  #settle(origin: Origin, refusal: Refusal | undefined): void {
    const now = this.context.clock();
    const isOutage = refusal?.reason === 'issuer_unavailable';
    const tolerated = isOutage && now < origin.confirmedUntil + this.#current.config.timeouts.jwksStale;
    origin.refusal = tolerated ? undefined : refusal;
  }

  async #refuse(error: unknown, request: AuthRequest, admission: AuthRequirements): Promise<never> {
    if (!(error instanceof Refusal)) throw error;
    const refusal = await this.countFailure(request, error);
    if (refusal.reason !== 'bad_credential') throw refusal;
    throw challenged(refusal.reason, refusal.message, admission, refusal.options);
  }
}
