import { isDeepStrictEqual } from 'node:util';
import { BUILTIN_ISSUER, type Config } from '../config/config.ts';
import { Refusal } from '../core/refusal.ts';
import { attemptWith, attributed } from './attempt.ts';
import type { AuthRequirements } from './auth-requirements.ts';
import { type CertificateStatus, CertificatesInUse, type CertificateUse } from './certificates-in-use.ts';
import { lacksScopes, noCredential, unauthorized } from './check-requirements.ts';
import { badCredential, CredentialExpired } from './credential.ts';
import type { RawCredential, VerifiedCredential, VerifyContext } from './credentials/kind.ts';
import { ExternalIssuer, type IssuerContext, IssuerUnavailable, type PublishedIssuer } from './external-issuer.ts';
import { growingCache } from './growing-cache.ts';
import type { AuthRequest } from './peer.ts';
import { createPrincipal, type Principal } from './principal.ts';
import { FailureThrottle } from './throttle.ts';
import type { Trust } from './trust.ts';

/** The credentials on one request: a list for each of `Trust.kinds`, in the same order. */
type RawCredentials = readonly (readonly RawCredential[])[];

/** Credentials that are all valid at one agent, and that belong to one caller. */
interface CacheEntry {
  readonly credentials: readonly VerifiedCredential[];
  readonly expires: number;
  readonly staleAt: number;
  readonly certificateUse: CertificateUse | undefined;
  readonly principals: WeakMap<AuthRequirements, Principal>;
}

/** What `recheck` needs to authenticate a principal again. */
interface RecheckState {
  readonly raw: RawCredentials;
  readonly requirements: AuthRequirements;
  /** From the last successful verification. */
  validity: Pick<CacheEntry, 'expires' | 'staleAt'>;
}

/** Shared by all authenticators, because an open stream outlives the one that made its principal. */
const recheckStates = new WeakMap<Principal, RecheckState>();

/** Turns the credentials on a request into a principal, under one config. */
export class Authenticator {
  readonly #issuers = new Map<string, ExternalIssuer>();
  readonly #throttle: FailureThrottle;
  readonly #inUse: CertificatesInUse;
  readonly #cache = growingCache<CacheEntry>(50_000);

  /**
   * Takes over the failure counts of `previous`, and its unchanged issuers with their keys and tokens, so that a reload
   * is safe during an issuer's outage. Closes its other issuers.
   */
  constructor(
    private readonly config: Config,
    private readonly trust: Trust,
    private readonly context: IssuerContext & Pick<VerifyContext, 'verifyOwnToken'>,
    previous?: Authenticator,
  ) {
    // An issuer may outlive this config, so it must not get `verifyOwnToken`, which refers to the config.
    const { clock, log } = context;
    const inherited = new Map(previous ? previous.#issuers : []);
    for (const settings of trust.issuers) {
      const old = inherited.get(settings.name);
      const isUnchanged = old !== undefined && isDeepStrictEqual(old.settings, settings);
      if (isUnchanged) inherited.delete(settings.name);
      this.#issuers.set(settings.name, isUnchanged ? old : new ExternalIssuer(settings, { clock, log }));
    }
    for (const issuer of inherited.values()) void issuer.close();
    // Open streams keep their snapshot, and with it the old authenticator.
    if (previous) previous.#cache.clear();
    this.#throttle = previous ? previous.#throttle : new FailureThrottle(clock);
    this.#inUse = previous ? previous.#inUse : new CertificatesInUse();
    this.#inUse.keepCallers((id) => config.registry.caller(id) !== undefined);
  }

  /** Resolves after the first attempt to fetch each external issuer's metadata and keys. Never rejects. */
  async ready(): Promise<void> {
    await Promise.all([...this.#issuers.values()].map(({ ready }) => ready));
  }

  /** A request with no credential is the anonymous caller, if the requirements allow that. */
  async authenticate(request: AuthRequest, requirements: AuthRequirements): Promise<Principal> {
    try {
      const raw = this.trust.kinds.map((kind) => kind.read(request, requirements));
      const entry = this.#cached(raw, requirements) ?? (await this.#verify(raw, requirements, request));
      return principalOf(entry, raw, requirements);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const refusal = await this.countFailure(request, error);
      if (refusal.reason !== 'bad_credential') throw refusal;
      throw unauthorized(refusal.reason, refusal.message, requirements, refusal.options);
    }
  }

  /** For an open stream: rejects if the principal's credentials would no longer pass with the same caller and scopes. */
  async recheck(principal: Principal): Promise<void> {
    const state = recheckStates.get(principal);
    if (!state) throw new Error('this principal did not come from an authenticator');
    const { raw, requirements } = state;
    let entry: CacheEntry;
    try {
      entry = this.#cached(raw, requirements) ?? (await this.#verify(raw, requirements));
    } catch (error) {
      // During an issuer's outage, a stream stays open for as long as the issuer's cached keys would be used, unless
      // its caller has been changed or removed.
      const { expires, staleAt } = state.validity;
      const graceEnds = Math.min(expires, staleAt + this.config.timeouts.jwksStale);
      const isUnchanged = isDeepStrictEqual(this.config.registry.caller(principal.caller.id), principal.caller);
      if (error instanceof IssuerUnavailable && isUnchanged && this.context.clock() < graceEnds) return;
      throw error;
    }
    const { caller, scopes } = principalOf(entry, raw, requirements);
    if (caller.id !== principal.caller.id) throw badCredential('the credential now belongs to another caller');
    const lost = [...principal.scopes].filter((scope) => !scopes.has(scope));
    if (lost.length > 0) throw lacksScopes(caller.id, lost, requirements);
    state.validity = entry;
  }

  /** The 401 that asks an anonymous caller for a credential. */
  challenge(requirements: AuthRequirements): Refusal {
    return noCredential(requirements.requirements, requirements);
  }

  addressOf(request: AuthRequest): string {
    return this.trust.proxies.addressOf(request);
  }

  certificatesInUse(): CertificateStatus[] {
    return this.#inUse.list((facts) => this.trust.certificates.registrationOf(facts), this.context.clock());
  }

  /** The issuers that an agent's card shows to an org, or to the public. One entry stands for all partners' issuers. */
  publishedIssuers(agent: string, org?: string): PublishedIssuer[] {
    const builtin = {
      name: BUILTIN_ISSUER,
      tokenUrl: `${this.config.publicUrl}/oauth/token`,
      metadataUrl: `${this.config.publicUrl}/.well-known/oauth-authorization-server`,
    };
    const { tokens } = this.trust;
    const describe = (name: string): PublishedIssuer | [] =>
      name === BUILTIN_ISSUER ? builtin : (this.#issuers.get(name)?.published ?? []);
    const trusted = [...tokens.issuersOf(agent)];
    const hidden = trusted.filter((name) => !tokens.isPublicIssuer(name));
    const callers = (org !== undefined && hidden.length > 0 && this.config.registry.org(org)?.callers) || [];
    const own = new Set(callers.flatMap((caller) => caller.tokens.map(({ issuer }) => issuer)));
    // The org's own issuers come last, so that each scheme on the public card has the same name on the org's card.
    return [
      ...trusted.filter((name) => tokens.isPublicIssuer(name)).flatMap(describe),
      ...(hidden.length > 0 ? [{ name: 'partner' }] : []),
      ...hidden.filter((name) => own.has(name)).flatMap(describe),
    ];
  }

  /** Counts a bad credential against its address. Returns the same refusal, or `throttled` after too many. */
  async countFailure(request: AuthRequest, refusal: Refusal): Promise<Refusal> {
    if (refusal.reason !== 'bad_credential' || refusal instanceof CredentialExpired) return refusal;
    return (await this.#throttle.fail(this.addressOf(request), this.config.limits.failedAttempts, refusal)) ?? refusal;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#issuers.values()].map((issuer) => issuer.close()));
  }

  #cached(raw: RawCredentials, { agent }: AuthRequirements): CacheEntry | undefined {
    const entry = this.#cache.get(cacheKey(raw, agent));
    const now = this.context.clock();
    if (!entry || now >= entry.staleAt) return undefined;
    if (entry.certificateUse) entry.certificateUse.lastUsed = now;
    return entry;
  }

  async #verify(raw: RawCredentials, { agent }: AuthRequirements, request?: AuthRequest): Promise<CacheEntry> {
    const verified: VerifiedCredential[] = [];
    const isThrottled = request !== undefined && this.#throttle.isThrottled(this.addressOf(request));
    const context = { ...this.context, agent, verified, isThrottled, externalIssuers: this.#issuers };
    for (const [index, kind] of this.trust.kinds.entries()) {
      for (const sent of raw[index] ?? []) {
        const credential = await kind.verify(sent, context).catch((error: unknown) => {
          throw attributed(error, attemptWith(...verified));
        });
        const other = verified.find(({ caller }) => caller.id !== credential.caller.id);
        if (other) {
          const detail = `the request has credentials of both ${other.caller.id} and ${credential.caller.id}`;
          throw badCredential('these credentials belong to different callers', {
            detail,
            attempt: attemptWith(...verified),
          });
        }
        verified.push(credential);
      }
    }
    const expires = Math.min(...verified.map((credential) => credential.expires));
    const staleAt = Math.min(expires, ...verified.map((credential) => credential.staleAt ?? expires));
    const [certificateUse] = verified.flatMap(({ caller, certificate }) =>
      certificate ? this.#inUse.add(caller.id, certificate, this.context.clock()) : [],
    );
    const entry = { credentials: verified, expires, staleAt, certificateUse, principals: new WeakMap() };
    this.#cache.set(cacheKey(raw, agent), entry);
    return entry;
  }
}

/** Includes the agent, because a token may be valid at one agent and not at another. */
function cacheKey(raw: RawCredentials, agent: string | undefined): string {
  let key = agent ?? '';
  for (const ofOneKind of raw) {
    key += '\n';
    for (const { id } of ofOneKind) key += `\t${id}`;
  }
  return key;
}

function principalOf(entry: CacheEntry, raw: RawCredentials, requirements: AuthRequirements): Principal {
  const known = entry.principals.get(requirements);
  if (known) return known;
  const principal = createPrincipal(entry.credentials, requirements);
  entry.principals.set(requirements, principal);
  recheckStates.set(principal, { raw, requirements, validity: entry });
  return principal;
}
