import { Agent } from 'undici';
import { fetchWhole } from '../core/fetch.ts';
import { type JsonObject, parseObject } from '../core/json.ts';
import { quote } from '../core/refusal.ts';
import type { IssuerSettings } from './issuer-settings.ts';

const MAX_REPLY_BYTES = 1024 * 1024;
const MAX_CONNECTIONS = 16;

/** The issuer was reached, but gave no answer that can be used. */
export class IssuerResponseError extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

/** The calls that the gateway makes to one external issuer. Redirects are not followed. */
export class IssuerClient {
  readonly #dispatcher: Agent;

  constructor(private readonly settings: IssuerSettings) {
    const connect = { ca: settings.ca, timeout: settings.timeouts.issuer };
    this.#dispatcher = new Agent({ connect, connections: MAX_CONNECTIONS });
  }

  /** Its metadata and where that was found: by OpenID Connect Discovery, or else RFC 8414. */
  async discover(): Promise<{ url: string; metadata: JsonObject }> {
    const { issuer } = this.settings;
    const { origin, pathname } = new URL(issuer);
    const path = pathname.replace(/\/$/, '');
    const at = async (url: string): Promise<{ url: string; metadata: JsonObject }> => {
      const metadata = await this.fetch(url);
      if (metadata.issuer === issuer) return { url, metadata };
      throw new Error(`${url} names the issuer ${quote(String(metadata.issuer))}, but the config has ${issuer}`);
    };
    return at(`${origin}${path}/.well-known/openid-configuration`).catch((error: unknown) => {
      if (error instanceof IssuerResponseError) return at(`${origin}/.well-known/oauth-authorization-server${path}`);
      throw error;
    });
  }

  /** RFC 7662. The id and secret are form-encoded before they go into the header (RFC 6749 §2.3.1). */
  introspect(url: string, client: { clientId: string; clientSecret: string }, token: string): Promise<JsonObject> {
    const basic = btoa(`${encodeURIComponent(client.clientId)}:${encodeURIComponent(client.clientSecret)}`);
    const headers = { authorization: `Basic ${basic}`, 'content-type': 'application/x-www-form-urlencoded' };
    return this.fetch(url, headers, new URLSearchParams({ token, token_type_hint: 'access_token' }).toString());
  }

  close(): Promise<void> {
    return this.#dispatcher.close();
  }

  /** A GET, or a POST if there is a body. */
  async fetch(url: string, headers: Record<string, string> = {}, body?: string): Promise<JsonObject> {
    const { origin, pathname, search } = new URL(url);
    const request = {
      origin,
      path: pathname + search,
      method: body === undefined ? 'GET' : 'POST',
      headers: { accept: 'application/json', ...headers },
      body,
      signal: AbortSignal.timeout(this.settings.timeouts.issuer),
    };
    const reply = await fetchWhole(this.#dispatcher, request, MAX_REPLY_BYTES);
    if (reply.status !== 200) throw new IssuerResponseError(`${url} answered ${reply.status}`, reply.status);
    const json = parseObject(new TextDecoder().decode(reply.body));
    if (json) return json;
    throw new IssuerResponseError(`${url} did not answer with a JSON object`, reply.status);
  }
}
