import { hash } from 'node:crypto';
import { type Endpoint } from '../a2a/card.ts';
import { type Caller, orgOf } from '../core/caller.ts';
import type { Clock } from '../core/clock.ts';
import type { TaskScope } from '../core/task-scope.ts';
import type { RecordStore, StoreWrite } from '../store/store.ts';

/** Who made a task, a context or a file. This is the stored form. */
export interface OwnerRecord {
  readonly owner: string;
  /** Absent if the call that made it was not restricted to one skill. */
  readonly skill?: string | undefined;
  /** The instance of the agent that knows it. */
  readonly instance?: string | undefined;
  /** The id that the owner chose and knows it by. */
  readonly chosen?: string | undefined;
  /** A task's context as the agent knows it, and as its owner chose it. */
  readonly context?: string | undefined;
  readonly chosenContext?: string | undefined;
  readonly savedAt?: number;
}

export type OwnedKind = 'task' | 'context' | 'file' | 'alias' | 'mention';

/** Use renews a record at most this many times in its lifetime. It is kept longer by one such interval. */
const RENEWALS = 720;

/** The scope that a rule must give for this caller to use something. Without a record, that is `any`. */
export function scopeNeeded(caller: Caller, record: OwnerRecord | undefined): TaskScope {
  if (record?.owner === caller.id) return 'own';
  return record && orgOf(record.owner) === caller.org ? 'org' : 'any';
}

/** The id that the agent gets instead of one that a caller chose. It has the form of a UUID, which many agents require. */
export function namespaced(caller: Caller, chosen: string): string {
  const hex = hash('sha256', `${caller.id}\n${chosen}`);
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-4${hex.slice(13, 16)}-a${hex.slice(17, 20)}-${hex.slice(20, 32)}`;
}

/** The owners of one agent's ids. */
export class OwnerStore {
  constructor(
    private readonly records: RecordStore,
    private readonly clock: Clock,
    private readonly agent: string,
    private readonly lifetimeMs: number,
  ) {}

  key(kind: OwnedKind, tenant: string, id: string): string {
    return `${kind}/${this.agent}/${tenant && encodeURIComponent(tenant)}/${id}`;
  }

  async find(keys: readonly string[]): Promise<(OwnerRecord | undefined)[]> {
    if (keys.length === 0) return [];
    return (await this.records.get(keys)).map((text) =>
      text === undefined ? undefined : (JSON.parse(text) as OwnerRecord),
    );
  }

  /** A task's record in each tenant of these endpoints, for when its tenant is not known. */
  findTask(endpoints: readonly Endpoint[], id: string): Promise<(OwnerRecord | undefined)[]> {
    return this.find(endpoints.map(({ tenant = '' }) => this.key('task', tenant, id)));
  }

  /** With `ifAbsent`, an owner that is already on record stays. */
  put(key: string, record: OwnerRecord, ifAbsent = false): StoreWrite {
    return { kind: 'put', key, value: this.#text(record), ttlMs: this.#ttlMs, ...(ifAbsent && { ifAbsent }) };
  }

  /** Records an owner unless there is one already. */
  async claim(key: string, record: OwnerRecord): Promise<void> {
    this.touch(key, JSON.parse(await this.records.claim(key, this.#text(record), this.#ttlMs)) as OwnerRecord);
  }

  /** Renews a record, and a task's context with it, in the background, so that reads work while writes fail. */
  touch(key: string, record: OwnerRecord, contextKey?: string): void {
    if (this.clock() - (record.savedAt ?? 0) < this.lifetimeMs / RENEWALS) return;
    // The store reports its own failures, and the next use tries again.
    this.#renew(key, record, contextKey).catch(() => {});
  }

  async #renew(key: string, record: OwnerRecord, contextKey: string | undefined): Promise<void> {
    const [context] = await this.find(contextKey ? [contextKey] : []);
    await this.records.apply([
      this.put(key, record),
      ...(context && contextKey ? [this.put(contextKey, context)] : []),
    ]);
  }

  get #ttlMs(): number {
    return Math.ceil(this.lifetimeMs * (1 + 1 / RENEWALS));
  }

  #text({ owner, skill, instance, chosen, context, chosenContext }: OwnerRecord): string {
    return JSON.stringify({ owner, skill, instance, chosen, context, chosenContext, savedAt: this.clock() });
  }
}
