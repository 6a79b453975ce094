import type { Call } from '../a2a/call.ts';
import { withText } from '../a2a/unparsed.ts';
import { quote, Refusal } from '../core/refusal.ts';
import { enforcementOf } from './compile.ts';
import type { PolicyContext } from './grants.ts';

/**
 * The skill that a send's labels name, if it has any. Agents differ on which label they read first, so all must agree.
 * The label must be on the card, or be the skill of the task that the send continues.
 */
export function labelOf(
  context: PolicyContext,
  call: Pick<Call, 'labels' | 'content'>,
  taskSkill: string | undefined,
): string | undefined {
  const { policy, agent, skills } = context;
  let label: string | undefined;
  for (const given of call.labels) label = requireSame(label, given);
  for (const metadata of call.content?.metadata ?? []) {
    for (const key of enforcementOf(policy, agent).labelKeys) {
      const given = Object.hasOwn(metadata, key) ? withText(metadata[key]) : null;
      if (typeof given === 'string') label = requireSame(label, given);
      // An agent might convert a value such as ["payroll"] to a string, and use it as the skill.
      else if (given !== null) throw badLabel(`the metadata key ${key} names a skill, so it must be text`);
    }
  }
  if (label === undefined || label === taskSkill || skills.some((skill) => skill.id === label)) return label;
  throw badLabel(`the card of ${agent} has no skill ${quote(label)}`);
}

function requireSame(label: string | undefined, given: string): string {
  if (label === undefined || label === given) return given;
  throw badLabel(`the call names two skills, ${quote(label)} and ${quote(given)}`);
}

function badLabel(message: string): Refusal {
  return new Refusal('skill_not_allowed', message, { fix: 'the caller must name one skill, by its id on the card' });
}
