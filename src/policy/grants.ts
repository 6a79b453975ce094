import type { Skill } from '../a2a/card.ts';
import type { Action } from '../a2a/operations.ts';
import type { Refusal } from '../core/refusal.ts';
import type { TaskScope } from '../core/task-scope.ts';
import { enforcementOf, type Policy } from './compile.ts';
import { type Decision, type Denied, decide, type Subject } from './decide.ts';
import { isEnforceable } from './modes.ts';

/** The caller and agent that a decision is about. */
export interface PolicyContext {
  readonly policy: Policy;
  readonly subject: Subject;
  readonly agent: string;
  /** As on the agent's card. */
  readonly skills: readonly Skill[];
  /** Whose task the call is about; `own` when left out. */
  readonly tasks?: TaskScope | undefined;
}

/** The rules allow the call, but its credentials do not meet the card's requirements for a skill. */
export interface UnmetRequirements extends Omit<Denied, 'rule'> {
  readonly skill: string;
  readonly refusal: Refusal;
}

export type Grant = Decision | UnmetRequirements;

/** Checks the rules, and then the card's security requirements for the skill. */
export function grantOf(context: PolicyContext, action: Action, skill: string | undefined): Grant {
  const { policy, subject, agent, tasks } = context;
  // Without `skills.enforce` the label is not verified, so the call or task may use any skill.
  const enforcedSkill = enforcementOf(policy, agent).settings.enforce === undefined ? undefined : skill;
  const decision = decide(policy.index, subject, { agent, action, skill: enforcedSkill, tasks });
  if (!decision.allowed) return decision;
  for (const { id, requirements } of context.skills) {
    if (requirements.length === 0 || (enforcedSkill !== undefined && id !== enforcedSkill)) continue;
    const refusal = subject.checkRequirements(requirements);
    if (refusal) return { allowed: false, skill: id, refusal, shadowed: [] };
  }
  return decision;
}

/** The skill that the caller must be granted. A send to a skill that cannot be enforced needs every skill. */
export function skillNeeded(
  { policy, agent }: PolicyContext,
  action: Action,
  skill: string | undefined,
): string | undefined {
  if (action !== 'send' || skill === undefined) return skill;
  return isEnforceable(enforcementOf(policy, agent).settings, skill) ? skill : undefined;
}

/** Whether some message to this skill would be let through. */
export function maySend(context: PolicyContext, skill: string): boolean {
  return grantOf(context, 'send', skillNeeded(context, 'send', skill)).allowed;
}
