import type { Call, FieldRef } from '../a2a/call.ts';
import type { Edit } from '../a2a/document.ts';
import type { Action } from '../a2a/operations.ts';
import { ANONYMOUS, type Caller } from '../core/caller.ts';
import { Refusal } from '../core/refusal.ts';
import { scopeCovers, type TaskScope } from '../core/task-scope.ts';
import { namespaced, type OwnedKind, type OwnerRecord, type OwnerStore, scopeNeeded } from './owners.ts';

/** The task scope that the rules give the caller for an action on a skill. */
export type GrantedScope = (action: Action, skill: string | undefined) => TaskScope | undefined;

/** From the ids that an agent knows to the ids that their owner chose. */
export type Aliases = ReadonlyMap<string, string>;

export interface ResolvedId {
  /** As the agent knows it. */
  readonly id: string;
  /** `undefined` if it is new, or older than the gateway. */
  readonly record: OwnerRecord | undefined;
}

/** Who owns the task and the context that one call names. */
export interface TaskOwnership {
  /** The existing task that the call is about, and the scope that the caller needs for it. */
  readonly task?: ResolvedId & { readonly scope: TaskScope };
  readonly context?: ResolvedId;
  /** The instance of the agent that has them. */
  readonly instance?: string;
  /** These replace the ids that the caller chose by ids in its own namespace. */
  readonly edits: readonly Edit[];
  readonly aliases?: Aliases;
  /** Whether the call names another caller's work. The agent may then answer with ids that already have an owner. */
  readonly namesForeignWork?: boolean;
}

const NO_IDS: TaskOwnership = { edits: [] };

/** Looks up every id in a call with one read of the store. Another caller's task is refused as an unknown one is. */
export async function resolveOwnership(
  owners: OwnerStore,
  caller: Caller,
  call: Call,
  grantedScope: GrantedScope,
): Promise<TaskOwnership> {
  if (call.taskId === undefined && !call.context && call.referencedTaskIds.length === 0) return NO_IDS;
  const resolver = new OwnershipResolver(owners, caller, call, grantedScope);
  await resolver.resolve();
  const { task, context, instance, edits, aliases, namesForeignWork } = resolver;
  return { task, context, instance, edits, aliases, namesForeignWork };
}

class OwnershipResolver implements TaskOwnership {
  task: TaskOwnership['task'];
  context: ResolvedId | undefined;
  instance: string | undefined;
  readonly edits: Edit[] = [];
  aliases: Map<string, string> | undefined;
  namesForeignWork = false;
  #records: ReadonlyMap<string, OwnerRecord | undefined> = new Map();

  constructor(
    private readonly owners: OwnerStore,
    private readonly caller: Caller,
    private readonly call: Call,
    private readonly grantedScope: GrantedScope,
  ) {}

  async resolve(): Promise<void> {
    const { taskId, context, referencedTaskIds, dialect } = this.call;
    const inOwnNamespace = (id: string | undefined): string | undefined => id && namespaced(this.caller, id);
    // 0.1 lets callers choose task ids, and has the same get, cancel and resubscribe methods as 0.3.
    const chosenTask = dialect.binding === 'jsonrpc' && dialect.version !== '1.0' ? inOwnNamespace(taskId) : undefined;
    const chosenContext = inOwnNamespace(context?.value);
    const keys = [
      ...[taskId, chosenTask, ...referencedTaskIds].flatMap((id) => (id ? this.#key('task', id) : [])),
      ...[context?.value, chosenContext].flatMap((id) => (id ? this.#key('context', id) : [])),
    ];
    const records = await this.owners.find(keys);
    this.#records = new Map(keys.map((key, index) => [key, records[index]]));

    if (taskId !== undefined) this.#resolveTask(taskId, chosenTask);
    if (context && chosenContext) this.#resolveContext(context, chosenContext);
    for (const id of referencedTaskIds) {
      const record = this.#record('task', id);
      const needed = scopeNeeded(this.caller, record);
      // The agent may repeat a referenced task in its reply, so referring to another caller's task needs `read`.
      const granted =
        this.grantedScope('read', record?.skill) ??
        (needed === 'own' ? this.grantedScope('send', record?.skill) : undefined);
      if (!scopeCovers(granted, needed)) throw taskNotFound(id, record);
      this.#use('task', id, record);
    }
  }

  #resolveTask(given: string, chosenId: string | undefined): void {
    const { operation, dialect, taskIdRefs } = this.call;
    const chosen = chosenId === undefined ? undefined : this.#record('task', chosenId);
    const id = chosen && chosenId ? chosenId : given;
    const record = chosen ?? this.#record('task', given);
    const scope = scopeNeeded(this.caller, record);
    // A caller may know that its own task exists. If the rules deny the action, the authorize step says why.
    const isVisible = scope === 'own' || scopeCovers(this.grantedScope(operation.action, record?.skill), scope);
    const choosesId = dialect.version === '0.1' && operation.subject === 'message';

    if (choosesId && chosenId && !(record && isVisible)) return this.#replaceChosenId(taskIdRefs, chosenId, given);
    if (!isVisible) throw taskNotFound(given, record);
    this.task = { id, record, scope };
    this.#use('task', id, record);
    if (id !== given) this.#replaceChosenId(taskIdRefs, id, given);
    if (scope === 'own' && record?.context && record.chosenContext)
      this.#addAlias(record.context, record.chosenContext);
  }

  #resolveContext(ref: FieldRef, chosenId: string): void {
    const { action, subject } = this.call.operation;
    const given = this.#record('context', ref.value);
    const chosen = this.#record('context', chosenId);
    const needed = scopeNeeded(this.caller, given);
    // Access to a task gives access to its own context only. A task with no record already needed the scope `any`.
    const isTaskContext = this.task !== undefined && (!this.task.record || this.task.record.context === ref.value);
    // An id with no record is a new choice of the caller's, except in a list, where it is only a filter.
    const exists = given !== undefined || subject === 'tasks';
    const passesUnchanged =
      isTaskContext ||
      (!chosen && exists && (needed === 'own' || scopeCovers(this.grantedScope(action, given?.skill), needed)));

    this.context = passesUnchanged ? { id: ref.value, record: given } : { id: chosenId, record: chosen };
    if (!passesUnchanged) this.#replaceChosenId([ref], chosenId, ref.value);
    this.#use('context', this.context.id, this.context.record);
  }

  #replaceChosenId(refs: readonly FieldRef[], id: string, chosen: string): void {
    if (this.caller.id === ANONYMOUS.id) {
      throw new Refusal('not_allowed', 'choosing a task or context id needs a credential; leave it to the agent', {
        detail: 'anonymous callers cannot be told apart, so those who chose the same id would share a conversation',
        fix: 'give the caller a credential with `a2a-gateway caller add`',
      });
    }
    for (const { path } of refs) this.edits.push({ path, value: id });
    this.#addAlias(id, chosen);
  }

  #addAlias(id: string, chosen: string): void {
    this.aliases = (this.aliases ?? new Map<string, string>()).set(id, chosen);
  }

  #use(kind: OwnedKind, id: string, record: OwnerRecord | undefined): void {
    this.namesForeignWork ||= record ? record.owner !== this.caller.id : kind === 'task';
    if (!record) return;
    this.instance ??= record.instance;
    this.owners.touch(this.#key(kind, id), record, record.context && this.#key('context', record.context));
  }

  #record(kind: OwnedKind, id: string): OwnerRecord | undefined {
    return this.#records.get(this.#key(kind, id));
  }

  #key(kind: OwnedKind, id: string): string {
    return this.owners.key(kind, this.call.tenant, id);
  }
}

function taskNotFound(id: string, record: OwnerRecord | undefined): Refusal {
  return new Refusal('task_not_found', `Task not found: ${id}`, {
    detail: record
      ? `the task belongs to ${record.owner}`
      : 'no owner is on record: it never existed, expired, or is older than the gateway',
    fix: 'to reach the tasks of others, give a rule `tasks: org` or `tasks: any`',
  });
}

/** The edits that put the ids which a caller chose back into a reply. */
export function restoreChosenIds(refs: readonly FieldRef[], aliases: Aliases | undefined): Edit[] {
  const edits: Edit[] = [];
  for (const { value, path } of refs) {
    const chosen = aliases?.get(value);
    if (chosen !== undefined) edits.push({ path, value: chosen });
  }
  return edits;
}
