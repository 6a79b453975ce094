import type { SecurityRequirements } from '../a2a/card.ts';
import type { Action } from '../a2a/operations.ts';
import type { Caller } from '../core/caller.ts';
import type { Refusal } from '../core/refusal.ts';
import { scopeCovers, type TaskScope } from '../core/task-scope.ts';
import type { ConditionInput } from './condition.ts';
import type { RuleBucket, RuleGroup, RuleIndex } from './rule-index.ts';
import type { Rule } from './rules.ts';

/** An authenticated caller, at the moment of one call. */
export interface Subject extends ConditionInput {
  readonly caller: Caller;
  readonly scopes: ReadonlySet<string>;
  /** The refusal if its credentials do not meet a skill's own security requirements. */
  checkRequirements(requirements: SecurityRequirements): Refusal | undefined;
}

export interface AccessQuery {
  readonly agent: string;
  readonly action: Action;
  /**
   * Throughout policy, a skill of `undefined` means "every skill". The gateway cannot tell which skill such a call or
   * task uses, so it assumes that it may use any. Access then needs an allow rule without `skills`, and a deny rule on
   * any one skill refuses it. Allowing each skill by name is not enough, because an agent may do more than its card
   * lists.
   */
  readonly skill?: string | undefined;
  /** Whose task the call is about; `own` when left out. */
  readonly tasks?: TaskScope | undefined;
}

export interface Allowed {
  readonly allowed: true;
  /** The matching allow rule with the widest task scope. */
  readonly rule: Rule;
  /** Shadow denies that would have refused. */
  readonly shadowed: readonly string[];
}

export interface Denied {
  readonly allowed: false;
  /** The deny rule that matched, or else an allow rule that failed only on its `tasks`, `require` or `when`. */
  readonly rule: Rule | undefined;
  /** Shadow allows that would have let the call through. */
  readonly shadowed: readonly string[];
}

export type Decision = Allowed | Denied;

/** Evaluates the rules, with no side effects. The gateway, `explain` and `policy test` all use it. */
export function decide(index: RuleIndex, subject: Subject, { agent, action, skill, tasks }: AccessQuery): Decision {
  return evaluate(bucketsFor(index.groupsFor(subject.caller, agent, action), skill), subject, tasks ?? 'own');
}

/** Whether the action is allowed for at least one skill. */
export function decideAnySkill(index: RuleIndex, subject: Subject, agent: string, action: Action): Decision {
  const groups = index.groupsFor(subject.caller, agent, action);
  const general = groups.map((group) => group.general);
  let decision = evaluate(general, subject, 'own');
  if (decision.allowed || decision.rule?.effect === 'deny') return decision;
  for (const group of groups) {
    for (const skill of group.bySkill.keys()) {
      const named = evaluate(bucketsFor(groups, skill), subject, 'own');
      if (named.allowed) return named;
      if (!decision.rule && decision.shadowed.length === 0) decision = named;
    }
  }
  return decision;
}

/**
 * Whether the rules could allow this caller, assuming that it has every scope and that each condition is in its favour.
 * Used when there is no request to take those from, as when a push notification is delivered.
 */
export function couldAllow(index: RuleIndex, caller: Caller, query: AccessQuery): boolean {
  const { agent, action, skill, tasks = 'own' } = query;
  const buckets = bucketsFor(index.groupsFor(caller, agent, action), skill);
  const allow = bestMatch(buckets, 'allow', (rule) => scopeCovers(rule.tasks, tasks));
  return allow !== undefined && !bestMatch(buckets, 'deny', (rule) => !rule.when);
}

/** The first of a rule's `tasks`, `require` and `when` that this call does not match. */
export function unmatchedField(
  rule: Rule,
  subject: Subject,
  tasks: TaskScope,
): 'tasks' | 'require' | 'when' | undefined {
  // Fail closed: if a condition cannot be evaluated, a deny rule matches and an allow rule does not.
  if (rule.effect === 'deny') return rule.when?.test(subject) === false ? 'when' : undefined;
  if (!scopeCovers(rule.tasks, tasks)) return 'tasks';
  for (const scope of rule.scopes) if (!subject.scopes.has(scope)) return 'require';
  return rule.when && rule.when.test(subject) !== true ? 'when' : undefined;
}

function bucketsFor(groups: readonly RuleGroup[], skill: string | undefined): RuleBucket[] {
  const buckets: RuleBucket[] = [];
  for (const group of groups) {
    buckets.push(group.general);
    const forSkill = skill === undefined ? group.skillDenies : group.bySkill.get(skill);
    if (forSkill) buckets.push(forSkill);
  }
  return buckets;
}

function evaluate(buckets: readonly RuleBucket[], subject: Subject, tasks: TaskScope): Decision {
  const matches = (rule: Rule): boolean => unmatchedField(rule, subject, tasks) === undefined;
  const deny = bestMatch(buckets, 'deny', matches);
  if (deny) return { allowed: false, rule: deny, shadowed: [] };
  const allow = bestMatch(buckets, 'allow', matches);
  if (allow) return { allowed: true, rule: allow, shadowed: shadowMatches(buckets, 'deny', matches) };
  return {
    allowed: false,
    rule: bestMatch(buckets, 'allow', () => true),
    shadowed: shadowMatches(buckets, 'allow', matches),
  };
}

function bestMatch(
  buckets: readonly RuleBucket[],
  effect: Rule['effect'],
  matches: (rule: Rule) => boolean,
): Rule | undefined {
  let found: Rule | undefined;
  for (const bucket of buckets) {
    const rule = bucket[effect].find(matches);
    if (rule && (!found || rule.rank < found.rank)) found = rule;
  }
  return found;
}

function shadowMatches(
  buckets: readonly RuleBucket[],
  effect: Rule['effect'],
  matches: (rule: Rule) => boolean,
): string[] {
  const names = new Set<string>();
  for (const { shadow } of buckets) {
    for (const rule of shadow) if (rule.effect === effect && matches(rule)) names.add(rule.name);
  }
  return [...names];
}
