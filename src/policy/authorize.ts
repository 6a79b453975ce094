import type { Skill } from '../a2a/card.ts';
import { ACTIONS, type Action } from '../a2a/operations.ts';
import { ANONYMOUS } from '../core/caller.ts';
import { Refusal } from '../core/refusal.ts';
import type { TaskScope } from '../core/task-scope.ts';
import type { Policy } from './compile.ts';
import { type Allowed, decide, decideAnySkill, type Subject } from './decide.ts';
import { grantOf, maySend, type PolicyContext } from './grants.ts';
import { refusalFor } from './refusals.ts';
import { authorizeSend, type PolicyCall, requireEverySkill, type SkillGrant } from './send.ts';

export type { Subject };

export interface AuthorizationRequest {
  readonly agent: string;
  readonly skills: readonly Skill[];
  readonly action: Action;
  /** Absent for declared routes. */
  readonly call?: PolicyCall | undefined;
  /** The task that the call is about, already found to be in reach. */
  readonly task?:
    | {
        /** Nothing if it was made with every skill, or before the gateway. */
        readonly skill: string | undefined;
        /** The reach that it takes: `own` (the default) for the caller's task, `org` for a colleague's, else `any`. */
        readonly reach?: TaskScope;
      }
    | undefined;
}

export interface Authorization {
  /** Nothing: every skill. */
  readonly skill: string | undefined;
  readonly rule: string;
  /** Shadow denies that would have refused. */
  readonly shadowed: readonly string[];
}

/** Whose tasks of this skill the caller may act on. A task with no skill may hold the work of any, so it takes all. */
export function taskScopeOf(
  policy: Policy,
  subject: Subject,
  agent: string,
  action: Action,
  taskSkill: string | undefined,
  skills: readonly Skill[],
): TaskScope | undefined {
  const grant = grantOf({ policy, subject, agent, skills }, action, taskSkill);
  return grant.allowed ? grant.rule.tasks : undefined;
}

/** Refuses a caller to whom the action is closed for every skill, before anything is looked up on its behalf. */
export function requireAnyGrant(policy: Policy, subject: Subject, agent: string, action: Action): Allowed {
  const decision = decideAnySkill(policy.index, subject, agent, action);
  if (decision.allowed) return decision;
  throw refusalFor({ policy, subject, agent, skills: [] }, decision, { action, reason: 'not_allowed' });
}

/** Says which skill a call counts as and which rule allows it, or throws a Refusal. */
export function authorize(policy: Policy, subject: Subject, request: AuthorizationRequest): Authorization {
  const { agent, skills, action, call, task } = request;
  const standing = { policy, subject, agent, skills, tasks: task?.reach };
  const { skill, grant } = pass(standing, request);
  let { shadowed } = grant;
  if (call && call.webhooks.length > 0 && action !== 'push') {
    shadowed = [...new Set([...shadowed, ...requireGrant(standing, 'push', skill).shadowed])];
  }
  return { skill, rule: grant.rule.name, shadowed };
}

function pass(standing: PolicyContext, { action, call, task }: AuthorizationRequest): SkillGrant {
  const { policy, subject, agent } = standing;
  if (action === 'send') {
    if (call?.content && call.operation.subject === 'message') return authorizeSend(standing, call, call.content, task);
    const hint = 'nothing holds this call to one skill, so it needs every skill';
    return { skill: task?.skill, grant: requireEverySkill(standing, { hint }) };
  }
  if (task) return { skill: task.skill, grant: requireGrant(standing, action, task.skill) };
  if (call?.operation.subject === 'tasks' && subject.caller.id === ANONYMOUS.id) {
    throw new Refusal('not_allowed', 'listing tasks needs a credential', {
      detail: 'anonymous callers cannot be told apart, so a list would show them the tasks of one another',
      fix: 'give the caller a credential with `a2a-gateway caller add`',
    });
  }
  return { skill: undefined, grant: requireAnyGrant(policy, subject, agent, action) };
}

function requireGrant(standing: PolicyContext, action: Action, skill: string | undefined): Allowed {
  const grant = grantOf(standing, action, skill);
  if (grant.allowed) return grant;
  throw refusalFor(standing, grant, { action, reason: 'not_allowed', skill });
}

/** The skills that the caller may send to, less those that a deny of `card` hides. Nothing if the agent is closed to it. */
export function usableSkills(
  policy: Policy,
  subject: Subject,
  agent: string,
  skills: readonly Skill[],
): readonly Skill[] | undefined {
  if (!ACTIONS.some((action) => decideAnySkill(policy.index, subject, agent, action).allowed)) return undefined;
  return skills.filter(({ id: skill }) => {
    const { rule } = decide(policy.index, subject, { agent, action: 'card', skill });
    const hidden = rule?.effect === 'deny' && rule.skills !== undefined;
    return !hidden && maySend({ policy, subject, agent, skills }, skill);
  });
}
