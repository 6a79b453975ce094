import { LRUCache } from 'lru-cache';
import type { Principal } from '../authn/principal.ts';
import { type Clock, MINUTE, SECOND } from '../core/clock.ts';
import type { SigningKeys } from './keys.ts';

/** Not `at+jwt`, so that an agent cannot use the token as an access token. */
const IDENTITY_TYPE = 'a2a-identity+jwt';
const LIFETIME = 5 * MINUTE;
/** An agent always gets a token with at least two minutes left. */
const REUSE = 3 * MINUTE;

interface Signed {
  readonly token: Promise<string>;
  readonly publicUrl: string;
  readonly agent: string;
  readonly at: number;
}

/** Makes the `X-A2A-Identity` token, which tells an agent who is calling. */
export class IdentityTokens {
  /** By skill. A principal serves one agent, and skills come from its card, so these maps stay small. */
  readonly #byPrincipal = new WeakMap<Principal, Map<string | undefined, Signed>>();
  /** A burst of calls, or a new access token for each call, gives one caller many principals. They share a signature. */
  readonly #byClaims = new LRUCache<string, Signed>({ max: 10_000 });

  constructor(
    private readonly keys: SigningKeys,
    private readonly clock: Clock,
  ) {}

  tokenFor(publicUrl: string, principal: Principal, agent: string, skill: string | undefined): Promise<string> {
    const now = this.clock();
    const bySkill = this.#byPrincipal.get(principal) ?? new Map<string | undefined, Signed>();
    const known = bySkill.get(skill);
    if (known?.agent === agent && known.publicUrl === publicUrl && isFresh(known, now)) return known.token;

    const { id: sub, org } = principal.caller;
    const claims = { iss: publicUrl, aud: agent, sub, org, skill, scope: [...principal.scopes].join(' ') };
    const key = JSON.stringify(claims);
    let signed = this.#byClaims.get(key);
    if (!signed || !isFresh(signed, now)) {
      const iat = Math.floor(now / SECOND);
      const token = this.keys.sign(IDENTITY_TYPE, { ...claims, iat, exp: iat + LIFETIME / SECOND });
      this.#byClaims.set(key, (signed = { token, publicUrl, agent, at: now }));
    }
    this.#byPrincipal.set(principal, bySkill.set(skill, signed));
    return signed.token;
  }
}

const isFresh = ({ at }: Signed, now: number): boolean => at <= now && now < at + REUSE;
