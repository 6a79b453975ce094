import type { TaskEvent } from '../a2a/read-reply.ts';
import type { StoreWrite } from '../store/store.ts';
import type { OwnerRecord, OwnerStore } from './owners.ts';
import type { TaskOwnership } from './ownership.ts';

/** Who a new task or context belongs to, and where it runs. */
export type NewOwner = Pick<OwnerRecord, 'owner' | 'skill' | 'instance'>;

/** Makes the owner records for the ids that appear in the reply to one send. */
export class OwnerRecorder {
  #lastTask: string | undefined;
  #lastContext: string | undefined;

  constructor(
    private readonly owners: OwnerStore,
    private readonly tenant: string,
    private readonly ownership: TaskOwnership,
  ) {}

  /** These must be stored before the event is passed to the caller. */
  writesFor(event: TaskEvent, { owner, skill, instance }: NewOwner): StoreWrite[] {
    const { task, context, aliases, namesForeignWork } = this.ownership;
    // The events of 0.1 have no context id.
    const { taskId, contextId = this.#lastContext ?? context?.id } = event;
    const isNewContext = contextId !== undefined && contextId !== this.#lastContext;
    const writes = isNewContext ? this.#contextWrites(contextId, { owner, skill, instance }) : [];
    this.#lastContext = contextId;
    if (taskId === undefined || taskId === task?.id || (taskId === this.#lastTask && !isNewContext)) return writes;

    this.#lastTask = taskId;
    const chosen = aliases?.get(taskId);
    const chosenContext = contextId && aliases?.get(contextId);
    const record = { owner, skill, instance, chosen, context: contextId, chosenContext };
    return [...writes, this.owners.put(this.owners.key('task', this.tenant, taskId), record, namesForeignWork)];
  }

  #contextWrites(id: string, created: NewOwner): StoreWrite[] {
    const { task, context, namesForeignWork } = this.ownership;
    const { skill, instance } = created;
    const known = context?.id === id ? context.record : undefined;
    // The context of a task that is being continued already has an owner, or is older than the gateway.
    if (!known && task && (task.record?.context ?? id) === id) return [];
    if (known && known.instance === instance && (known.skill === undefined || known.skill === skill)) return [];
    // A conversation that has used two skills is recorded with none, so that using it needs a grant on all skills.
    const record = known ? { ...known, instance, skill: known.skill === skill ? skill : undefined } : created;
    return [this.owners.put(this.owners.key('context', this.tenant, id), record, namesForeignWork && !known)];
  }
}
