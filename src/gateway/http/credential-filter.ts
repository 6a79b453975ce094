import type { AuthRequirements } from '../../authn/auth-requirements.ts';
import { hashHeader, sha256 } from '../../authn/credential.ts';
import type { ApiKeys } from '../../authn/credentials/api-key.ts';
import type { Agent } from '../snapshot.ts';

/** An API key or client secret that the gateway generated. */
const GENERATED_SECRET = /a2a[gs]_[\w-]{43}/;

type Place = 'credentialHeaders' | 'credentialCookies' | 'credentialQuery';

/**
 * Removes the gateway's credentials from a request before an agent gets it. A caller may send more than the one that
 * this agent's card asks for: a browser or a shared HTTP client also adds the key that is meant for another agent.
 */
export class CredentialFilter {
  /** `anyAgent` has the places that any agent's card names. */
  constructor(
    private readonly keys: ApiKeys,
    private readonly anyAgent: AuthRequirements,
  ) {}

  /** What is left of a header's value. */
  header(name: string, value: string, agent: Agent): string | undefined {
    if (name !== 'cookie') return this.#mustRemove(agent, 'credentialHeaders', name, value) ? undefined : value;
    const kept = value.split(';').filter((cookie) => {
      const [key = '', text = ''] = cookie.split(/=(.*)/s);
      return !this.#mustRemove(agent, 'credentialCookies', key.trim(), text.trim().replace(/^"(.*)"$/, '$1'));
    });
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
    return this.anyAgent[place].has(name) && this.keys.byHash.has(hash(value));
  }
}
