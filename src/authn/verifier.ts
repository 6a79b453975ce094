import { BUILTIN_ISSUER } from '../config/config.ts';
import { ANONYMOUS } from '../core/caller.ts';
import { quote } from '../core/refusal.ts';
import type { AccessToken } from './access-token.ts';
import { type Account, badCredential, type Registration, requireUnexpired } from './credential.ts';
import type { RawApiKey, RawCredentials } from './raw-credentials.ts';
import { clientKey, type Trust } from './trust.ts';

/** Credentials that are all genuine and name one caller. No agent's requirements have been applied yet. */
export interface VerifiedCredentials {
  readonly account: Account;
  readonly keys: readonly RawApiKey[];
  /** Whether an API key came as a bearer token. */
  readonly bearerKey: boolean;
  readonly certificate: boolean;
  /** With only those scopes that the caller may still have. */
  readonly token: AccessToken | undefined;
  readonly label: string;
  /** When the first of them runs out. */
  readonly expires: number;
}

const NOBODY: Account = { caller: ANONYMOUS, scopes: new Set() };

/** Verifies what needs no issuer: keys and the certificate. */
export function verifyLocally({ keys, bearer, chain }: RawCredentials, trust: Trust, now: number): VerifiedCredentials {
  const bearerKey = bearer !== undefined && trust.keys.has(bearer.hash);
  const found = [...keys, ...(bearerKey ? [bearer] : [])].map(({ hash }) => {
    const key = trust.keys.get(hash);
    if (!key) throw badCredential('the API key is not valid');
    requireUnexpired('the API key', key.expires, now);
    return key;
  });
  const label = [chain && 'certificate', found.length > 0 && 'key'].filter(Boolean).join('+') || 'none';
  if (chain) found.push(trust.certificates.verify(chain, now));
  const { account, expires } = found.reduce(together, { account: NOBODY, expires: Number.POSITIVE_INFINITY });
  return { account, expires, keys, bearerKey, certificate: chain !== undefined, token: undefined, label };
}

/** Adds a token that its issuer has vouched for. */
export function withToken(
  proof: VerifiedCredentials,
  token: AccessToken,
  { chain }: RawCredentials,
  trust: Trust,
  now: number,
): VerifiedCredentials {
  if (token.boundTo !== undefined && token.boundTo !== chain?.fingerprint) {
    throw badCredential(`the token is bound to a client certificate, but came with ${chain ? 'another' : 'none'}`);
  }
  const isOwn = token.issuer === BUILTIN_ISSUER;
  const holder = isOwn ? ownHolder(token, proof, trust) : outsideHolder(token, trust);
  requireUnexpired('the token', Math.min(token.expires, holder.expires), now);

  const { account, expires } = together(proof, holder);
  const scopes = isOwn ? new Set([...token.scopes].filter((scope) => account.scopes.has(scope))) : token.scopes;
  return {
    ...proof,
    account,
    token: { ...token, scopes },
    label: `${proof.account === NOBODY ? '' : `${proof.label}+`}token:${token.issuer}`,
    expires: Math.min(expires, token.expires),
  };
}

/** A built-in token lasts only as long as the secret that got it, or else the certificate that it is bound to. */
function ownHolder({ client, secret, boundTo }: AccessToken, proof: VerifiedCredentials, trust: Trust): Registration {
  const holder = secret === undefined ? boundTo !== undefined && proof : trust.secrets.get(secret);
  if (holder && holder.account.caller.id === client) return holder;
  throw badCredential('the token has been revoked', { detail: `${client} no longer has the credential that got it` });
}

function outsideHolder({ issuer, client }: AccessToken, trust: Trust): Registration {
  const holder = trust.clients.get(clientKey(issuer, client));
  if (holder) return holder;
  throw badCredential("the token's client is not a known caller", {
    fix: `add { issuer: ${issuer}, subject: ${quote(client)} } to a caller's \`tokens\``,
  });
}

function together(first: Registration, second: Registration): Registration {
  if (first.account !== NOBODY && first.account !== second.account) {
    throw badCredential('these credentials belong to different callers', {
      detail: `${first.account.caller.id} and ${second.account.caller.id}`,
    });
  }
  return { account: second.account, expires: Math.min(first.expires, second.expires) };
}
