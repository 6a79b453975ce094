import type { Call, MessageContent } from '../a2a/call.ts';
import { Refusal } from '../core/refusal.ts';
import { enforcementOf, howToEnforce } from './compile.ts';
import type { Checking } from './contracts.ts';
import { type Allowed, type Denied, decide } from './decide.ts';
import { grantOf, maySend, type PolicyContext, type UnmetRequirements } from './grants.ts';
import { labelOf } from './labels.ts';
import { isEnforceable } from './modes.ts';
import { type DeniedRequest, refusalFor } from './refusals.ts';

/** The parts of a call that policy looks at. */
export type PolicyCall = Pick<Call, 'operation' | 'labels' | 'content' | 'isTaskIdPortable' | 'webhooks'>;

/** The skill that a call counts as, and the decision that allows it. */
export interface SkillGrant {
  readonly skill: string | undefined;
  readonly grant: Allowed;
}

/** Why a message does not fit the contract of a skill. */
interface ContractViolation {
  readonly skill: string;
  readonly why: string;
}

const HOW_TO_LABEL = 'in the X-A2A-Skill header, or as skillId in metadata';

/** Allows a message if it is restricted to one skill that the caller was granted, or if the caller has every skill. */
export function* authorizeSend(
  context: PolicyContext,
  call: PolicyCall,
  content: MessageContent,
  task: { readonly skill: string | undefined } | undefined,
): Checking<SkillGrant> {
  const label = labelOf(context, call, task?.skill);
  if (task?.skill !== undefined && label !== undefined && label !== task.skill) {
    const message = `this task belongs to the skill ${task.skill}, and cannot turn to ${label}`;
    throw new Refusal('skill_not_allowed', message, { fix: 'the caller must start a new task for another skill' });
  }
  if (task && task.skill === undefined) {
    const hint = 'this task was not held to one skill, so continuing it needs every skill';
    return { skill: undefined, grant: requireEverySkill(context, { hint }) };
  }

  const { settings, contracts } = enforcementOf(context.policy, context.agent);
  const skill = task?.skill ?? label;
  if (skill === undefined)
    return contracts.size > 0 ? yield* authorizeByContract(context, content) : authorizeUnlabelled(context);

  if (!isEnforceable(settings, skill) || !context.skills.some(({ id }) => id === skill)) {
    const grant = requireEverySkill(context, settings.enforce ? unenforceableAdvice(context, skill) : {});
    // With no upstream of its own, the call goes to the agent as a whole.
    return { skill: settings.enforce === 'route' && !task ? undefined : skill, grant };
  }

  const grant = grantOf(context, 'send', skill);
  if (!grant.allowed) throw sendRefusal(context, grant, { skill });
  const contract = contracts.get(skill);
  let why = contract && (yield* contract.check(content));
  if (why !== undefined && task && call.isTaskIdPortable && contract?.followUp) why = yield* contract.followUp(content);
  if (why === undefined) return { skill, grant };

  const everySkill = grantOf(context, 'send', undefined);
  if (!everySkill.allowed) throw contractRefusal(context, [{ skill, why }]);
  // The message failed the contract, so its label is ignored. Otherwise the caller could avoid another skill's limits,
  // and callers who may read only the labelled skill would see the task.
  return { skill: task?.skill, grant: everySkill };
}

export function requireEverySkill(context: PolicyContext, advice: Pick<DeniedRequest, 'hint' | 'fix'>): Allowed {
  const grant = grantOf(context, 'send', undefined);
  if (grant.allowed) return grant;
  throw sendRefusal(context, grant, advice);
}

function unenforceableAdvice({ policy, agent }: PolicyContext, skill: string): Pick<DeniedRequest, 'hint' | 'fix'> {
  const { settings } = enforcementOf(policy, agent);
  const hint = `${skill} is only for callers granted every skill`;
  return isEnforceable(settings, skill) ? { hint } : { hint, fix: howToEnforce(agent, settings, skill) };
}

function authorizeUnlabelled(context: PolicyContext): SkillGrant {
  const grant = grantOf(context, 'send', undefined);
  if (grant.allowed) return { skill: undefined, grant };
  const allowedSkills = context.skills.map(({ id }) => id).filter((id) => maySend(context, id));
  if (allowedSkills.length === 0) throw sendRefusal(context, grant, {});
  throw sendRefusal(context, grant, {
    hint: `a call that names no skill needs every skill, so name ${allowedSkills.slice(0, 10).join(' or ')} ${HOW_TO_LABEL}`,
    fix: 'have the caller name its skill',
  });
}

/** Standard clients send no label, so the skill is the one granted skill whose contract the message satisfies. */
function* authorizeByContract(context: PolicyContext, content: MessageContent): Checking<SkillGrant> {
  const { policy, subject, agent } = context;
  const { contracts } = enforcementOf(policy, agent);
  const matches: SkillGrant[] = [];
  const violations: ContractViolation[] = [];
  let firstRefusal: Refusal | undefined;
  for (const { id: skill } of context.skills) {
    const contract = contracts.get(skill);
    if (!contract) continue;
    const { allowed, rule } = decide(policy.index, subject, { agent, action: 'send', skill });
    // Skip a skill that no rule allows for this caller, so that the refusal does not reveal its contract.
    if (rule?.effect !== 'allow') continue;
    const why = yield* contract.check(content);
    if (why !== undefined) {
      if (allowed) violations.push({ skill, why });
      continue;
    }
    const grant = grantOf(context, 'send', skill);
    if (grant.allowed) matches.push({ skill, grant });
    else firstRefusal ??= sendRefusal(context, grant, { skill });
  }
  if (matches[0] && matches.length === 1) return matches[0];

  const everySkill = grantOf(context, 'send', undefined);
  if (everySkill.allowed) return { skill: undefined, grant: everySkill };
  if (matches.length > 1) {
    const names = matches.map(({ skill }) => skill).join(' and ');
    throw new Refusal('skill_not_allowed', `the message fits the contracts of ${names}; name one ${HOW_TO_LABEL}`, {
      fix: `have the caller name its skill, or narrow the contracts of ${names} until they do not overlap`,
    });
  }
  if (firstRefusal) throw firstRefusal;
  if (violations.length > 0) throw contractRefusal(context, violations);
  const hint = 'none of its skills has a contract, so a send needs every skill';
  const fix = `add its skills to agents.${agent}.skills.contracts`;
  throw sendRefusal(context, everySkill, { hint, fix });
}

function sendRefusal(
  context: PolicyContext,
  grant: Denied | UnmetRequirements,
  request: Omit<DeniedRequest, 'action' | 'reason'>,
): Refusal {
  return refusalFor(context, grant, { action: 'send', reason: 'skill_not_allowed', ...request });
}

function contractRefusal({ subject, agent }: PolicyContext, violations: readonly ContractViolation[]): Refusal {
  const shown = violations.slice(0, 3);
  const causes = shown.map(({ skill, why }) => `${skill} (${why})`).join(' or ');
  const settings = shown.map(({ skill }) => `agents.${agent}.skills.contracts.${skill}`).join(', ');
  return new Refusal('contract_not_met', `the message does not fit the contract of ${causes}`, {
    by: settings,
    detail: `${subject.caller.id} does not have every skill of ${agent}, so its messages are held to contracts`,
    fix: `have the caller send what the contract describes, or widen ${settings}`,
  });
}
