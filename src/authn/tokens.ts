import { isDeepStrictEqual } from 'node:util';
import { decodeJwt } from 'jose';
import { LRUCache } from 'lru-cache';
import { BUILTIN_ISSUER } from '../config/config.ts';
import { SECOND } from '../core/clock.ts';
import { quote, Refusal } from '../core/refusal.ts';
import type { AccessToken } from './access-token.ts';
import { badCredential, requireUnexpired } from './credential.ts';
import { ExternalIssuer, type IssuerContext } from './external-issuer.ts';
import type { IssuerSettings } from './issuer-settings.ts';
import type { Bearer } from './raw-credentials.ts';

/** Throws a refusal unless the built-in issuer signed this as an access token. */
export type VerifyOwnToken = (text: string) => AccessToken;

/** What a request allows of its token's verification. */
export interface TokenContext {
  /** The issuers that the agent trusts. The token is shown to no other. */
  readonly issuers: ReadonlySet<string>;
  /** Whether its address has sent too many bad credentials. */
  readonly isSuspect: () => boolean;
}

const JWT = /^ey[\w-]+\.[\w-]+\.[\w-]*$/;
/** Our own keys and client secrets are never shown to an issuer, and neither is text that no token could be. */
const MAY_BE_OPAQUE = /^(?!a2a[gs]_)[!-~]{1,4096}$/;
const INACTIVE_MS = 5 * SECOND;

/** Sends each token to the one issuer that can verify it, and remembers what that issuer said. */
export class TokenVerifier {
  #outside = new Map<string, ExternalIssuer>();
  #publicUrl = '';
  /** By the token's hash. An entry counts only while the very issuer object that made it is in use. */
  readonly #verified = new LRUCache<string, { token: AccessToken; by: ExternalIssuer }>({ max: 50_000 });
  readonly #refused = new LRUCache<string, Refusal>({ max: 10_000, ttl: INACTIVE_MS });
  readonly #pending = new Map<string, { by: ExternalIssuer; result: Promise<AccessToken> }>();

  constructor(
    private readonly context: IssuerContext,
    private readonly verifyOwnToken: VerifyOwnToken,
  ) {}

  get outside(): ReadonlyMap<string, ExternalIssuer> {
    return this.#outside;
  }

  /** An issuer whose settings have not changed keeps its keys and its tokens, so a reload is safe during an outage. */
  configure(publicUrl: string, issuers: readonly IssuerSettings[]): void {
    const before = this.#outside;
    this.#publicUrl = publicUrl;
    this.#outside = new Map(
      issuers.map((settings) => {
        const kept = before.get(settings.name);
        const same = kept && isDeepStrictEqual(kept.settings, settings);
        return [settings.name, same ? kept : new ExternalIssuer(settings, this.context)];
      }),
    );
    this.#refused.clear();
    for (const [name, issuer] of before) if (this.#outside.get(name) !== issuer) void issuer.close();
  }

  verify({ text, hash }: Bearer, { issuers, isSuspect }: TokenContext): AccessToken | Promise<AccessToken> {
    const cached = this.#verified.get(hash);
    const known = cached && this.#outside.get(cached.token.issuer) === cached.by ? cached : undefined;
    if (known) {
      const now = this.context.clock();
      requireUnexpired('the token', known.token.expires, now);
      if (now < known.token.staleAt) return known.token;
    }

    const isJwt = JWT.test(text);
    const issuer = isJwt ? this.#namedIn(text) : this.#introspecting(text, issuers);
    requireTrusted(issuer?.settings.name ?? BUILTIN_ISSUER, issuers);
    if (!issuer) return this.verifyOwnToken(text);

    const refused = this.#refused.get(hash);
    if (refused) throw refused;
    const pending = this.#pending.get(hash);
    if (pending?.by === issuer) return pending.result;
    const asking = isJwt ? issuer.verifyJwt(text) : issuer.introspect(text, !known && isSuspect());
    const result = this.#remember(hash, issuer, asking, !isJwt);
    this.#pending.set(hash, { by: issuer, result });
    return result;
  }

  async close(): Promise<void> {
    const issuers = [...this.#outside.values()];
    this.#outside = new Map();
    await Promise.all(issuers.map((issuer) => issuer.close()));
  }

  async #remember(
    hash: string,
    by: ExternalIssuer,
    asking: Promise<AccessToken>,
    costly: boolean,
  ): Promise<AccessToken> {
    try {
      const token = await asking;
      this.#verified.set(hash, { token, by });
      return token;
    } catch (error) {
      if (error instanceof Refusal && error.reason === 'bad_credential') {
        this.#verified.delete(hash);
        if (costly) this.#refused.set(hash, error);
      }
      throw error;
    } finally {
      this.#pending.delete(hash);
    }
  }

  /** The unverified `iss` only chooses among configured issuers. Nothing stands for the built-in one. */
  #namedIn(jwt: string): ExternalIssuer | undefined {
    let named: unknown;
    try {
      named = decodeJwt(jwt).iss;
    } catch {
      throw badCredential('the token is malformed');
    }
    if (named === this.#publicUrl) return undefined;
    const issuer = [...this.#outside.values()].find(({ settings }) => settings.issuer === named);
    if (issuer) return issuer;
    throw badCredential('the token is not from a trusted issuer', {
      detail: typeof named === 'string' ? `its iss is ${quote(named)}` : 'it has no iss',
      fix: 'add it under `issuers`, spelled exactly as in the token',
    });
  }

  #introspecting(text: string, trusted: ReadonlySet<string>): ExternalIssuer {
    const candidates = MAY_BE_OPAQUE.test(text)
      ? [...this.#outside.values()].filter(({ settings }) => trusted.has(settings.name))
      : [];
    const issuer = candidates.find(
      ({ settings: { introspection } }) => introspection && text.startsWith(introspection.prefix ?? ''),
    );
    if (issuer) return issuer;
    const unasked = candidates.find(({ settings }) => !settings.introspection)?.settings.name;
    throw badCredential('the bearer token is neither a known key nor a token from a trusted issuer', {
      fix: unasked && `if it is an opaque token from ${unasked}, set issuers.${unasked}.introspection`,
    });
  }
}

export function requireTrusted(issuer: string, trusted: ReadonlySet<string>): void {
  if (trusted.has(issuer)) return;
  throw badCredential('tokens from this issuer are not accepted here', {
    detail: `the token is from ${issuer}; accepted: ${[...trusted].join(', ') || 'none'}`,
    fix: `give a caller a credential at ${issuer}, and list it in the agent's \`issuers\` if that is set`,
  });
}
