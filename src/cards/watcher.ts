import { hash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import canonicalize from 'canonicalize';
import type { Card } from '../a2a/card.ts';
import type { Config } from '../config/config.ts';
import type { JsonObject } from '../core/json.ts';
import type { Log } from '../core/log.ts';
import { messageOf, Refusal } from '../core/refusal.ts';
import type { RecordStore, StoreWrite } from '../store/store.ts';
import { otherChanges, skillsChangedUnannounced, weakenings } from './compare.ts';
import { fetchCard, type HttpGet, readCardKey } from './fetch.ts';
import { parseCard } from './parse.ts';

export type CardChange = 'updated' | 'skills_without_version' | 'weaker_held' | 'fetch_failed';

export interface CardWatcherOptions {
  readonly records: RecordStore;
  readonly log: Log;
  readonly get: HttpGet;
  /** Called when `card` has changed. */
  readonly onChange: () => void;
  readonly count: (change: CardChange) => void;
}

/** How the agent's card differs from the one in force. */
export interface CardDiff {
  readonly agent: string;
  /** Whether a card waits for `card accept`. */
  readonly held: boolean;
  /** Why it is held. */
  readonly weaker: readonly string[];
  /** Its other changes. */
  readonly changes: readonly string[];
  /** Identifies the held card together with these differences. */
  readonly digest: string | undefined;
  readonly problem: string | undefined;
}

/** The held card is not the one that the operator reviewed, so it was not accepted. */
export class UnreviewedCardError extends Error {}

/** The accepted card in the store. It is stored unparsed, because the result of parsing depends on the config. */
interface CardRecord {
  readonly source: JsonObject;
  /** The hash of the `cardKey` that verified it. */
  readonly pin: string | undefined;
}

type HeldCard = Pick<CardDiff, 'weaker' | 'changes'> & { readonly record: CardRecord };

const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 2000;

/** Refreshes one agent's card. A card with weaker security is held, not used, until the operator accepts it. */
export class CardWatcher {
  readonly #agent: string;
  readonly #key: string;
  /** The record with the digest that `diff` last returned, on any replica. */
  readonly #shownKey: string;
  readonly #options: CardWatcherOptions;
  #config: Config | undefined;
  #card: Card | undefined;
  #held: HeldCard | undefined;
  #problem: string | undefined;
  #retryMs = FIRST_RETRY_MS;
  #timer: NodeJS.Timeout | undefined;
  /** Refreshes and accepts run one at a time, so that a slow fetch cannot undo a later one. */
  #queue: Promise<unknown> = Promise.resolve();

  constructor(agent: string, options: CardWatcherOptions) {
    this.#agent = agent;
    this.#key = `card:${agent}`;
    this.#shownKey = `card-shown:${agent}`;
    this.#options = options;
  }

  /** The card in force: the same object until it changes. */
  get card(): Card | undefined {
    return this.#card;
  }

  /** Why the last refresh failed, if it did. It may name internal addresses, so callers must not see it. */
  get problem(): string | undefined {
    return this.#problem;
  }

  get held(): boolean {
    return this.#held !== undefined;
  }

  /** New settings apply to the card in force at once. Resolves after one attempt to refresh it, and never rejects. */
  async configure(config: Config): Promise<void> {
    this.#config = config;
    try {
      if (this.#card) this.#use(this.#parse(this.#card.source, config));
    } catch (error) {
      this.#logFailure(error);
    }
    await this.#refresh();
  }

  /** Fetches the card, and records that the held card, if there is one, has been shown. */
  async diff(): Promise<CardDiff> {
    await this.#refresh();
    const diff = this.#describe();
    if (diff.digest) await this.#options.records.apply([{ kind: 'put', key: this.#shownKey, value: diff.digest }]);
    return diff;
  }

  /**
   * Fetches the card, and puts the held card in force if it has this digest, by default the one that `diff` last
   * returned. Returns the difference that was accepted. Other replicas follow at their next refresh.
   */
  async accept(digest?: string): Promise<CardDiff> {
    await this.#refresh();
    return this.#enqueue(async () => {
      const { records, log, count } = this.#options;
      const [diff, held, config] = [this.#describe(), this.#held, this.#config];
      if (!held || !config) return diff;
      const reviewed = digest ?? (await records.get([this.#shownKey]))[0];
      if (reviewed !== diff.digest) {
        const cause = reviewed === undefined ? 'has not been reviewed' : 'has changed since it was reviewed';
        const fix = `review it with \`a2a-gateway card diff ${this.#agent}\``;
        throw new UnreviewedCardError(`nothing was accepted: the card of ${this.#agent} ${cause}; ${fix}`);
      }
      await records.apply([this.#put(held.record), { kind: 'delete', key: this.#shownKey }]);
      this.#held = undefined;
      log.warn({ agent: this.#agent, weaker: held.weaker }, 'a card that asks for less was accepted');
      count('updated');
      this.#use(this.#parse(held.record.source, config));
      return diff;
    });
  }

  close(): void {
    this.#config = undefined;
    clearTimeout(this.#timer);
  }

  #describe(): CardDiff {
    const { weaker = [], changes = [] } = this.#held ?? {};
    const digest = this.#held && digestOf(this.#held);
    return { agent: this.#agent, held: this.held, weaker, changes, digest, problem: this.#problem };
  }

  #enqueue<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(work);
    this.#queue = result.catch(() => undefined);
    return result;
  }

  #refresh(): Promise<void> {
    return this.#enqueue(async () => {
      const config = this.#config;
      if (!config) return;
      clearTimeout(this.#timer);
      try {
        await this.#reconcile(config);
        this.#problem = undefined;
      } catch (error) {
        if (this.#config) this.#logFailure(error);
      }
      if (this.#config) this.#schedule(this.#config.timeouts.cardRefresh);
    });
  }

  #schedule(refreshMs: number): void {
    const wait = this.#card ? refreshMs : Math.min(this.#retryMs, refreshMs);
    this.#retryMs = this.#card ? FIRST_RETRY_MS : Math.min(this.#retryMs * 2, LAST_RETRY_MS);
    this.#timer = setTimeout(() => void this.#refresh(), wait).unref();
  }

  async #reconcile(config: Config): Promise<void> {
    const { records, get } = this.#options;
    const key = await readCardKey({ config, agent: this.#agent });
    const pin = key && hash('sha256', key.export({ type: 'spki', format: 'der' }));
    const [fetched] = await Promise.allSettled([fetchCard(config, this.#agent, get)]);
    const [stored] = await records.get([this.#key]);
    // A reload has queued a refresh of its own, or the watcher was closed.
    if (this.#config !== config) return;

    if (fetched.status === 'rejected') {
      if (stored !== undefined) this.#useStored(JSON.parse(stored) as CardRecord, pin, config);
      throw fetched.reason;
    }
    const record = { source: fetched.value.source, pin };
    // If the store has lost the record, restore it from the card in force: the fetched card may be weaker.
    const first = this.#card ? { source: this.#card.source, pin: undefined } : record;
    const accepted = stored ?? (await records.claim(this.#key, JSON.stringify(first)));
    const baseline = this.#parse((JSON.parse(accepted) as CardRecord).source, config);
    const weaker = weakenings(baseline, fetched.value);
    if (weaker.length > 0) {
      this.#hold({ record, weaker, changes: otherChanges(baseline, fetched.value) });
    } else {
      if (accepted !== JSON.stringify(record)) await records.apply([this.#put(record)]);
      this.#held = undefined;
      this.#logUpdate(this.#card ?? baseline, fetched.value);
    }
    if (this.#config === config) this.#use(this.#held ? baseline : fetched.value);
  }

  /** If `cardKey` is set, the stored card is used only if that same key verified it. */
  #useStored(accepted: CardRecord, pin: string | undefined, config: Config): void {
    const isVerified = pin === undefined || pin === accepted.pin;
    if (isDeepStrictEqual(this.#held?.record, accepted)) this.#held = undefined;
    this.#use(isVerified ? this.#parse(accepted.source, config) : undefined);
  }

  #hold(held: HeldCard): void {
    if (!isDeepStrictEqual(held.weaker, this.#held?.weaker)) {
      this.#options.count('weaker_held');
      this.#options.log.warn(
        { agent: this.#agent, weaker: held.weaker, fix: `a2a-gateway card diff ${this.#agent}` },
        'the card asks for less than the accepted one, and is held until `card accept`',
      );
    }
    this.#held = held;
  }

  #logUpdate(before: Card, after: Card): void {
    if (isDeepStrictEqual(before.source, after.source)) return;
    const { log, count } = this.#options;
    const facts = { agent: this.#agent, version: after.version, changes: otherChanges(before, after) };
    count('updated');
    log.info(facts, 'card updated');
    if (!skillsChangedUnannounced(before, after)) return;
    count('skills_without_version');
    log.warn(facts, 'skills changed without a new card version');
  }

  #logFailure(error: unknown): void {
    const detail = error instanceof Refusal ? error.options.detail : undefined;
    const problem = detail === undefined ? messageOf(error) : `${messageOf(error)} (${detail})`;
    this.#options.count('fetch_failed');
    if (problem !== this.#problem) this.#options.log.warn({ agent: this.#agent, problem }, 'cannot refresh the card');
    this.#problem = problem;
  }

  #parse(source: JsonObject, config: Config): Card {
    return parseCard(source, { config, agent: this.#agent });
  }

  #put(record: CardRecord): StoreWrite {
    return { kind: 'put', key: this.#key, value: JSON.stringify(record) };
  }

  #use(card: Card | undefined): void {
    if (isDeepStrictEqual(card, this.#card)) return;
    this.#card = card;
    this.#options.onChange();
  }
}

/** Leaves out the signatures, because an agent that signs each response sends different ones for the same card. */
function digestOf({ record, weaker, changes }: HeldCard): string {
  return hash('sha256', canonicalize([{ ...record.source, signatures: undefined }, weaker, changes]) ?? '');
}
