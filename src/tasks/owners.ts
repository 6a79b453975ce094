import { hash } from 'node:crypto';
import { type Caller, orgOf } from '../core/caller.ts';
import type { Clock } from '../core/clock.ts';
import type { TaskScope } from '../core/task-scope.ts';
import type { RecordStore, StoreWrite } from '../store/store.ts';

/** Who made a task, a context or a file. This is the stored form. */
export interface OwnerRecord {
  readonly owner: string;
  /** Left out if it was made with every skill. */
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

/** A record is written anew at most this often in its life, and lives that much longer to make up for it. */
const RENEWALS = 720;

/** The reach that a rule needs for this caller to touch what `owned` describes. Nobody owns what has no record. */
export function scopeNeeded(caller: Caller, owned: OwnerRecord | undefined): TaskScope {
  if (owned?.owner === caller.id) return 'own';
  return owned && orgOf(owned.owner) === caller.org ? 'org' : 'any';
}

/** What the agent is told in place of an id that a caller chose. It is shaped as a UUID, which many agents insist on. */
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

  /** With `ifAbsent`, an owner that is already on record stays. */
  put(key: string, owned: OwnerRecord, ifAbsent = false): StoreWrite {
    return { kind: 'put', key, value: this.#text(owned), ttlMs: this.#ttlMs, ...(ifAbsent && { ifAbsent }) };
  }

  /** Records an owner unless there is one already. */
  async claim(key: string, owned: OwnerRecord): Promise<void> {
    this.touch(key, JSON.parse(await this.records.claim(key, this.#text(owned), this.#ttlMs)) as OwnerRecord);
  }

  /** Counts as a use, of a task's context too. Nothing waits for it, so that reads go on while writes fail. */
  touch(key: string, owned: OwnerRecord, contextKey?: string): void {
    if (this.clock() - (owned.savedAt ?? 0) < this.lifetimeMs / RENEWALS) return;
    // The store reports its own failures, and the next use tries again.
    this.#renew(key, owned, contextKey).catch(() => {});
  }

  async #renew(key: string, owned: OwnerRecord, contextKey: string | undefined): Promise<void> {
    const [context] = await this.find(contextKey ? [contextKey] : []);
    await this.records.apply([this.put(key, owned), ...(context && contextKey ? [this.put(contextKey, context)] : [])]);
  }

  get #ttlMs(): number {
    return Math.ceil(this.lifetimeMs * (1 + 1 / RENEWALS));
  }

  #text({ owner, skill, instance, chosen, context, chosenContext }: OwnerRecord): string {
    return JSON.stringify({ owner, skill, instance, chosen, context, chosenContext, savedAt: this.clock() });
  }
}
