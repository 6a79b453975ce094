import type { Principal } from '../authn/principal.ts';
import { type Clock, MINUTE, SECOND } from '../core/clock.ts';
import type { SigningKeys } from './keys.ts';

/** Not `at+jwt`, so that an agent cannot use the token as an access token. */
const IDENTITY_TYPE = 'a2a-identity+jwt';
const LIFETIME = 5 * MINUTE;
/** An agent always gets a token with at least two minutes left. */
const REUSE = 3 * MINUTE;

interface Signed {
  readonly token: string;
  readonly publicUrl: string;
  readonly agent: string;
  readonly at: number;
}

/** Makes the `X-A2A-Identity` token, which tells an agent who is calling. */
export class IdentityTokens {
  /** By skill. A principal serves one agent, and skills come from its card, so these maps stay small. */
  readonly #signed = new WeakMap<Principal, Map<string | undefined, Signed>>();

  constructor(
    private readonly keys: SigningKeys,
    private readonly clock: Clock,
  ) {}

  async tokenFor(publicUrl: string, principal: Principal, agent: string, skill: string | undefined): Promise<string> {
    const now = this.clock();
    const bySkill = this.#signed.get(principal) ?? new Map<string | undefined, Signed>();
    const known = bySkill.get(skill);
    if (known?.agent === agent && known.publicUrl === publicUrl && known.at <= now && now < known.at + REUSE) {
      return known.token;
    }

    const iat = Math.floor(now / SECOND);
    const token = await this.keys.sign(IDENTITY_TYPE, {
      iss: publicUrl,
      aud: agent,
      sub: principal.caller.id,
      org: principal.caller.org,
      skill,
      scope: [...principal.scopes].join(' '),
      iat,
      exp: iat + LIFETIME / SECOND,
    });
    this.#signed.set(principal, bySkill.set(skill, { token, publicUrl, agent, at: now }));
    return token;
  }
}
