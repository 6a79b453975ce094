import type { AuthRequest } from '../authn/peer.ts';
import { quote } from '../core/refusal.ts';

/** An error of RFC 6749 §5.2 or RFC 8707, other than a client that failed to authenticate. */
export class OAuthError extends Error {
  constructor(
    readonly code: 'invalid_request' | 'unsupported_grant_type' | 'invalid_scope' | 'invalid_target',
    message: string,
  ) {
    super(message);
  }
}

/** A well-formed client_credentials request, not yet authenticated. */
export interface TokenRequest {
  readonly clientId: string | undefined;
  /** `undefined` for tls_client_auth. */
  readonly secret: string | undefined;
  readonly scopes: readonly string[] | undefined;
  readonly resources: readonly string[];
}

export function parseTokenRequest(request: AuthRequest, body: Buffer): TokenRequest {
  if (!/^application\/x-www-form-urlencoded\s*(;|$)/i.test(request.header('content-type') ?? '')) {
    throw new OAuthError('invalid_request', 'the body must be application/x-www-form-urlencoded');
  }
  const form = new URLSearchParams(body.toString());
  // An empty parameter counts as left out (RFC 6749 §3.2).
  const one = (name: string): string | undefined => {
    const [value, another] = form.getAll(name);
    if (another !== undefined) throw new OAuthError('invalid_request', `${name} is given twice`);
    return value || undefined;
  };

  const grant = one('grant_type');
  if (grant === undefined) throw new OAuthError('invalid_request', 'grant_type is missing; send client_credentials');
  if (grant !== 'client_credentials') {
    throw new OAuthError('unsupported_grant_type', `${quote(grant)} is not supported; send client_credentials`);
  }
  const posted = { clientId: one('client_id'), secret: one('client_secret') };
  const basic = parseBasic(request.header('authorization'));
  if (one('client_assertion') !== undefined || (basic && posted.secret !== undefined)) {
    throw new OAuthError('invalid_request', 'use one of client_secret_basic, client_secret_post and tls_client_auth');
  }
  if (basic && (posted.clientId ?? basic.clientId) !== basic.clientId) {
    throw new OAuthError('invalid_request', 'client_id differs from the one in the Authorization header');
  }
  return {
    ...(basic ?? posted),
    scopes: one('scope')?.split(' ').filter(Boolean),
    resources: form.getAll('resource').filter(Boolean),
  };
}

/** Both halves are form-encoded before they are joined (RFC 6749 §2.3.1). */
function parseBasic(header: string | undefined): { clientId: string; secret: string } | undefined {
  if (!header) return undefined;
  const [, encoded = ''] = /^basic +(\S+)$/i.exec(header) ?? [];
  const [, clientId, secret] = /^([^:]*):(.*)$/s.exec(Buffer.from(encoded, 'base64').toString()) ?? [];
  if (clientId === undefined || secret === undefined) {
    throw new OAuthError('invalid_request', 'the Authorization header must be Basic, with the client id and secret');
  }
  const decode = (text: string): string => new URLSearchParams(`v=${text.replaceAll('&', '%26')}`).get('v') ?? '';
  return { clientId: decode(clientId), secret: decode(secret) };
}
