import { hash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { Card } from '../a2a/card.ts';
import type { Config } from '../config/config.ts';
import type { JsonObject } from '../core/json.ts';
import type { Log } from '../core/log.ts';
import { messageOf, Refusal } from '../core/refusal.ts';
import type { RecordStore } from '../store/store.ts';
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
  /** Why it waits. */
  readonly weaker: readonly string[];
  /** What else comes with it. */
  readonly changes: readonly string[];
  readonly problem: string | undefined;
}

/** The accepted card, as replicas share it. It is kept unparsed, so that it follows the operator's settings. */
interface Accepted {
  readonly source: JsonObject;
  /** The hash of the `cardKey` that verified it. */
  readonly pin: string | undefined;
}

interface Held {
  readonly record: Accepted;
  readonly weaker: readonly string[];
  readonly changes: readonly string[];
}

const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 2000;

/** Keeps one agent's card fresh, and keeps a card that asks for less out of force until the operator accepts it. */
export class CardWatcher {
  readonly #agent: string;
  readonly #key: string;
  readonly #options: CardWatcherOptions;
  #config: Config | undefined;
  #card: Card | undefined;
  #held: Held | undefined;
  #problem: string | undefined;
  #retryMs = FIRST_RETRY_MS;
  #timer: NodeJS.Timeout | undefined;
  /** Refreshes and accepts take turns, so that a slow fetch cannot undo a later one. */
  #turn: Promise<unknown> = Promise.resolve();

  constructor(agent: string, options: CardWatcherOptions) {
    this.#agent = agent;
    this.#key = `card:${agent}`;
    this.#options = options;
  }

  /** The card in force: the same object until it changes. */
  get card(): Card | undefined {
    return this.#card;
  }

  /** Why the last refresh failed, if it did. For the operator alone. */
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
      if (this.#card) this.#enforce(this.#reread(this.#card.source, config));
    } catch (error) {
      this.#report(error);
    }
    await this.#refresh();
  }

  async diff(): Promise<CardDiff> {
    await this.#refresh();
    return this.#describe();
  }

  /** Puts the held card in force, and returns the difference that was accepted. Other replicas follow as they refresh. */
  async accept(): Promise<CardDiff> {
    // With a card already held there is no new fetch: what is accepted should be what `diff` showed.
    if (!this.#held) await this.#refresh();
    return this.#inTurn(async () => {
      const diff = this.#describe();
      if (!this.#held || !this.#config) return diff;
      const { record, weaker } = this.#held;
      await this.#save(record);
      this.#held = undefined;
      this.#options.log.warn({ agent: this.#agent, weaker }, 'a card that asks for less was accepted');
      this.#options.count('updated');
      this.#enforce(this.#reread(record.source, this.#config));
      return diff;
    });
  }

  close(): void {
    this.#config = undefined;
    clearTimeout(this.#timer);
  }

  #describe(): CardDiff {
    const { weaker = [], changes = [] } = this.#held ?? {};
    return { agent: this.#agent, held: this.held, weaker, changes, problem: this.#problem };
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(work);
    this.#turn = result.catch(() => undefined);
    return result;
  }

  #refresh(): Promise<void> {
    return this.#inTurn(async () => {
      const config = this.#config;
      if (!config) return;
      clearTimeout(this.#timer);
      try {
        await this.#reconcile(config);
        this.#problem = undefined;
      } catch (error) {
        if (this.#config) this.#report(error);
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
    // A reload has queued a refresh of its own, or the keeper was closed.
    if (this.#config !== config) return;

    if (fetched.status === 'rejected') {
      if (stored !== undefined) this.#fallBack(JSON.parse(stored) as Accepted, pin, config);
      throw fetched.reason;
    }
    const record = { source: fetched.value.source, pin };
    // A store that has lost its records is refilled from the card in force, not from the agent's word.
    const first = this.#card ? { source: this.#card.source, pin: undefined } : record;
    const accepted = stored ?? (await records.claim(this.#key, JSON.stringify(first)));
    const baseline = this.#reread((JSON.parse(accepted) as Accepted).source, config);
    const weaker = weakenings(baseline, fetched.value);
    if (weaker.length > 0) {
      this.#hold({ record, weaker, changes: otherChanges(baseline, fetched.value) });
    } else {
      if (accepted !== JSON.stringify(record)) await this.#save(record);
      this.#held = undefined;
      this.#announce(this.#card ?? baseline, fetched.value);
    }
    if (this.#config === config) this.#enforce(this.#held ? baseline : fetched.value);
  }

  /** A key that the operator has pinned since must have signed whatever card is used. */
  #fallBack(accepted: Accepted, pin: string | undefined, config: Config): void {
    const vouchedFor = pin === undefined || pin === accepted.pin;
    if (isDeepStrictEqual(this.#held?.record, accepted)) this.#held = undefined;
    this.#enforce(vouchedFor ? this.#reread(accepted.source, config) : undefined);
  }

  #hold(held: Held): void {
    if (!isDeepStrictEqual(held.weaker, this.#held?.weaker)) {
      this.#options.count('weaker_held');
      this.#options.log.warn(
        { agent: this.#agent, weaker: held.weaker, fix: `a2a-gateway card diff ${this.#agent}` },
        'the card asks for less than the accepted one, and is held until `card accept`',
      );
    }
    this.#held = held;
  }

  #announce(before: Card, after: Card): void {
    if (isDeepStrictEqual(before.source, after.source)) return;
    const { log, count } = this.#options;
    const facts = { agent: this.#agent, version: after.version, changes: otherChanges(before, after) };
    count('updated');
    log.info(facts, 'card updated');
    if (!skillsChangedUnannounced(before, after)) return;
    count('skills_without_version');
    log.warn(facts, 'skills changed without a new card version');
  }

  #report(error: unknown): void {
    const detail = error instanceof Refusal ? error.options.detail : undefined;
    const problem = detail === undefined ? messageOf(error) : `${messageOf(error)} (${detail})`;
    this.#options.count('fetch_failed');
    if (problem !== this.#problem) this.#options.log.warn({ agent: this.#agent, problem }, 'cannot refresh the card');
    this.#problem = problem;
  }

  #reread(source: JsonObject, config: Config): Card {
    return parseCard(source, { config, agent: this.#agent });
  }

  #save(record: Accepted): Promise<void> {
    return this.#options.records.apply([{ kind: 'put', key: this.#key, value: JSON.stringify(record) }]);
  }

  #enforce(card: Card | undefined): void {
    if (isDeepStrictEqual(card, this.#card)) return;
    this.#card = card;
    this.#options.onChange();
  }
}
