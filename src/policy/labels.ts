import type { Call } from '../a2a/call.ts';
import { quote, Refusal } from '../core/refusal.ts';
import { enforcementOf } from './compile.ts';
import type { PolicyContext } from './grants.ts';

/**
 * The one skill that a send names, if it names any. Agents read labels in differing orders, so all must agree.
 * `taskSkill` stays a good label for its task even after it has left the card.
 */
export function labelOf(
  standing: PolicyContext,
  call: Pick<Call, 'labels' | 'content'>,
  taskSkill: string | undefined,
): string | undefined {
  const { policy, agent, skills } = standing;
  let label: string | undefined;
  for (const given of call.labels) label = agree(label, given);
  for (const metadata of call.content?.metadata ?? []) {
    for (const key of enforcementOf(policy, agent).labelKeys) {
      const given = Object.hasOwn(metadata, key) ? metadata[key] : null;
      if (typeof given === 'string') label = agree(label, given);
      // An agent might well make a skill's name out of ["payroll"].
      else if (given !== null) throw badLabel(`the metadata key ${key} names a skill, so it must be text`);
    }
  }
  if (label === undefined || label === taskSkill || skills.some((skill) => skill.id === label)) return label;
  throw badLabel(`the card of ${agent} has no skill ${quote(label)}`);
}

function agree(label: string | undefined, given: string): string {
  if (label === undefined || label === given) return given;
  throw badLabel(`the call names two skills, ${quote(label)} and ${quote(given)}`);
}

function badLabel(message: string): Refusal {
  return new Refusal('skill_not_allowed', message, { fix: 'the caller must name one skill, by its id on the card' });
}
