import { lookup } from 'node:dns/promises';
import type { IncomingHttpHeaders } from 'node:http';
import { isIP, type LookupFunction } from 'node:net';
import { createSecureContext } from 'node:tls';
import { Agent } from 'undici';
import { besideSystemRoots } from '../config/tls-files.ts';
import { formatDuration } from '../core/clock.ts';
import { type FetchResult, fetchStart } from '../core/fetch.ts';
import type { Resolver } from '../core/network.ts';
import { messageOf, Refusal } from '../core/refusal.ts';
import { HostGuard, hostOf } from './hosts.ts';

/** A long reply is cut, not refused: the notification did arrive, and a failure would have it sent again. */
const MAX_REPLY_BYTES = 64 * 1024;

export interface WebhookClientSettings {
  readonly privateHosts: readonly string[];
  readonly ca: string | undefined;
  readonly timeoutMs: number;
}

export interface WebhookReply {
  readonly status: number;
  readonly headers: Readonly<Record<string, string>>;
  readonly body: Buffer;
}

/** Calls webhooks that are on an org's list. It connects only to addresses that it has just checked. */
export class WebhookClient {
  readonly settings: WebhookClientSettings;
  readonly #guard: HostGuard;
  readonly #resolveListed: Resolver;
  readonly #lookups = new Map<string, Promise<readonly string[]>>();
  readonly #agent: Agent;

  constructor(settings: WebhookClientSettings, resolver: Resolver | undefined) {
    const { privateHosts, ca, timeoutMs } = settings;
    this.settings = settings;
    this.#guard = new HostGuard(privateHosts, resolver);
    // A private name may be known only to the hosts file or through a search domain.
    this.#resolveListed = resolver ?? (async (host) => (await lookup(host, { all: true })).map((one) => one.address));
    const secureContext = ca === undefined ? undefined : createSecureContext({ ca: besideSystemRoots(ca) });
    this.#agent = new Agent({
      allowH2: false,
      headersTimeout: 0,
      bodyTimeout: 0,
      connect: { lookup: this.#lookup, autoSelectFamily: true, secureContext, timeout: timeoutMs },
    });
  }

  /** An IP address or localhost can be in a listed URL only because the operator wrote it there. */
  async check(url: URL): Promise<void> {
    const host = hostOf(url);
    if (isIP(host) === 0 && !this.#guard.lists(host)) await this.#addressesOf(host);
  }

  async send(url: URL, method: string, headers: IncomingHttpHeaders, body: Buffer | null): Promise<WebhookReply> {
    const { timeoutMs } = this.settings;
    const signal = AbortSignal.timeout(timeoutMs);
    try {
      const request = { origin: url.origin, path: url.pathname + url.search, method, headers, body, signal };
      const reply = await fetchStart(this.#agent, request, MAX_REPLY_BYTES);
      if (reply.status >= 300 && reply.status < 400) {
        throw new Refusal('agent_bad_reply', 'the webhook answered with a redirect, which is not followed');
      }
      return { ...reply, headers: headersForAgent(reply.headers) };
    } catch (error) {
      if (error instanceof Refusal) throw error;
      const options = { detail: `${url.host}: ${messageOf(error)}`, cause: error };
      if (!signal.aborted) throw new Refusal('agent_unreachable', 'the webhook cannot be reached', options);
      throw new Refusal('agent_timeout', `the webhook did not answer in ${formatDuration(timeoutMs)}`, options);
    }
  }

  /** Lets deliveries under way finish. */
  async close(): Promise<void> {
    if (!this.#agent.closed && !this.#agent.destroyed) await this.#agent.close();
  }

  readonly #lookup: LookupFunction = (name, _options, done) => {
    this.#addressesOf(name.replace(/\.$/, '')).then(
      (addresses) =>
        done(
          null,
          addresses.map((address) => ({ address, family: isIP(address) })),
        ),
      (error: Error) => done(error, []),
    );
  };

  /** Hosts come from the orgs' lists, and each has one look-up at a time, so callers cannot multiply them. */
  #addressesOf(host: string): Promise<readonly string[]> {
    const pending = this.#lookups.get(host) ?? this.#resolve(host).finally(() => this.#lookups.delete(host));
    this.#lookups.set(host, pending);
    return pending;
  }

  async #resolve(host: string): Promise<readonly string[]> {
    if (host === 'localhost') return ['127.0.0.1', '::1'];
    if (this.#guard.lists(host)) return this.#resolveListed(host);
    return this.#guard.check(host).catch((error: unknown) => {
      throw new Refusal('webhook_not_allowed', "the webhook's host does not lead to a public address", {
        detail: messageOf(error),
        fix: `add ${host} to relay.privateHosts if it is meant to be private`,
      });
    });
  }
}

/** The reply is served from the gateway's origin, so a partner's HTML and cookies must not pass. */
function headersForAgent(headers: FetchResult['headers']): Record<string, string> {
  const json = /^application\/json\b/i.test(String(headers['content-type']));
  const retryAfter = headers['retry-after'];
  return {
    'content-type': json ? 'application/json' : 'text/plain; charset=utf-8',
    'x-content-type-options': 'nosniff',
    ...(typeof retryAfter === 'string' && { 'retry-after': retryAfter }),
  };
}
