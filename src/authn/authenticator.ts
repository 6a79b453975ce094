import type { SecurityRequirements } from '../a2a/card.ts';
import { BUILTIN_ISSUER, type Config } from '../config/config.ts';
import { Refusal } from '../core/refusal.ts';
import type { AuthRequirements } from './auth-requirements.ts';
import { type Account, badCredential, CredentialExpired, requireUnexpired } from './credential.ts';
import { type IssuerContext, IssuerUnavailable, type PublishedIssuer } from './external-issuer.ts';
import { growingCache } from './growing-cache.ts';
import type { Principal } from './principal.ts';
import { TrustedProxies } from './proxies.ts';
import { type AuthRequest, type RawCredentials, readCredentials } from './raw-credentials.ts';
import { challenged, lacksScopes, noCredential, unmet } from './requirements.ts';
import { FailureThrottle } from './throttle.ts';
import { requireTrusted, TokenVerifier, type VerifyOwnToken } from './tokens.ts';
import type { Trust } from './trust.ts';
import { type VerifiedCredentials, verifyLocally, withToken } from './verifier.ts';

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
}

/** Shared by all authenticators, since a stream's principal outlives the one that made it. */
const origins = new WeakMap<Principal, Origin>();

export class Authenticator {
  readonly #tokens: TokenVerifier;
  readonly #throttle: FailureThrottle;
  readonly #proxies: TrustedProxies;
  readonly #verified = growingCache<Verified>(50_000);

  /** Takes over the failure counts and the unchanged issuers of `previous`, and closes its other issuers. */
  constructor(
    private readonly config: Config,
    private readonly trust: Trust,
    private readonly context: IssuerContext & { readonly verifyOwnToken: VerifyOwnToken },
    previous?: Authenticator,
  ) {
    this.#tokens = new TokenVerifier(config.publicUrl, trust.issuers, context, previous && previous.#tokens);
    this.#throttle = previous ? previous.#throttle : new FailureThrottle(context.clock);
    this.#proxies = new TrustedProxies(config);
  }

  /** Resolves once every outside issuer has been tried for its metadata and keys. Never rejects. */
  async ready(): Promise<void> {
    await Promise.all([...this.#tokens.outside.values()].map(({ ready }) => ready));
  }

  async authenticate(request: AuthRequest, admission: AuthRequirements): Promise<Principal> {
    try {
      const presented = readCredentials(request, admission, this.#proxies.chainOf(request));
      return await this.#identify(presented, admission, request);
    } catch (error) {
      return this.#refuse(error, request, admission);
    }
  }

  challenge(admission: AuthRequirements): Refusal {
    return noCredential(admission.requirements, admission);
  }

  addressOf(request: AuthRequest): string {
    return this.#proxies.addressOf(request);
  }

  /** Rejects if the credentials behind a principal would no longer pass with the same rights. */
  async recheck(principal: Principal): Promise<void> {
    const origin = origins.get(principal);
    if (!origin) throw new Error('this principal did not come from an authenticator');
    const { clock } = this.context;
    requireUnexpired('the token', origin.expires, clock());
    try {
      const refusal = this.#compare(principal, await this.#identify(origin.presented, origin.admission), origin);
      if (refusal) throw refusal;
    } catch (error) {
      if (error instanceof IssuerUnavailable && clock() < origin.confirmedUntil + this.config.timeouts.jwksStale)
        return;
      throw error;
    }
  }

  publishedIssuers(agent: string): PublishedIssuer[] {
    const { config, trust } = this;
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
    const { trust } = this;
    const chain = this.#proxies.chainOf(request);
    if (!chain) return undefined;
    return { account: trust.certificates.verify(chain, this.context.clock()).account, fingerprint: chain.fingerprint };
  }

  /** Counts a bad credential against its address. Gives the refusal back, or `throttled` in its place. */
  async countFailure(request: AuthRequest, refusal: Refusal): Promise<Refusal> {
    if (refusal.reason !== 'bad_credential' || refusal instanceof CredentialExpired) return refusal;
    const allowed = this.config.limits.failedAttempts;
    return (await this.#throttle.fail(this.addressOf(request), allowed, refusal)) ?? refusal;
  }

  close(): Promise<void> {
    return this.#tokens.close();
  }

  async #identify(presented: RawCredentials, admission: AuthRequirements, request?: AuthRequest): Promise<Principal> {
    const now = this.context.clock();
    const known = this.#verified.get(presented.id);
    if (known && now < known.staleAt)
      return known.principals.get(admission) ?? this.#admit(known, presented, admission);

    const local = verifyLocally(presented, this.trust, now);
    if (!presented.bearer || local.bearerKey) return this.#admit(this.#keep(presented, local), presented, admission);
    const token = await this.#tokens.verify(presented.bearer, {
      issuers: this.trust.issuersOf(admission.agent),
      isSuspect: () => request !== undefined && this.#throttle.isThrottled(this.addressOf(request)),
    });
    const proof = withToken(local, token, presented, this.trust, this.context.clock());
    return this.#admit(this.#keep(presented, proof), presented, admission);
  }

  #keep({ id }: RawCredentials, proof: VerifiedCredentials): Verified {
    const staleAt = Math.min(proof.expires, proof.token?.staleAt ?? proof.expires);
    const verified = { proof, staleAt, principals: new WeakMap() };
    this.#verified.set(id, verified);
    return verified;
  }

  #admit({ proof, staleAt, principals }: Verified, presented: RawCredentials, admission: AuthRequirements): Principal {
    const { account, token, certificate, label } = proof;
    const { agent, requirements } = admission;
    if (token) requireTrusted(token.issuer, this.trust.issuersOf(agent));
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
    origins.set(principal, { presented, admission, expires, confirmedUntil: staleAt });
    return principal;
  }

  /** A stream was authorized with its first principal, so it must not outlive any of that one's scopes. */
  #compare(first: Principal, current: Principal, origin: Origin): Refusal | undefined {
    origin.confirmedUntil = this.context.clock();
    if (current.caller.id !== first.caller.id) return badCredential('the credential now belongs to another caller');
    const lost = [...first.scopes].filter((scope) => !current.scopes.has(scope));
    return lost.length > 0 ? lacksScopes(first.caller.id, lost, origin.admission) : undefined;
  }

  async #refuse(error: unknown, request: AuthRequest, admission: AuthRequirements): Promise<never> {
    if (!(error instanceof Refusal)) throw error;
    const refusal = await this.countFailure(request, error);
    if (refusal.reason !== 'bad_credential') throw refusal;
    throw challenged(refusal.reason, refusal.message, admission, refusal.options);
  }
}
