import { z } from 'zod';
import type { OAuthClientConfig } from '../config/schema/upstream.ts';
import { headerValue } from '../config/schema/values.ts';
import { type Clock, MINUTE, SECOND } from '../core/clock.ts';
import { type FetchResult, fetchSmall } from '../core/fetch.ts';
import type { Log } from '../core/log.ts';
import { asRefusal, messageOf, Refusal } from '../core/refusal.ts';
import { rejectedGateway } from './errors.ts';
import { replaceHeader } from './headers.ts';
import type { UpstreamSettings } from './settings.ts';

/** What the gateway shows the agent. */
export interface UpstreamCredential {
  /** Returns a promise only if the credential has to be fetched first. */
  prepare(): Promise<void> | undefined;
  addTo(headers: readonly string[]): string[];
  /** The agent turned it down. */
  rejected(): void;
}

interface Options {
  readonly log: Log;
  readonly clock: Clock;
}

export function credentialFor(settings: UpstreamSettings, options: Options): UpstreamCredential {
  const { auth } = settings;
  const fixed = (addTo: UpstreamCredential['addTo']): UpstreamCredential => ({
    prepare: () => undefined,
    addTo,
    rejected: () => {},
  });
  if (typeof auth !== 'object') return fixed((headers) => headers.slice());
  if ('tokenUrl' in auth) return new ClientCredentials(auth, settings, options);
  const name = auth.header.toLowerCase();
  return fixed((headers) => replaceHeader(headers, name, auth.value));
}

/** The least time between token requests, however many calls fail meanwhile. */
const COOLDOWN_MS = SECOND;
const UNSTATED_LIFETIME_MS = 5 * MINUTE;

const granted = z.object({
  access_token: headerValue,
  expires_in: z.coerce.number().positive().optional().catch(undefined),
});
/** Only the code is kept, since a description may repeat what was sent. */
const denied = z.object({ error: z.string().regex(/^\w{1,64}$/) });

/** A bearer token by client_credentials (RFC 6749, section 4.4), renewed in the background before it expires. */
class ClientCredentials implements UpstreamCredential {
  readonly #client: OAuthClientConfig;
  readonly #settings: UpstreamSettings;
  readonly #options: Options;
  #header = '';
  #renewAt = 0;
  #expiresAt = 0;
  #askedAt = 0;
  /** The latest token request. Calls share it while it runs, and share its failure during the cooldown. */
  #request: Promise<void> | undefined;
  #running = false;

  constructor(client: OAuthClientConfig, settings: UpstreamSettings, options: Options) {
    this.#client = client;
    this.#settings = settings;
    this.#options = options;
  }

  prepare(): Promise<void> | undefined {
    const now = this.#options.clock();
    if (now < this.#renewAt) return undefined;
    if (!this.#running && Math.abs(now - this.#askedAt) >= COOLDOWN_MS) this.#renew(now);
    return now < this.#expiresAt ? undefined : this.#request;
  }

  addTo(headers: readonly string[]): string[] {
    return replaceHeader(headers, 'authorization', this.#header);
  }

  rejected(): void {
    this.#renewAt = 0;
    this.#expiresAt = 0;
  }

  #renew(now: number): void {
    const { log, clock } = this.#options;
    this.#running = true;
    this.#request = this.#fetchToken(now).finally(() => {
      this.#running = false;
      this.#askedAt = clock();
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
    const json = parseJson(body);
    const token = granted.safeParse(json).data;
    if (status !== 200 || token === undefined) {
      const code = denied.safeParse(json).data?.error ?? 'with no token';
      throw rejectedGateway(this.#settings, `${where} answered ${status} ${code}`);
    }
    const lifetime = token.expires_in === undefined ? UNSTATED_LIFETIME_MS : token.expires_in * SECOND;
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

/** A parser's error would quote the body, which may hold a token. */
function parseJson(body: Buffer): unknown {
  try {
    return JSON.parse(body.toString());
  } catch {
    return undefined;
  }
}
