import type { Call } from '../../a2a/call.ts';
import { jsonLength } from '../../a2a/unparsed.ts';
import type { Reservation } from '../../quota/reservation.ts';
import type { HasEnded } from '../../quota/running-tasks.ts';
import type { SentMessage } from '../../quota/token-account.ts';
import type { RequestContext } from '../context.ts';
import { AgentTaskClient } from '../forwarding/task-client.ts';
import type { AuthorizedCall } from './authorize.ts';
import type { OutgoingCall } from './rewrite.ts';

/** Charges the call to every limit that applies, or refuses it and charges none. */
export function reserve(
  { context, agent, caller, ownership, skill }: AuthorizedCall,
  { decoded: { call }, writes }: OutgoingCall,
): Promise<Reservation> {
  const { operation } = call;
  const startsTask = operation.subject === 'message' && !(ownership.task && call.isTaskIdPortable);
  return context.snapshot.quotas.reserve({
    id: context.request.record.id,
    caller: caller.id,
    agent: agent.name,
    skill,
    isSend: operation.action === 'send',
    isStream: operation.streams,
    startsTask,
    records: Number(startsTask) + writes.length,
    taskId: ownership.task?.id,
    message: describeMessage(call),
    hasEnded: askAgents(context),
  });
}

function describeMessage({ content, operation, context }: Call): SentMessage | undefined {
  if (!content) return undefined;
  let length = 0;
  for (const part of content.parts) {
    if (part.kind === 'text') length += part.text.length;
    else if (part.kind === 'data') length += jsonLength(part.data ?? '');
  }
  return { length, isBlocking: content.waits && !operation.streams, namesContext: context !== undefined };
}

/** The tasks of an agent that has been removed from the config count as ended. */
function askAgents(context: RequestContext): HasEnded {
  return async (taskId, name) => {
    const { agents } = context.snapshot;
    const agent = agents.get(name);
    return agent ? new AgentTaskClient(context, agent).hasEnded(taskId) : !agents.has(name);
  };
}
