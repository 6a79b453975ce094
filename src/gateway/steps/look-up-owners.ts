import type { TaskScope } from '../../core/task-scope.ts';
import { type OwnerRecord, scopeNeeded } from '../../tasks/owners.ts';
import { resolveOwnership, type TaskOwnership } from '../../tasks/ownership.ts';
import type { RequestContext } from '../context.ts';
import { requireFile } from '../owned-files.ts';
import type { Agent } from '../snapshot.ts';
import type { DecodedCall } from '../targets/target.ts';
import type { AuthenticatedCaller } from './authenticate.ts';

export interface Ownership extends TaskOwnership {
  /** The file that a declared route downloads. It belongs to the task that returned its URL. */
  readonly file?: { readonly record: OwnerRecord | undefined; readonly scope: TaskScope };
}

/** Finds the owners of the tasks, the context or the file that a call names. Refuses if the caller may not see one. */
export async function lookUpOwners(
  { snapshot }: RequestContext,
  agent: Agent,
  caller: AuthenticatedCaller,
  { call, file }: DecodedCall,
): Promise<Ownership> {
  if (file === undefined) {
    return resolveOwnership(agent.owners, caller.caller, call, (action, skill) =>
      caller.taskScope(snapshot, agent, action, skill),
    );
  }
  const record = await requireFile(snapshot, agent, caller, file, 'unknown_route');
  return { file: { record, scope: scopeNeeded(caller.caller, record) }, instance: record?.instance, edits: [] };
}
