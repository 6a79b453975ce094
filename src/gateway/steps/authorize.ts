import type { Call } from '../../a2a/call.ts';
import { authorize } from '../../policy/authorize.ts';
import { TaskOwnership } from '../../tasks/ownership.ts';
import type { Passage } from '../call/passage.ts';

export async function resolveOwners(
  { agent, visitor, context }: Passage,
  holding: TaskOwnership,
  call: Call,
): Promise<void> {
  await holding.resolve(call, (action, skill) => visitor.reachOf(agent, action, skill, context.snapshot));
}

/** Returns the skill that the call counts as. */
export function authorizeCall(
  { inbound, agent, visitor, context }: Passage,
  call: Call,
  holding: TaskOwnership,
): string | undefined {
  const request = {
    agent: agent.name,
    skills: agent.card.skills,
    action: call.operation.action,
    call,
    task: holding.task,
  };
  const { skill, rule, shadowed } = authorize(context.snapshot.policy, visitor, request);
  const { record } = inbound;
  record.skill = skill;
  record.rule = rule;
  record.shadowed = shadowed;
  return skill;
}
