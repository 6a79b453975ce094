import type { Call, MessageContent } from '../a2a/call.ts';
import { Refusal } from '../core/refusal.ts';
import { enforcementOf, howToEnforce } from './compile.ts';
import { type Allowed, type Denied, decide } from './decide.ts';
import { grantOf, maySend, type PolicyContext, type UnmetRequirements } from './grants.ts';
import { labelOf } from './labels.ts';
import { isEnforceable } from './modes.ts';
import { type DeniedRequest, refusalFor } from './refusals.ts';

/** The parts of a call that policy looks at. */
export type PolicyCall = Pick<Call, 'operation' | 'labels' | 'content' | 'continuesForCertain' | 'webhooks'>;

/** The skill that a call counts as (nothing: every skill), and the grant that lets it through. */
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

/** A message is either held to one skill that the caller was granted, or it needs every skill. */
export function authorizeSend(
  standing: PolicyContext,
  call: PolicyCall,
  content: MessageContent,
  task: { readonly skill: string | undefined } | undefined,
): SkillGrant {
  const label = labelOf(standing, call, task?.skill);
  if (task?.skill !== undefined && label !== undefined && label !== task.skill) {
    const message = `this task belongs to the skill ${task.skill}, and cannot turn to ${label}`;
    throw new Refusal('skill_not_allowed', message, { fix: 'the caller must start a new task for another skill' });
  }
  if (task && task.skill === undefined) {
    const hint = 'this task was not held to one skill, so continuing it needs every skill';
    return { skill: undefined, grant: requireEverySkill(standing, { hint }) };
  }

  const { settings, contracts } = enforcementOf(standing.policy, standing.agent);
  const skill = task?.skill ?? label;
  if (skill === undefined) return contracts.size > 0 ? sendByContract(standing, content) : sendUnnamed(standing);

  if (!isEnforceable(settings, skill) || !standing.skills.some(({ id }) => id === skill)) {
    const grant = requireEverySkill(standing, settings.enforce ? unheld(standing, skill) : {});
    // With no upstream of its own, the call goes to the agent as a whole.
    return { skill: settings.enforce === 'route' && !task ? undefined : skill, grant };
  }

  const grant = grantOf(standing, 'send', skill);
  if (!grant.allowed) throw sendRefusal(standing, grant, { skill });
  const contract = contracts.get(skill);
  let why = contract?.check(content);
  if (why !== undefined && task && call.continuesForCertain && contract?.followUp) why = contract.followUp(content);
  if (why === undefined) return { skill, grant };

  const every = grantOf(standing, 'send', undefined);
  if (!every.allowed) throw contractRefusal(standing, [{ skill, why }]);
  // The label is now only a claim. Believing it would dodge other skills' limits, and show the task to this one's readers.
  return { skill: task?.skill, grant: every };
}

export function requireEverySkill(standing: PolicyContext, advice: Pick<DeniedRequest, 'hint' | 'fix'>): Allowed {
  const grant = grantOf(standing, 'send', undefined);
  if (grant.allowed) return grant;
  throw sendRefusal(standing, grant, advice);
}

function unheld({ policy, agent }: PolicyContext, skill: string): Pick<DeniedRequest, 'hint' | 'fix'> {
  const { settings } = enforcementOf(policy, agent);
  const hint = `${skill} is only for callers granted every skill`;
  return isEnforceable(settings, skill) ? { hint } : { hint, fix: howToEnforce(agent, settings, skill) };
}

function sendUnnamed(standing: PolicyContext): SkillGrant {
  const grant = grantOf(standing, 'send', undefined);
  if (grant.allowed) return { skill: undefined, grant };
  const open = standing.skills.map(({ id }) => id).filter((id) => maySend(standing, id));
  if (open.length === 0) throw sendRefusal(standing, grant, {});
  throw sendRefusal(standing, grant, {
    hint: `a call that names no skill needs every skill, so name ${open.slice(0, 10).join(' or ')} ${HOW_TO_LABEL}`,
    fix: 'have the caller name its skill',
  });
}

/** Stock clients send no label, so the message's own shape picks among the skills that the caller was granted. */
function sendByContract(standing: PolicyContext, content: MessageContent): SkillGrant {
  const { policy, subject, agent } = standing;
  const { contracts } = enforcementOf(policy, agent);
  const passes: SkillGrant[] = [];
  const misfits: ContractViolation[] = [];
  let nearest: Refusal | undefined;
  for (const { id: skill } of standing.skills) {
    const contract = contracts.get(skill);
    if (!contract) continue;
    const { allowed, rule } = decide(policy.index, subject, { agent, action: 'send', skill });
    // A contract that no rule offers to this caller is not tried, so that a refusal tells nothing of it.
    if (rule?.effect !== 'allow') continue;
    const why = contract.check(content);
    if (why !== undefined) {
      if (allowed) misfits.push({ skill, why });
      continue;
    }
    const grant = grantOf(standing, 'send', skill);
    if (grant.allowed) passes.push({ skill, grant });
    else nearest ??= sendRefusal(standing, grant, { skill });
  }
  if (passes[0] && passes.length === 1) return passes[0];

  const every = grantOf(standing, 'send', undefined);
  if (every.allowed) return { skill: undefined, grant: every };
  if (passes.length > 1) {
    const names = passes.map(({ skill }) => skill).join(' and ');
    throw new Refusal('skill_not_allowed', `the message fits the contracts of ${names}; name one ${HOW_TO_LABEL}`, {
      fix: `have the caller name its skill, or narrow the contracts of ${names} until they do not overlap`,
    });
  }
  if (nearest) throw nearest;
  if (misfits.length > 0) throw contractRefusal(standing, misfits);
  const hint = 'none of its skills has a contract, so a send needs every skill';
  const fix = `add its skills to agents.${agent}.skills.contracts`;
  throw sendRefusal(standing, every, { hint, fix });
}

function sendRefusal(
  standing: PolicyContext,
  grant: Denied | UnmetRequirements,
  attempt: Omit<DeniedRequest, 'action' | 'reason'>,
): Refusal {
  return refusalFor(standing, grant, { action: 'send', reason: 'skill_not_allowed', ...attempt });
}

function contractRefusal({ subject, agent }: PolicyContext, misfits: readonly ContractViolation[]): Refusal {
  const shown = misfits.slice(0, 3);
  const causes = shown.map(({ skill, why }) => `${skill} (${why})`).join(' or ');
  const settings = shown.map(({ skill }) => `agents.${agent}.skills.contracts.${skill}`).join(', ');
  return new Refusal('contract_not_met', `the message does not fit the contract of ${causes}`, {
    by: settings,
    detail: `${subject.caller.id} does not have every skill of ${agent}, so its messages are held to contracts`,
    fix: `have the caller send what the contract describes, or widen ${settings}`,
  });
}
