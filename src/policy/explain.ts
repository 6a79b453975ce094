import type { Action } from '../a2a/operations.ts';
import { didYouMean } from '../config/suggest.ts';
import { patternsMatching } from '../core/caller.ts';
import type { TaskScope } from '../core/task-scope.ts';
import { formatTable } from '../core/text.ts';
import { enforcementOf, howToEnforce, type Policy } from './compile.ts';
import { unmatchedField } from './decide.ts';
import { type PolicyContext, skillNeeded } from './grants.ts';
import { describeMode } from './modes.ts';
import { type CardSkills, offlineSubject, type Scenario, simulateAccess, skillsOf } from './offline.ts';
import { describeCondition, missingScopes, refusalFor } from './refusals.ts';
import type { Rule } from './rules.ts';

export interface ExplainQuery extends Scenario {
  readonly agent: string;
  readonly action: Action;
  readonly skill?: string | undefined;
}

/** In the order in which they are tested. */
const FIELDS = ['callers', 'agents', 'allow', 'deny', 'skills', 'require', 'when'] as const;

interface Mismatch {
  readonly field: (typeof FIELDS)[number];
  readonly why: string;
}

interface RuleTrace extends Pick<Rule, 'name' | 'effect' | 'shadow'> {
  /** The first field that does not match, or `undefined` if the rule matches. */
  readonly mismatch: Mismatch | undefined;
}

export interface Explanation extends Pick<ExplainQuery, 'caller' | 'agent' | 'action' | 'skill'> {
  readonly allowed: boolean;
  /** The rule that decides, or `undefined` if no rule matches. */
  readonly rule: { readonly name: string; readonly file: string; readonly line: number } | undefined;
  readonly tasks: TaskScope | undefined;
  readonly reason: string | undefined;
  readonly fix: string | undefined;
  /** The skills for which the action is allowed. */
  readonly openSkills: readonly string[];
  /** The one skill that the call is held to, or `undefined` if it may use any. */
  readonly enforcedSkill: string | undefined;
  readonly mode: string;
  /** Shadow rules that would have decided otherwise. */
  readonly shadowed: readonly string[];
  /** Every rule, the nearest to matching first. */
  readonly rules: readonly RuleTrace[];
}

/** Throws an Error if there is no such caller, agent or skill. */
export function explain(policy: Policy, cards: CardSkills, query: ExplainQuery): Explanation {
  const { caller, agent, action, skill } = query;
  const { settings } = enforcementOf(policy, agent);
  const skills = skillsOf(policy, cards, agent, skill === undefined ? [] : [skill]);
  const ids = skills.map(({ id }) => id);
  if (skill !== undefined && !ids.includes(skill)) {
    throw new Error(`the card of ${agent} has no skill ${skill}; ${didYouMean(skill, ids)}`);
  }

  const context = { policy, subject: offlineSubject(policy.config, query), agent, skills };
  const grant = simulateAccess(context, action, skill);
  const needed = skillNeeded(context, action, skill);
  const unenforceable = skill !== undefined && needed === undefined && settings.enforce !== undefined;
  const advice = unenforceable && { fix: howToEnforce(agent, settings, skill) };
  const refusal = grant.allowed
    ? undefined
    : refusalFor(context, grant, { action, reason: 'not_allowed', skill: needed, ...advice });
  const decisive = 'rule' in grant && (grant.allowed || grant.rule?.effect === 'deny') ? grant.rule : undefined;
  const trace = (rule: Rule): RuleTrace => {
    const { name, effect, shadow } = rule;
    return { name, effect, shadow, mismatch: mismatchOf(rule, context, action, needed) };
  };

  return {
    caller,
    agent,
    action,
    skill,
    allowed: grant.allowed,
    rule: decisive && locate(decisive),
    tasks: grant.allowed ? grant.rule.tasks : undefined,
    reason:
      refusal &&
      `${unenforceable ? `${skill} needs every skill, and ` : ''}${refusal.options.detail ?? refusal.message}`,
    fix: refusal?.options.fix,
    openSkills: ids.filter((id) => simulateAccess(context, action, id).allowed),
    enforcedSkill: needed,
    mode: describeMode({ skills: settings }),
    shadowed: grant.shadowed,
    rules: policy.rules.map(trace).toSorted(byClosestMatch),
  };
}

function locate({ name, at }: Rule): Explanation['rule'] {
  const { file, line } = at();
  return { name, file, line };
}

function mismatchOf(
  rule: Rule,
  context: PolicyContext,
  action: Action,
  skill: string | undefined,
): Mismatch | undefined {
  const { subject, agent } = context;
  const notListed = (field: Mismatch['field'], listed: readonly string[], wanted: string): Mismatch => ({
    field,
    why: `[${listed.slice(0, 5).join(', ')}${listed.length > 5 ? ', ...' : ''}] does not cover ${wanted}`,
  });
  if (!patternsMatching(subject.caller.id).some((pattern) => rule.callers.includes(pattern))) {
    return notListed('callers', rule.callers, subject.caller.id);
  }
  if (rule.agents?.includes(agent) === false) return notListed('agents', rule.agents, agent);
  if (!rule.actions.includes(action)) return notListed(rule.effect, rule.actions, action);
  if (rule.skills && !appliesToSkill(rule, action, skill))
    return notListed('skills', rule.skills, skill ?? 'every skill');
  const field = unmatchedField(rule, subject, 'own');
  if (field === 'require') return { field, why: `the scope ${missingScopes(rule, subject)} is missing` };
  return field && { field: 'when', why: describeCondition(rule, subject) };
}

/**
 * Whether a rule with `skills` applies. An allow on any skill gives access to the extended card, and a deny on any
 * skill refuses a call that needs every skill.
 */
function appliesToSkill(rule: Rule, action: Action, skill: string | undefined): boolean {
  if (action === 'card') return rule.effect === 'allow';
  return skill === undefined ? rule.effect === 'deny' : rule.skills?.includes(skill) === true;
}

function byClosestMatch(a: RuleTrace, b: RuleTrace): number {
  const depth = ({ mismatch }: RuleTrace): number => (mismatch ? FIELDS.indexOf(mismatch.field) : FIELDS.length);
  return depth(b) - depth(a) || a.name.localeCompare(b.name);
}

/** What the limits add to an explanation: labelled facts, and whether they refuse a call that the rules allow. */
export interface LimitFacts {
  readonly facts: readonly (readonly [label: string, text: string])[];
  readonly refused: boolean;
}

export function formatExplanation(explanation: Explanation, limits?: LimitFacts): string {
  const { caller, agent, action, skill, allowed, rule, openSkills, shadowed } = explanation;
  const target = action === 'card' ? agent : `${skill ?? 'every skill'} of ${agent}`;
  const facts = Object.entries({
    rule: rule && `${rule.name} (${rule.file}:${rule.line})`,
    tasks: action === 'card' ? undefined : explanation.tasks,
    reason: explanation.reason,
    fix: explanation.fix,
    open: allowed ? undefined : openSkills.join(', '),
    shadow: shadowed.length > 0 && `${shadowed.join(', ')} would ${allowed ? 'deny' : 'allow'} this`,
    mode: explanation.mode,
  }).flatMap(([label, text]) => (text ? [['', label, text]] : []));
  for (const fact of limits?.facts ?? []) facts.push(['', ...fact]);

  // When a rule decides, show only the rules that match.
  const shown = explanation.rules.filter(({ mismatch }) => !rule || !mismatch);
  const traces = shown.map(({ name, effect, shadow, mismatch }) => {
    const outcome = mismatch ? `${mismatch.field}: ${mismatch.why}` : 'matches';
    return ['', `${effect} ${name}`, shadow ? `${outcome} (shadow)` : outcome];
  });
  const verdict = `${allowed ? 'allowed' : 'denied'}${limits?.refused ? ', but refused now' : ''}: ${action} by ${caller} on ${target}`;
  return [verdict, formatTable(facts), '', formatTable(traces)].join('\n').trimEnd();
}
