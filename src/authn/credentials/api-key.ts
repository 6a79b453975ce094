import type { ApiKeyScheme, KeyScheme } from '../../a2a/security.ts';
import type { Config } from '../../config/config.ts';
import { credentialId } from '../../config/credential-id.ts';
import type { Problems } from '../../config/problems.ts';
import { quote, Refusal } from '../../core/refusal.ts';
import { attemptWith } from '../attempt.ts';
import type { AuthRequirements } from '../auth-requirements.ts';
import {
  BEARER_PREFIX,
  badCredential,
  hashHeader,
  indexCredentials,
  type Registration,
  requireUnexpired,
  sha256,
} from '../credential.ts';
import type { AuthRequest } from '../peer.ts';
import type { CredentialKind, RawCredential, VerifiedCredential, VerifyContext } from './kind.ts';

const GENERATED_KEY = /^a2ag_[\w-]{43}$/;

interface RawApiKey extends RawCredential {
  readonly scheme: KeyScheme;
  readonly hash: string;
  /** Whether it has the form of the gateway's own keys. Those are random, so an id made from one reveals nothing. */
  readonly isGenerated?: boolean;
}

/** Static keys, in the headers, query parameters and cookies that the card names. */
export class ApiKeys implements CredentialKind<RawApiKey> {
  /** Looking up a hash, and not the key itself, gives a timing attack no information about the key. */
  readonly byHash: ReadonlyMap<string, Registration>;

  constructor(config: Config, problems: Problems) {
    this.byHash = indexCredentials(config, problems, 'keys', (key) => key.sha256);
  }

  read(request: AuthRequest, { keyHeaders, credentialQuery, credentialCookies }: AuthRequirements): RawApiKey[] {
    const keys: RawApiKey[] = [];
    const add = (place: ApiKeyScheme['in'], name: string, value: string, hash = hashHeader(value)): void => {
      if (keys.some(({ scheme }) => scheme.kind === 'apiKey' && scheme.in === place && scheme.name === name)) {
        throw new Refusal('invalid_request', `the API key ${quote(name)} is given twice; send it once`);
      }
      keys.push({
        id: `${place} ${name} ${hash}`,
        scheme: { kind: 'apiKey', in: place, name },
        hash,
        isGenerated: GENERATED_KEY.test(value),
      });
    };
    for (const name of keyHeaders) {
      const value = request.header(name);
      if (value && !(name === 'authorization' && BEARER_PREFIX.test(value))) add('header', name, value);
    }
    for (const [name, value] of credentialQuery.size > 0 ? new URLSearchParams(request.query) : []) {
      if (value && credentialQuery.has(name)) add('query', name, value, sha256(value));
    }
    const cookies = credentialCookies.size > 0 ? request.header('cookie')?.split(';') : undefined;
    for (const [name, value] of cookies?.map(parseCookie) ?? []) {
      if (value && credentialCookies.has(name)) add('cookie', name, value);
    }
    return keys;
  }

  async verify({ scheme, hash, isGenerated }: RawApiKey, { clock }: VerifyContext): Promise<VerifiedCredential> {
    const registration = this.byHash.get(hash);
    if (!registration) {
      // The id shows the operator that a revoked key is still being tried.
      const attempt = isGenerated ? { credentialIds: [credentialId('keys', { sha256: hash })] } : undefined;
      throw badCredential('the API key is not valid', { attempt });
    }
    requireUnexpired('the API key', registration.expires, clock(), attemptWith(registration));
    return { ...registration, scheme, label: 'key' };
  }
}

export function parseCookie(cookie: string): [name: string, value: string] {
  const [name = '', value = ''] = cookie.split(/=(.*)/s);
  return [name.trim(), value.replace(/^[ \t]*"(.*)"[ \t]*$/, '$1')];
}
