import type { Call } from '../../a2a/call.ts';
import type { QuotaRequest, Reservation } from '../../quota/reservation.ts';
import type { StoreWrite } from '../../store/store.ts';
import { TaskOwnership } from '../../tasks/ownership.ts';
import type { Passage } from '../call/passage.ts';
import type { Context } from '../context.ts';
import { Errands } from '../forwarding/task-client.ts';
import type { Inbound } from '../http/request.ts';

/** What a call asks of the limits. */
type Cost = Pick<QuotaRequest, 'skill' | 'message' | 'stream' | 'startsTask' | 'taskId'>;

export function costOf(
  { operation, continuesForCertain }: Call,
  { task }: TaskOwnership,
  skill: string | undefined,
): Cost {
  return {
    skill,
    message: operation.action === 'send',
    stream: operation.streams,
    startsTask: operation.subject === 'message' && !(task && continuesForCertain),
    taskId: task?.id,
  };
}

export function reserve({ inbound, agent, visitor, context }: Passage, cost: Cost): Reservation | Promise<Reservation> {
  const { skill, message, stream, startsTask, taskId } = cost;
  const hasEnded = async (id: string, name: string): Promise<boolean> => {
    const other = context.snapshot.agents.get(name);
    return other ? new Errands(other, context).hasEnded(id) : !context.snapshot.agents.has(name);
  };
  const { id } = inbound.record;
  return context.quotas.reserve({
    id,
    caller: visitor.caller,
    agent: agent.name,
    skill,
    message,
    stream,
    startsTask,
    taskId,
    hasEnded,
  });
}

/** Shows the caller where it stands with its limits, whatever the reply turns out to be. */
export function showTicket({ reply, record }: Inbound, { headers, shadowed }: Reservation): void {
  for (const text of headers) reply.always.push(text);
  if (shadowed.length > 0) record.shadowed = [...record.shadowed, ...shadowed];
}

export function closeTicket({ store }: Context, ticket: Reservation, reachedAgent: boolean): Promise<void> | undefined {
  const changes: StoreWrite[] = [];
  ticket.release(changes, reachedAgent);
  return changes.length > 0 ? store.apply(changes) : undefined;
}
