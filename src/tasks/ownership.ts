import type { Call, FieldRef } from '../a2a/call.ts';
import type { Edit } from '../a2a/document.ts';
import type { Action } from '../a2a/operations.ts';
import type { TaskEvent } from '../a2a/read-reply.ts';
import { ANONYMOUS, type Caller } from '../core/caller.ts';
import { Refusal } from '../core/refusal.ts';
import type { TaskScope } from '../core/task-scope.ts';
import { scopeCovers } from '../core/task-scope.ts';
import type { StoreWrite } from '../store/store.ts';
import { namespaced, type OwnedKind, type OwnerRecord, type OwnerStore, scopeNeeded } from './owners.ts';

/** Whose work of this skill the rules let the caller act on. */
export type TaskScopeOf = (action: Action, skill: string | undefined) => TaskScope | undefined;

interface Named {
  /** As the agent knows it. */
  readonly id: string;
  readonly owned: OwnerRecord | undefined;
}

/** From the ids that an agent knows to those that their owner chose. */
export type Aliases = ReadonlyMap<string, string>;

/** The task and context that one call names: whose they are, what the agent calls them, and what the call adds. */
export class TaskOwnership {
  /** The existing task that the call is about. It has no owner if it is older than the gateway. */
  task: (Named & { readonly reach: TaskScope; readonly skill: string | undefined }) | undefined;
  instance: string | undefined;
  /** What puts chosen ids into the caller's namespace. */
  readonly edits: Edit[] = [];
  aliases: Map<string, string> | undefined;
  #context: Named | undefined;
  #recordedTask: string | undefined;
  #recordedContext: string | undefined;
  /** Whether the call names someone else's work, which the agent may answer with in place of something new. */
  #mayResume = false;
  #found: ReadonlyMap<string, OwnerRecord | undefined> | undefined;

  constructor(
    private readonly owners: OwnerStore,
    private readonly caller: Caller,
    private readonly tenant: string,
  ) {}

  static namesAnything({ taskId, context, referencedTaskIds }: Call): boolean {
    return taskId !== undefined || context !== undefined || referencedTaskIds.length > 0;
  }

  /** Looks up all that the call names in one trip, and refuses a foreign task exactly as it does an unknown one. */
  async resolve(call: Call, reachOf: TaskScopeOf): Promise<void> {
    const { taskId, context, referencedTaskIds, dialect } = call;
    const inOwnNamespace = (id: string | undefined): string | undefined => id && namespaced(this.caller, id);
    // 0.1 shares get, cancel and resubscribe with 0.3, so any of those may name a task that its caller chose.
    const chosenTask = dialect.binding === 'jsonrpc' && dialect.version !== '1.0' ? inOwnNamespace(taskId) : undefined;
    const chosenContext = inOwnNamespace(context?.value);
    const keys = [
      ...[taskId, chosenTask, ...referencedTaskIds].flatMap((id) => (id ? this.#key('task', id) : [])),
      ...[context?.value, chosenContext].flatMap((id) => (id ? this.#key('context', id) : [])),
    ];
    const records = await this.owners.find(keys);
    this.#found = new Map(keys.map((key, index) => [key, records[index]]));

    if (taskId !== undefined) this.#resolveTask(call, taskId, chosenTask, reachOf);
    if (context && chosenContext) this.#resolveContext(call, context, chosenContext, reachOf);
    for (const id of referencedTaskIds) {
      const owned = this.#owned('task', id);
      const needed = scopeNeeded(this.caller, owned);
      // The agent is handed the task, and may well repeat it, so someone else's takes the right to read it.
      const granted = reachOf('read', owned?.skill) ?? (needed === 'own' ? reachOf('send', owned?.skill) : undefined);
      if (!scopeCovers(granted, needed)) throw notFound(id, owned);
      this.#use('task', id, owned);
    }
    this.#found = undefined;
  }

  /** Adds the owners of the ids that a reply to a send reveals. They must be stored before it leaves. */
  record(report: TaskEvent, skill: string | undefined, instance: string, changes: StoreWrite[]): void {
    // The events of 0.1 name no context.
    const { taskId, contextId = this.#recordedContext ?? this.#context?.id } = report;
    const owner = this.caller.id;
    const newContext = contextId !== undefined && contextId !== this.#recordedContext;
    if (newContext) {
      this.#recordedContext = contextId;
      this.#recordContext(contextId, skill, instance, changes);
    }
    if (taskId === undefined || taskId === this.task?.id || (taskId === this.#recordedTask && !newContext)) return;
    this.#recordedTask = taskId;
    const chosen = this.aliases?.get(taskId);
    const chosenContext = contextId && this.aliases?.get(contextId);
    const owned = { owner, skill, instance, chosen, context: contextId, chosenContext };
    changes.push(this.owners.put(this.#key('task', taskId), owned, this.#mayResume));
  }

  /** For the webhook relay, which must restore chosen ids before any reply has been recorded. */
  recordAliases(changes: StoreWrite[]): void {
    for (const [id, chosen] of this.aliases ?? []) {
      changes.push(this.owners.put(this.owners.key('alias', '', id), { owner: this.caller.id, chosen }));
    }
  }

  #recordContext(id: string, skill: string | undefined, instance: string, changes: StoreWrite[]): void {
    const known = this.#context?.id === id ? this.#context.owned : undefined;
    // The context of a task that is being continued has its owner already, or is older than the gateway.
    if (!known && this.task && (this.task.owned?.context ?? id) === id) return;
    if (known && known.instance === instance && (known.skill === undefined || known.skill === skill)) return;
    // A conversation that has used two skills is open only to those who have every skill.
    const owned = known
      ? { ...known, instance, skill: known.skill === skill ? skill : undefined }
      : { owner: this.caller.id, skill, instance };
    changes.push(this.owners.put(this.#key('context', id), owned, this.#mayResume && !known));
  }

  #resolveTask(call: Call, given: string, chosenId: string | undefined, reachOf: TaskScopeOf): void {
    const mine = chosenId === undefined ? undefined : this.#owned('task', chosenId);
    const id = mine && chosenId ? chosenId : given;
    const owned = mine ?? this.#owned('task', given);
    const reach = scopeNeeded(this.caller, owned);
    // A caller may know that its own task exists, so it is left to the rules to say why that is closed to it.
    const inReach = reach === 'own' || scopeCovers(reachOf(call.operation.action, owned?.skill), reach);
    const choosesId = call.dialect.version === '0.1' && call.operation.subject === 'message';

    if (choosesId && chosenId && !(owned && inReach)) {
      this.#choose(call.taskIdRefs, chosenId, given);
      return;
    }
    if (!inReach) throw notFound(given, owned);
    this.task = { id, owned, reach, skill: owned?.skill };
    this.#use('task', id, owned);
    if (id !== given) this.#choose(call.taskIdRefs, id, given);
    if (reach === 'own' && owned?.context && owned.chosenContext) this.#alias(owned.context, owned.chosenContext);
  }

  #resolveContext(call: Call, site: FieldRef, chosenId: string, reachOf: TaskScopeOf): void {
    const { action, subject } = call.operation;
    const given = this.#owned('context', site.value);
    const mine = this.#owned('context', chosenId);
    const needed = scopeNeeded(this.caller, given);
    // A task opens its own context and no other. One with no record is open only to those who reach everything.
    const ofTask = this.task !== undefined && (!this.task.owned || this.task.owned.context === site.value);
    // With no record, the id is a new choice, unless it is only a filter for a caller who may see everything.
    const exists = given !== undefined || subject === 'tasks';
    const asGiven =
      ofTask || (!mine && exists && (needed === 'own' || scopeCovers(reachOf(action, given?.skill), needed)));

    this.#context = asGiven ? { id: site.value, owned: given } : { id: chosenId, owned: mine };
    if (!asGiven) this.#choose([site], chosenId, site.value);
    this.#use('context', this.#context.id, this.#context.owned);
  }

  #choose(sites: readonly FieldRef[], id: string, chosen: string): void {
    if (this.caller.id === ANONYMOUS.id) {
      throw new Refusal('not_allowed', 'choosing a task or context id needs a credential; leave it to the agent', {
        detail: 'anonymous callers cannot be told apart, so those who chose the same id would share a conversation',
        fix: 'give the caller a credential with `a2a-gateway caller add`',
      });
    }
    for (const { path } of sites) this.edits.push({ path, value: id });
    this.#alias(id, chosen);
  }

  #alias(id: string, chosen: string): void {
    this.aliases = (this.aliases ?? new Map<string, string>()).set(id, chosen);
  }

  #use(kind: OwnedKind, id: string, owned: OwnerRecord | undefined): void {
    this.#mayResume ||= owned ? owned.owner !== this.caller.id : kind === 'task';
    if (!owned) return;
    this.instance ??= owned.instance;
    this.owners.touch(this.#key(kind, id), owned, owned.context && this.#key('context', owned.context));
  }

  #owned(kind: OwnedKind, id: string): OwnerRecord | undefined {
    return this.#found?.get(this.#key(kind, id));
  }

  #key(kind: OwnedKind, id: string): string {
    return this.owners.key(kind, this.tenant, id);
  }
}

function notFound(id: string, owned: OwnerRecord | undefined): Refusal {
  return new Refusal('task_not_found', `Task not found: ${id}`, {
    detail: owned
      ? `the task belongs to ${owned.owner}`
      : 'no owner is on record: it never existed, expired, or is older than the gateway',
    fix: 'to reach the tasks of others, give a rule `tasks: org` or `tasks: any`',
  });
}

/** The edits that show a caller the ids it chose. */
export function restoreChosenIds(sites: readonly FieldRef[], aliases: Aliases | undefined): Edit[] {
  return sites.flatMap(({ value, path }) => {
    const chosen = aliases?.get(value);
    return chosen === undefined ? [] : { path, value: chosen };
  });
}
