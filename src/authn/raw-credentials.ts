import { quote, Refusal } from '../core/refusal.ts';
import type { AuthRequirements } from './auth-requirements.ts';
import { badCredential, sha256 } from './credential.ts';
import type { CertificateChain, Peer } from './peer.ts';

export interface AuthRequest {
  /** By lower-case name. Throws if the header is repeated. */
  header(name: string): string | undefined;
  /** Raw, with no `?`. */
  readonly query: string;
  readonly peer: Peer;
}

export interface RawApiKey {
  readonly in: 'header' | 'query' | 'cookie';
  readonly name: string;
  readonly hash: string;
}

/** A token, or an API key sent as one. */
export interface Bearer {
  readonly text: string;
  readonly hash: string;
}

/** The credentials on one request, none of them verified. */
export interface RawCredentials {
  /** Equal for the same credentials in the same places; empty when there are none. */
  readonly id: string;
  readonly keys: readonly RawApiKey[];
  readonly bearer: Bearer | undefined;
  readonly chain: CertificateChain | undefined;
}

const BEARER = /^bearer +/i;

export function readCredentials(
  request: AuthRequest,
  admission: AuthRequirements,
  chain: CertificateChain | undefined,
): RawCredentials {
  const keys: RawApiKey[] = [];
  const authorization = request.header('authorization');
  const prefix = authorization && BEARER.exec(authorization)?.[0];
  const text = prefix ? authorization.slice(prefix.length) : undefined;
  const bearer = text === undefined ? undefined : { text, hash: hashHeader(text) };
  if (authorization && !bearer && !admission.keyHeaders.includes('authorization')) {
    throw badCredential('the Authorization header must be "Bearer" followed by a token or key');
  }

  for (const name of admission.keyHeaders) {
    const value = bearer && name === 'authorization' ? undefined : request.header(name);
    if (value) keys.push({ in: 'header', name, hash: hashHeader(value) });
  }
  if (request.query !== '' && admission.credentialQuery.size > 0) readQuery(request.query, admission, keys);
  if (admission.credentialCookies.size > 0) readCookies(request.header('cookie') ?? '', admission, keys);

  let id = bearer?.hash ?? '';
  if (chain) id += `\n${chain.id}`;
  for (const key of keys) id += `\n${key.in} ${key.name} ${key.hash}`;
  return { id, keys, bearer, chain };
}

/** Node gives a header's bytes as Latin-1, and the operator hashed the bytes. */
function hashHeader(value: string): string {
  return sha256(Buffer.from(value, 'latin1'));
}

function readQuery(query: string, { credentialQuery }: AuthRequirements, keys: RawApiKey[]): void {
  for (const [name, value] of new URLSearchParams(query)) {
    if (value && credentialQuery.has(name)) addOnce(keys, { in: 'query', name, hash: sha256(value) });
  }
}

function readCookies(header: string, { credentialCookies }: AuthRequirements, keys: RawApiKey[]): void {
  for (const cookie of header.split(';')) {
    const equals = cookie.indexOf('=');
    const name = cookie.slice(0, Math.max(equals, 0)).trim();
    if (!credentialCookies.has(name)) continue;
    const value = cookie.slice(equals + 1).replace(/^[ \t]*"(.*)"[ \t]*$/, '$1');
    if (value) addOnce(keys, { in: 'cookie', name, hash: hashHeader(value) });
  }
}

function addOnce(keys: RawApiKey[], key: RawApiKey): void {
  if (keys.some((other) => other.in === key.in && other.name === key.name)) {
    throw new Refusal('invalid_request', `the API key ${quote(key.name)} is given twice; send it once`);
  }
  keys.push(key);
}
