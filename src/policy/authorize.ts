import type { Skill } from '../a2a/card.ts';
import { ACTIONS, type Action } from '../a2a/operations.ts';
import { parsed } from '../a2a/unparsed.ts';
import { ANONYMOUS } from '../core/caller.ts';
import { Refusal } from '../core/refusal.ts';
import type { TaskScope } from '../core/task-scope.ts';
import type { Policy } from './compile.ts';
import type { Checking } from './contracts.ts';
import { type Allowed, decide, decideAnySkill, type Subject } from './decide.ts';
import { grantOf, maySend, type PolicyContext } from './grants.ts';
import { refusalFor } from './refusals.ts';
import { authorizeSend, type PolicyCall, requireEverySkill, type SkillGrant } from './send.ts';

export type { Subject };

export interface AuthorizationRequest extends Pick<PolicyContext, 'agent' | 'skills'> {
  readonly action: Action;
  /** Without it, the content is not checked, so a send needs every skill. */
  readonly call?: PolicyCall | undefined;
  /** The task that the call is about. The caller has already passed the ownership check. */
  readonly task?: {
    /** `undefined` if it was created with every skill, or if the gateway has no record of it. */
    readonly skill: string | undefined;
    /** The task scope needed: `own` (the default) for the caller's task, `org` for one of its org, else `any`. */
    readonly scope?: TaskScope;
  };
}

export interface Authorization {
  /** The skill that the call counts as, or `undefined` for every skill (see `AccessQuery.skill`). */
  readonly skill: string | undefined;
  readonly rule: string;
  /** Shadow denies that would have refused. */
  readonly shadowed: readonly string[];
}

/** The widest task scope that the caller has for this action and skill, or `undefined` if it has no access. */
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

/** Refuses a caller that may not take the action on any skill. Runs before any task is looked up. */
export function requireAnyGrant(policy: Policy, subject: Subject, agent: string, action: Action): Allowed {
  const decision = decideAnySkill(policy.index, subject, agent, action);
  if (decision.allowed) return decision;
  throw refusalFor({ policy, subject, agent, skills: [] }, decision, { action, reason: 'not_allowed' });
}

/** Says which skill a call counts as and which rule allows it, or throws a Refusal. */
export function* authorizing(policy: Policy, subject: Subject, request: AuthorizationRequest): Checking<Authorization> {
  const { agent, skills, action, call, task } = request;
  const context = { policy, subject, agent, skills, tasks: task?.scope };
  const { skill, grant } = yield* authorizeAction(context, request);
  let { shadowed } = grant;
  if (call && call.webhooks.length > 0 && action !== 'push') {
    shadowed = [...new Set([...shadowed, ...requireGrant(context, 'push', skill).shadowed])];
  }
  return { skill, rule: grant.rule.name, shadowed };
}

/** Runs every test of a contract at once, whatever its cost. It is for commands, which have no other calls to serve. */
export function authorize(policy: Policy, subject: Subject, request: AuthorizationRequest): Authorization {
  const check = authorizing(policy, subject, request);
  let step = check.next();
  while (!step.done) step = check.next(step.value.matcher.test(parsed(step.value.value)));
  return step.value;
}

function* authorizeAction(context: PolicyContext, { action, call, task }: AuthorizationRequest): Checking<SkillGrant> {
  const { policy, subject, agent } = context;
  if (action === 'send') {
    if (call?.content && call.operation.subject === 'message')
      return yield* authorizeSend(context, call, call.content, task);
    const hint = 'nothing holds this call to one skill, so it needs every skill';
    return { skill: task?.skill, grant: requireEverySkill(context, { hint }) };
  }
  if (task) return { skill: task.skill, grant: requireGrant(context, action, task.skill) };
  if (call?.operation.subject === 'tasks' && subject.caller.id === ANONYMOUS.id) {
    throw new Refusal('not_allowed', 'listing tasks needs a credential', {
      detail: 'anonymous callers cannot be told apart, so a list would show them the tasks of one another',
      fix: 'give the caller a credential with `a2a-gateway caller add`',
    });
  }
  return { skill: undefined, grant: requireAnyGrant(policy, subject, agent, action) };
}

function requireGrant(context: PolicyContext, action: Action, skill: string | undefined): Allowed {
  const grant = grantOf(context, action, skill);
  if (grant.allowed) return grant;
  throw refusalFor(context, grant, { action, reason: 'not_allowed', skill });
}

/**
 * The skills that the caller may send to, except those hidden by a rule that denies `card`. Returns `undefined` if the
 * caller may take no action at all on the agent.
 */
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
