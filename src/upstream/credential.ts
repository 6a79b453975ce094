import { z } from 'zod';
import type { OAuthClientConfig } from '../config/schema/upstream.ts';
import { headerValue } from '../config/schema/values.ts';
import { MINUTE, SECOND } from '../core/clock.ts';
import { type FetchResult, fetchSmall } from '../core/fetch.ts';
import { parseObject } from '../core/json.ts';
import { asRefusal, messageOf, Refusal } from '../core/refusal.ts';
import { rejectedGateway } from './errors.ts';
import { replaceHeader } from './headers.ts';
import type { UpstreamOptions, UpstreamSettings } from './settings.ts';

/** The gateway's own credential for an agent. */
export interface UpstreamCredential {
  /** Returns the headers with the credential added. Rejects with a refusal if a token cannot be fetched. */
  addTo(headers: readonly string[]): Promise<readonly string[]>;
  /** Called when the agent has rejected the credential. */
  invalidate(): void;
}

export function credentialFor(settings: UpstreamSettings, options: UpstreamOptions): UpstreamCredential {
  const { auth } = settings;
  if (typeof auth !== 'object') return { addTo: async (headers) => headers, invalidate() {} };
  if ('tokenUrl' in auth) return new ClientCredentials(auth, settings, options);
  const name = auth.header.toLowerCase();
  return { addTo: async (headers) => replaceHeader(headers, name, auth.value), invalidate() {} };
}

/** The least time between token requests, however many calls fail meanwhile. */
const COOLDOWN_MS = SECOND;
const DEFAULT_LIFETIME_MS = 5 * MINUTE;

const tokenResponse = z.object({
  access_token: headerValue,
  expires_in: z.coerce.number().positive().optional().catch(undefined),
});
/** Only the code is kept, since a description may repeat what was sent. */
const errorResponse = z.object({ error: z.string().regex(/^\w{1,64}$/) });

/** A bearer token by client_credentials (RFC 6749, section 4.4), renewed in the background before it expires. */
class ClientCredentials implements UpstreamCredential {
  readonly #client: OAuthClientConfig;
  readonly #settings: UpstreamSettings;
  readonly #options: UpstreamOptions;
  #header = '';
  #renewAt = 0;
  #expiresAt = 0;
  #requestedAt = 0;
  /** The latest token request. Calls share it while it runs, and share its failure during the cooldown. */
  #request: Promise<void> | undefined;
  #running = false;

  constructor(client: OAuthClientConfig, settings: UpstreamSettings, options: UpstreamOptions) {
    this.#client = client;
    this.#settings = settings;
    this.#options = options;
  }

  async addTo(headers: readonly string[]): Promise<string[]> {
    const now = this.#options.clock();
    if (now >= this.#renewAt && !this.#running && Math.abs(now - this.#requestedAt) >= COOLDOWN_MS) this.#renew(now);
    if (now >= this.#expiresAt) await this.#request;
    return replaceHeader(headers, 'authorization', this.#header);
  }

  invalidate(): void {
    this.#renewAt = 0;
    this.#expiresAt = 0;
  }

  #renew(now: number): void {
    const { log, clock } = this.#options;
    this.#running = true;
    this.#request = this.#fetchToken(now).finally(() => {
      this.#running = false;
      this.#requestedAt = clock();
    });
    this.#request.catch((error: unknown) => {
      log.warn({ agent: this.#settings.agent, cause: asRefusal(error).options.detail }, 'no token for the agent');
    });
  }

  async #fetchToken(now: number): Promise<void> {
    const url = new URL(this.#client.tokenUrl);
    const where = url.origin + url.pathname;
    const { status, body } = await this.#post(url).catch((error: unknown) => {
      throw this.#unavailable(`${where}: ${messageOf(error)}`);
    });
    if (status >= 500 || status === 429) throw this.#unavailable(`${where} answered ${status}`);
    const json = parseObject(body.toString());
    const token = tokenResponse.safeParse(json).data;
    if (status !== 200 || token === undefined) {
      const code = errorResponse.safeParse(json).data?.error ?? 'with no token';
      throw rejectedGateway(this.#settings, `${where} answered ${status} ${code}`);
    }
    const lifetime = token.expires_in === undefined ? DEFAULT_LIFETIME_MS : token.expires_in * SECOND;
    this.#header = `Bearer ${token.access_token}`;
    this.#renewAt = now + lifetime * 0.75;
    this.#expiresAt = now + lifetime * 0.95;
  }

  #post(url: URL): Promise<FetchResult> {
    const { clientId, clientSecret, clientAuth, scopes, audience, resource } = this.#client;
    const fields = { grant_type: 'client_credentials', scope: scopes.join(' '), audience, resource };
    const form = new URLSearchParams();
    for (const [name, value] of Object.entries(fields)) if (value) form.set(name, value);
    const headers = ['content-type', 'application/x-www-form-urlencoded', 'accept', 'application/json'];
    if (clientAuth === 'post') {
      form.set('client_id', clientId);
      form.set('client_secret', clientSecret);
    } else {
      headers.push('authorization', `Basic ${btoa([clientId, clientSecret].map(encodeURIComponent).join(':'))}`);
    }
    const { tokenCa, tls, timeouts } = this.#settings;
    return fetchSmall(url.origin, {
      path: url.pathname + url.search,
      headers,
      body: form.toString(),
      // With the client certificate, an issuer can bind the token to it (RFC 8705).
      connect: { ca: tokenCa, cert: tls.cert, key: tls.key },
      timeoutMs: timeouts.issuer,
    });
  }

  #unavailable(detail: string): Refusal {
    const { agent } = this.#settings;
    return new Refusal('issuer_unavailable', `the gateway cannot get its own token for ${agent}; retry in 1s`, {
      detail,
      fix: `check agents.${agent}.upstreamAuth.tokenUrl`,
      retryAfterSeconds: 1,
    });
  }
}
