import type { IncomingHttpHeaders } from 'node:http';
import { isDeepStrictEqual } from 'node:util';
import type { Config } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import { readAuthorities } from '../config/tls-files.ts';
import { type Caller, orgOf } from '../core/caller.ts';
import type { Clock } from '../core/clock.ts';
import type { Log } from '../core/log.ts';
import type { Resolver } from '../core/network.ts';
import { asRefusal, quote, Refusal } from '../core/refusal.ts';
import type { RecordStore, StoreWrite } from '../store/store.ts';
import { WebhookClient, type WebhookReply } from './webhook-client.ts';
import { bodyIsSealed, headersToDeliver } from './webhook-headers.ts';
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
  readonly body: () => Promise<Buffer>;
}

export interface DeliveryHooks {
  stillAllowed(owner: WebhookOwner): boolean;
  /** Puts back the ids that the caller chose. It is not called for a signed body. */
  restore(owner: WebhookOwner, body: Buffer): Promise<Buffer>;
}

interface State {
  readonly config: Config;
  readonly relayBase: string;
  readonly lists: ReadonlyMap<string, readonly URL[]>;
  readonly courier: WebhookClient;
}

/** Where relay URLs are served: this, and then the relay id. */
export const HOOKS = '/hooks/';
/** A record in use is written again once this share of its life has passed. */
const RENEW_AFTER = 1 / 30;

/** Belongs with the other compile steps, so that a bad `relay.ca` stops a start and a changed one causes a reload. */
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

/** Stands between agents and callers' webhooks, so that an agent never calls an address that a caller chose. */
export class Webhooks {
  readonly #records: RecordStore;
  readonly #options: WebhookOptions;
  /** Deliveries under way, by org. */
  readonly #inFlight = new Map<string, number>();
  #configured: State | undefined;

  constructor(records: RecordStore, options: WebhookOptions) {
    this.#records = records;
    this.#options = options;
  }

  configure(config: Config): void {
    const { privateHosts, url = config.publicUrl } = config.relay;
    const ca = config.relay.ca && config.read(config.relay.ca, ['relay', 'ca'])?.toString();
    const settings = { privateHosts, ca, timeoutMs: config.timeouts.webhook };
    const old = this.#configured?.courier;
    const courier =
      old && isDeepStrictEqual(old.settings, settings) ? old : new WebhookClient(settings, this.#options.resolver);
    const lists = new Map(
      config.registry.orgs.map(({ name, webhooks }) => [name, webhooks.map((entry) => new URL(entry))]),
    );
    this.#configured = { config, relayBase: url + HOOKS, lists, courier };
    // Its open connections were checked under the old settings.
    if (old !== courier) void old?.close();
  }

  /** Checks a caller's webhook, and returns the URL to give the agent. `changes` must be applied before it is. */
  async register(
    text: string,
    { caller, agent, skill, foreignTask }: Omit<WebhookOwner, 'caller'> & { readonly caller: Caller },
    changes: StoreWrite[],
  ): Promise<string> {
    const { config, courier, relayBase } = this.#state;
    const url = this.#listed(text, caller.org);
    await courier.check(url);
    if (config.agents[agent]?.delivery === 'direct') return url.href;
    const id = newRelayId();
    const record = { url: text, caller: caller.id, agent, skill, foreignTask, savedAt: this.#options.clock() };
    changes.push(putRecord(id, record, config.timeouts.ownership));
    return relayBase + id;
  }

  /** What callers gave for these URLs from an agent's reply. A relay URL whose record has expired becomes empty. */
  async original(urls: readonly string[]): Promise<string[]> {
    return Promise.all(
      urls.map(async (url) => {
        // Not by the whole base, which may have changed since the agent was given the URL.
        const at = url.lastIndexOf(HOOKS);
        const record = at === -1 ? undefined : await this.#find(url.slice(at + HOOKS.length));
        return record?.url ?? (url.startsWith(this.#state.relayBase) ? '' : url);
      }),
    );
  }

  async deliver(id: string, notification: Notification, hooks: DeliveryHooks): Promise<WebhookReply> {
    const { log, count } = this.#options;
    let record: WebhookRecord | undefined;
    try {
      record = await this.#find(id);
      if (record === undefined) throw new Refusal('unknown_route', 'there is no such webhook');
      const reply = await this.#relay(record, notification, hooks);
      count(reply.status < 300 ? 'delivered' : 'rejected');
      this.#renew(id, record);
      return reply;
    } catch (error) {
      const refusal = asRefusal(error);
      const { reason, message, options } = refusal;
      count(['unknown_route', 'webhook_not_allowed', 'overloaded'].includes(reason) ? 'refused' : 'failed');
      // Anyone can ask for an unknown id, and must not be able to fill the log that way.
      if (record !== undefined) {
        const facts = { caller: record.caller, agent: record.agent, reason, cause: options.detail ?? message };
        log.warn({ ...facts, fix: options.fix }, 'push notification not delivered');
      }
      throw refusal;
    }
  }

  async close(): Promise<void> {
    await this.#configured?.courier.close();
  }

  get #state(): State {
    if (this.#configured === undefined) throw new Error('Webhooks.configure has not been called');
    return this.#configured;
  }

  #listed(text: string, org: string): URL {
    const url = parseWebhookUrl(text);
    const entries = this.#state.lists.get(org) ?? [];
    if (entries.some((entry) => webhookEntryCovers(entry, url))) return url;
    const hint = hintFor(url, entries);
    throw new Refusal('webhook_not_allowed', `this webhook at ${quote(url.origin)} is not on ${org}'s list${hint}`, {
      fix: `add it to orgs.${org}.webhooks`,
    });
  }

  async #find(id: string): Promise<WebhookRecord | undefined> {
    const [value] = isRelayId(id) ? await this.#records.get([recordKey(id)]) : [];
    return value === undefined ? undefined : readRecord(id, value);
  }

  async #relay(record: WebhookRecord, notification: Notification, hooks: DeliveryHooks): Promise<WebhookReply> {
    const { method, query, headers } = notification;
    const { url: given, savedAt: _, ...owner } = record;
    const org = orgOf(owner.caller);
    // Agents of the 0.1 era test a webhook with a GET, and expect this token back as the body.
    const challenge = method === 'GET' ? new URLSearchParams(query).get('validationToken') : null;
    if (method !== 'POST' && challenge === null) throw new Refusal('unknown_route', 'a webhook takes only a POST');

    let body = method === 'POST' ? await notification.body() : null;
    if (body !== null && !bodyIsSealed(headers)) body = await hooks.restore(owner, body);
    // Nothing is awaited between these checks and the call, so no reload can come between them.
    if (!hooks.stillAllowed(owner)) {
      throw new Refusal('webhook_not_allowed', `${owner.caller} may no longer receive push notifications`);
    }
    const url = this.#listed(given, org);
    if (challenge !== null) url.search += `${url.search && '&'}validationToken=${encodeURIComponent(challenge)}`;
    return this.#counted(org, () => this.#state.courier.send(url, method, headersToDeliver(headers), body));
  }

  /** A slow receiver then holds up only its own org. */
  async #counted(org: string, send: () => Promise<WebhookReply>): Promise<WebhookReply> {
    const limit = this.#state.config.limits.agentInFlight;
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
    const { clock, log } = this.#options;
    const { ownership } = this.#state.config.timeouts;
    if (clock() - record.savedAt < ownership * RENEW_AFTER) return;
    this.#records.apply([putRecord(id, { ...record, savedAt: clock() }, ownership)]).catch((error: unknown) => {
      log.warn({ caller: record.caller, cause: asRefusal(error).options.detail }, 'webhook record not renewed');
    });
  }
}
