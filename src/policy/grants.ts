import type { Skill } from '../a2a/card.ts';
import type { Action } from '../a2a/operations.ts';
import type { Refusal } from '../core/refusal.ts';
import type { TaskScope } from '../core/task-scope.ts';
import { enforcementOf, type Policy } from './compile.ts';
import { type Decision, decide, NONE, type Subject } from './decide.ts';
import { isEnforceable } from './modes.ts';

/** One caller before one agent. */
export interface PolicyContext {
  readonly policy: Policy;
  readonly subject: Subject;
  readonly agent: string;
  /** As on the agent's card. */
  readonly skills: readonly Skill[];
  /** Whose task the call is about; `own` when left out. */
  readonly tasks?: TaskScope | undefined;
}

/** The rules allow it, but the credentials fall short of what the card asks for a skill. */
export interface UnmetRequirements {
  readonly allowed: false;
  readonly skill: string;
  readonly refusal: Refusal;
  readonly shadowed: readonly string[];
}

export type Grant = Decision | UnmetRequirements;

/** What the rules and the card's requirements say together, of one skill or (left out) of every skill. */
export function grantOf(standing: PolicyContext, action: Action, skill: string | undefined): Grant {
  const { policy, subject, agent, tasks } = standing;
  // Where nothing holds a call to its label, a task may have used any skill, whatever it was called.
  const held = enforcementOf(policy, agent).settings.enforce === undefined ? undefined : skill;
  const decision = decide(policy.index, subject, { agent, action, skill: held, tasks });
  if (!decision.allowed) return decision;
  for (const { id, requirements } of standing.skills) {
    if (requirements.length === 0 || (held !== undefined && id !== held)) continue;
    const refusal = subject.unmet(requirements);
    if (refusal) return { allowed: false, skill: id, refusal, shadowed: NONE };
  }
  return decision;
}

/** The skill whose grant an action on `skill` takes: itself, or every skill for a send that nothing can hold to it. */
export function skillNeeded(
  { policy, agent }: PolicyContext,
  action: Action,
  skill: string | undefined,
): string | undefined {
  if (action !== 'send' || skill === undefined) return skill;
  return isEnforceable(enforcementOf(policy, agent).settings, skill) ? skill : undefined;
}

/** Whether some message to this skill would be let through. */
export function maySend(standing: PolicyContext, skill: string): boolean {
  return grantOf(standing, 'send', skillNeeded(standing, 'send', skill)).allowed;
}
