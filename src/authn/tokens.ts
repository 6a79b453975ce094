import { isDeepStrictEqual } from 'node:util';
import { decodeJwt } from 'jose';
import { BUILTIN_ISSUER } from '../config/config.ts';
import { quote } from '../core/refusal.ts';
import type { AccessToken } from './access-token.ts';
import { badCredential } from './credential.ts';
import { ExternalIssuer, type IssuerContext } from './external-issuer.ts';
import type { IssuerSettings } from './issuer-settings.ts';
import type { Bearer } from './raw-credentials.ts';

/** Throws a refusal unless the built-in issuer signed this as an access token. */
export type VerifyOwnToken = (text: string) => Promise<AccessToken>;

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

/** Sends each token to the one issuer that can verify it. */
export class TokenVerifier {
  readonly outside: ReadonlyMap<string, ExternalIssuer>;

  /** An issuer whose settings have not changed keeps its keys and its tokens, so a reload is safe during an outage. */
  constructor(
    private readonly publicUrl: string,
    issuers: readonly IssuerSettings[],
    private readonly context: IssuerContext & { readonly verifyOwnToken: VerifyOwnToken },
    previous: TokenVerifier | undefined,
  ) {
    const { clock, log } = context;
    this.outside = new Map(
      issuers.map((settings) => {
        const kept = previous?.outside.get(settings.name);
        const same = kept && isDeepStrictEqual(kept.settings, settings);
        return [settings.name, same ? kept : new ExternalIssuer(settings, { clock, log })];
      }),
    );
    for (const [name, issuer] of previous?.outside ?? []) if (this.outside.get(name) !== issuer) void issuer.close();
  }

  async verify({ text, hash }: Bearer, { issuers, isSuspect }: TokenContext): Promise<AccessToken> {
    const isJwt = JWT.test(text);
    const issuer = isJwt ? this.#namedIn(text) : this.#introspecting(text, issuers);
    requireTrusted(issuer?.settings.name ?? BUILTIN_ISSUER, issuers);
    return issuer ? issuer.verify(text, hash, isJwt, isSuspect) : this.context.verifyOwnToken(text);
  }

  async close(): Promise<void> {
    await Promise.all([...this.outside.values()].map((issuer) => issuer.close()));
  }

  /** The unverified `iss` only chooses among configured issuers. Nothing stands for the built-in one. */
  #namedIn(jwt: string): ExternalIssuer | undefined {
    let named: unknown;
    try {
      named = decodeJwt(jwt).iss;
    } catch {
      throw badCredential('the token is malformed');
    }
    if (named === this.publicUrl) return undefined;
    const issuer = [...this.outside.values()].find(({ settings }) => settings.issuer === named);
    if (issuer) return issuer;
    throw badCredential('the token is not from a trusted issuer', {
      detail: typeof named === 'string' ? `its iss is ${quote(named)}` : 'it has no iss',
      fix: 'add it under `issuers`, spelled exactly as in the token',
    });
  }

  #introspecting(text: string, trusted: ReadonlySet<string>): ExternalIssuer {
    const candidates = MAY_BE_OPAQUE.test(text)
      ? [...this.outside.values()].filter(({ settings }) => trusted.has(settings.name))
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
