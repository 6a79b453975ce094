import type { IncomingHttpHeaders } from 'node:http';
import { isDeepStrictEqual } from 'node:util';
import type { Config } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import { readAuthorities } from '../config/tls-files.ts';
import { orgOf } from '../core/caller.ts';
import type { Clock } from '../core/clock.ts';
import type { Log } from '../core/log.ts';
import type { Resolver } from '../core/network.ts';
import { asRefusal, quote, Refusal } from '../core/refusal.ts';
import type { RecordStore, StoreWrite } from '../store/store.ts';
import { WebhookClient, type WebhookReply } from './webhook-client.ts';
import { headersToDeliver, isBodySigned } from './webhook-headers.ts';
import {
  isRelayId,
  newRelayId,
  putRecord,
  readRecord,
  recordKey,
  type WebhookOwner,
  type WebhookRecord,
} from './webhook-records.ts';
import { hintFor, parseWebhookUrl, webhookEntryCovers } from './webhook-urls.ts';

export type { WebhookOwner, WebhookReply };

/** `rejected`: the webhook answered with an error. `refused`: the gateway would not call it. `failed`: it could not. */
export type WebhookOutcome = 'delivered' | 'rejected' | 'refused' | 'failed';

export interface WebhookOptions {
  readonly log: Log;
  readonly clock: Clock;
  readonly resolver?: Resolver;
  readonly count: (outcome: WebhookOutcome) => void;
}

/** What an agent sent to `/hooks/<id>`. */
export interface Notification {
  readonly method: string;
  /** Raw, with no `?`. */
  readonly query: string;
  readonly headers: IncomingHttpHeaders;
  /** Called only once the id is known, since that is the only credential here. */
  readonly body: (owner: WebhookOwner) => Promise<Buffer>;
}

export interface DeliveryHooks {
  stillAllowed(owner: WebhookOwner): boolean;
  /** Puts back the ids that the caller chose. It is not called for a signed body. */
  restore(owner: WebhookOwner, body: Buffer): Promise<Buffer>;
  /** Rejects with a refusal if a signed body must not be delivered as it is. */
  checkSigned(owner: WebhookOwner, body: Buffer): Promise<void>;
}

/** Where relay URLs are served: this, and then the relay id. */
export const HOOKS = '/hooks/';
/** A record in use is written again once this share of its life has passed. */
const RENEW_AFTER = 1 / 30;

/** Runs when the config is compiled, so that a bad `relay.ca` stops a start and a changed one causes a reload. */
export function checkRelay(config: Config, problems: Problems): void {
  readAuthorities(config, config.relay.ca, ['relay', 'ca'], problems);
  for (const { name: org, webhooks } of config.registry.orgs) {
    for (const [index, entry] of webhooks.entries()) {
      if (!entry.replace(/\?.*/, '').includes('*')) continue;
      const advice = 'list each host, and end a path at its folder, which covers all below it';
      problems.add(config.at('orgs', org, 'webhooks', index), `a webhook entry takes no *; ${advice}`);
    }
  }
}

/** The webhook relay under one config. Agents call the gateway, and never an address that a caller chose. */
export class Webhooks {
  readonly #relayBase: string;
  readonly #client: WebhookClient;
  /** Deliveries under way, by org. */
  readonly #inFlight: Map<string, number>;

  /** Takes over the counts of `previous`, and its connections if their settings have not changed. */
  constructor(
    private readonly config: Config,
    private readonly records: RecordStore,
    private readonly options: WebhookOptions,
    previous?: Webhooks,
  ) {
    const { privateHosts, url = config.publicUrl } = config.relay;
    const ca = config.relay.ca && config.read(config.relay.ca, ['relay', 'ca'])?.toString();
    const settings = { privateHosts, ca, timeoutMs: config.timeouts.webhook };
    const old = previous && previous.#client;
    this.#client =
      old && isDeepStrictEqual(old.settings, settings) ? old : new WebhookClient(settings, options.resolver);
    if (old !== this.#client) void old?.close();
    this.#relayBase = url + HOOKS;
    this.#inFlight = previous ? previous.#inFlight : new Map();
  }

  /** Checks a caller's webhook. Returns the URL to give the agent, and the record to store before that. */
  async register(text: string, owner: WebhookOwner): Promise<{ url: string; write?: StoreWrite }> {
    const url = this.#requireListed(text, orgOf(owner.caller));
    await this.#client.check(url);
    if (this.config.agents[owner.agent]?.delivery === 'direct') return { url: url.href };
    const id = newRelayId();
    const record = { url: text, ...owner, savedAt: this.options.clock() };
    return { url: this.#relayBase + id, write: putRecord(id, record, this.config.timeouts.ownership) };
  }

  /** What callers gave for these URLs from an agent's reply. A relay URL whose record has expired becomes empty. */
  async original(urls: readonly string[]): Promise<string[]> {
    return Promise.all(
      urls.map(async (url) => {
        // The base URL is not compared, since it may have changed since the agent was given the URL.
        const at = url.lastIndexOf(HOOKS);
        const record = at === -1 ? undefined : await this.#find(url.slice(at + HOOKS.length));
        return record?.url ?? (url.startsWith(this.#relayBase) ? '' : url);
      }),
    );
  }

  async deliver(id: string, notification: Notification, hooks: DeliveryHooks): Promise<WebhookReply> {
    const { log, count } = this.options;
    let record: WebhookRecord | undefined;
    try {
      record = await this.#find(id);
      if (record === undefined) throw new Refusal('unknown_route', 'there is no such webhook');
      const reply = await this.#relay(record, notification, hooks);
      count(reply.status < 300 ? 'delivered' : 'rejected');
      this.#renew(id, record);
      return reply;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const { reason, message, options } = error;
      count(['unknown_route', 'webhook_not_allowed', 'overloaded'].includes(reason) ? 'refused' : 'failed');
      // Anyone can ask for an unknown id, and must not be able to fill the log that way.
      if (record !== undefined) {
        const facts = { caller: record.caller, agent: record.agent, reason, cause: options.detail ?? message };
        log.warn({ ...facts, fix: options.fix }, 'push notification not delivered');
      }
      throw error;
    }
  }

  async close(): Promise<void> {
    await this.#client.close();
  }

  #requireListed(text: string, org: string): URL {
    const url = parseWebhookUrl(text);
    const entries = this.config.registry.org(org)?.webhooks.map((entry) => new URL(entry)) ?? [];
    if (entries.some((entry) => webhookEntryCovers(entry, url))) return url;
    const hint = hintFor(url, entries);
    throw new Refusal('webhook_not_allowed', `this webhook at ${quote(url.origin)} is not on ${org}'s list${hint}`, {
      fix: `add it to orgs.${org}.webhooks`,
    });
  }

  async #find(id: string): Promise<WebhookRecord | undefined> {
    const [value] = isRelayId(id) ? await this.records.get([recordKey(id)]) : [];
    return value === undefined ? undefined : readRecord(id, value);
  }

  async #relay(record: WebhookRecord, notification: Notification, hooks: DeliveryHooks): Promise<WebhookReply> {
    const { method, query, headers } = notification;
    const { url: given, savedAt: _, ...owner } = record;
    const org = orgOf(owner.caller);
    // Agents of the 0.1 era test a webhook with a GET, and expect this token back as the body.
    const challenge = method === 'GET' ? new URLSearchParams(query).get('validationToken') : null;
    if (method !== 'POST' && challenge === null) throw new Refusal('unknown_route', 'a webhook takes only a POST');

    let body = method === 'POST' ? await notification.body(owner) : null;
    if (body !== null && isBodySigned(headers)) await hooks.checkSigned(owner, body);
    else if (body !== null) body = await hooks.restore(owner, body);
    // Nothing is awaited between these checks and the call, so no reload can come between them.
    if (!hooks.stillAllowed(owner)) {
      throw new Refusal('webhook_not_allowed', `${owner.caller} may no longer receive push notifications`);
    }
    const url = this.#requireListed(given, org);
    if (challenge !== null) url.search += `${url.search && '&'}validationToken=${encodeURIComponent(challenge)}`;
    return this.#withinLimit(org, () => this.#client.send(url, method, headersToDeliver(headers), body));
  }

  /** Deliveries are limited for each org, so that a slow receiver delays no other org. */
  async #withinLimit(org: string, send: () => Promise<WebhookReply>): Promise<WebhookReply> {
    const limit = this.config.limits.agentInFlight;
    const underWay = this.#inFlight.get(org) ?? 0;
    if (underWay >= limit) {
      const message = `${org} has its limit of ${limit} push notifications under way; retry in 1s`;
      throw new Refusal('overloaded', message, { by: 'limits.agentInFlight', retryAfterSeconds: 1 });
    }
    this.#inFlight.set(org, underWay + 1);
    try {
      return await send();
    } finally {
      this.#inFlight.set(org, (this.#inFlight.get(org) ?? 1) - 1);
    }
  }

  #renew(id: string, record: WebhookRecord): void {
    const { clock, log } = this.options;
    const { ownership } = this.config.timeouts;
    if (clock() - record.savedAt < ownership * RENEW_AFTER) return;
    this.records.apply([putRecord(id, { ...record, savedAt: clock() }, ownership)]).catch((error: unknown) => {
      log.warn({ caller: record.caller, cause: asRefusal(error).options.detail }, 'webhook record not renewed');
    });
  }
}
