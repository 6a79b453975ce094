import { type Config } from '../../config/config.ts';
import { quote, Refusal } from '../../core/refusal.ts';
import type { HttpRequest } from './request.ts';

const EXPOSED =
  'x-request-id, www-authenticate, retry-after, ratelimit, ratelimit-policy, etag, a2a-extensions, x-a2a-extensions, x-a2a-total-size';

/** Lets the configured origins read replies. Returns true if the request was a preflight, which is now answered. */
export function answerCors({ headers, method, response, record }: HttpRequest, origins: readonly string[]): boolean {
  response.commonHeaders.push('vary', 'origin');
  const { origin } = headers;
  if (origin === undefined || !origins.includes(origin)) return false;
  response.commonHeaders.push('access-control-allow-origin', origin, 'access-control-allow-credentials', 'true');
  if (method !== 'OPTIONS' || headers['access-control-request-method'] === undefined) {
    response.commonHeaders.push('access-control-expose-headers', EXPOSED);
    return false;
  }
  record.operation = 'Preflight';
  const allowed = ['access-control-allow-methods', 'GET, POST, PUT, PATCH, DELETE', 'access-control-max-age', '600'];
  const asked = headers['access-control-request-headers'];
  void response.send(204, asked ? [...allowed, 'access-control-allow-headers', asked] : allowed, '');
  return true;
}

/**
 * A page on any site can open a WebSocket or post a form with no preflight, and the browser adds its user's cookies
 * and certificate. The agent never sees `Origin`, so it cannot refuse such a request itself.
 */
export function checkOrigin({ headers, method, incoming }: HttpRequest, config: Config): void {
  const { origin } = headers;
  if (origin === undefined || config.cors?.origins.includes(origin)) return;
  const needsNoPreflight = method === 'POST' && !/^application\/(?:a2a\+)?json/i.test(headers['content-type'] ?? '');
  if (!needsNoPreflight && !incoming.upgrade) return;
  const ownHosts = [headers[':authority'] ?? headers.host, new URL(config.publicUrl).host];
  if (ownHosts.includes(origin.replace(/^https?:\/\//, ''))) return;
  throw new Refusal('not_allowed', `pages at ${quote(origin)} may not call this gateway`, {
    by: 'cors.origins',
    fix: 'add the origin to cors.origins',
  });
}
