import type { AuthRequirements } from '../../authn/auth-requirements.ts';
import { hashHeader, sha256 } from '../../authn/credential.ts';
import { type ApiKeys, parseCookie } from '../../authn/credentials/api-key.ts';
import type { Agent } from '../snapshot.ts';

/** An API key or client secret that the gateway generated. */
const GENERATED_SECRET = /a2a[gs]_[\w-]{43}/;

type Place = 'credentialHeaders' | 'credentialCookies' | 'credentialQuery';

/**
 * Removes the gateway's credentials from a request before an agent gets it. A caller may send more than the one that
 * this agent's card asks for: a browser or a shared HTTP client also adds the key that is meant for another agent.
 */
export class CredentialFilter {
  /** `anyAgent` has the places that any card names. While some card is unread, a key could be in any place. */
  constructor(
    private readonly keys: ApiKeys,
    private readonly anyAgent: AuthRequirements | undefined,
  ) {}

  /** What is left of a header's value. */
  header(name: string, value: string | undefined, agent: Agent): string | undefined {
    if (value === undefined) return undefined;
    if (name !== 'cookie') return this.#mustRemove(agent, 'credentialHeaders', name, value) ? undefined : value;
    const kept = value
      .split(';')
      .filter((cookie) => !this.#mustRemove(agent, 'credentialCookies', ...parseCookie(cookie)));
    return kept.join(';').trim() || undefined;
  }

  query(query: string, agent: Agent): string {
    if (query === '') return query;
    const isCredential = (pair: string): boolean =>
      [...new URLSearchParams(pair)].some(([name, value]) => this.#mustRemove(agent, 'credentialQuery', name, value));
    return query
      .split('&')
      .filter((pair) => !isCredential(pair))
      .join('&');
  }

  #mustRemove({ auth, settings }: Agent, place: Place, name: string, value: string): boolean {
    if (auth[place].has(name)) return settings.upstreamAuth !== 'passthrough';
    if (GENERATED_SECRET.test(value)) return true;
    // This agent may use the same name as another for something of its own, so only a real key is removed.
    const hash = place === 'credentialQuery' ? sha256 : hashHeader;
    return (this.anyAgent?.[place].has(name) ?? true) && this.keys.byHash.has(hash(value));
  }
}
