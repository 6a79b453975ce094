import type { SecurityRequirements } from '../a2a/card.ts';
import type { Action } from '../a2a/operations.ts';
import type { Caller } from '../core/caller.ts';
import type { Refusal } from '../core/refusal.ts';
import type { TaskScope } from '../core/task-scope.ts';
import { scopeCovers } from '../core/task-scope.ts';
import type { ConditionInput } from './condition.ts';
import type { RuleBucket, RuleGroup, RuleIndex } from './rule-index.ts';
import { type Rule } from './rules.ts';

/** An authenticated caller, at the moment of one call. */
export interface Subject extends ConditionInput {
  readonly caller: Caller;
  readonly scopes: ReadonlySet<string>;
  /** Why its credentials fall short of a skill's own requirements, if they do. */
  unmet(requirements: SecurityRequirements): Refusal | undefined;
}

export interface AccessQuery {
  readonly agent: string;
  readonly action: Action;
  /** Left out: every skill at once, which takes an allow that names none and no deny on any. */
  readonly skill?: string | undefined;
  /** Whose task the call is about; `own` when left out. */
  readonly tasks?: TaskScope | undefined;
}

export interface Allowed {
  readonly allowed: true;
  /** Of the allows that match, the one that reaches furthest. */
  readonly rule: Rule;
  /** Shadow denies that would have refused. */
  readonly shadowed: readonly string[];
}

export interface Denied {
  readonly allowed: false;
  /** The deny that matched, or else an allow that came close. */
  readonly rule: Rule | undefined;
  /** Shadow allows that would have let the call through. */
  readonly shadowed: readonly string[];
}

export type Decision = Allowed | Denied;

export const NONE: readonly string[] = [];

/** What the rules say. Pure: the gateway, `explain` and `policy test` all ask here. */
export function decide(index: RuleIndex, subject: Subject, { agent, action, skill, tasks }: AccessQuery): Decision {
  return weigh(bucketsFor(index.groupsFor(subject.caller, agent, action), skill), subject, tasks ?? 'own');
}

/** Whether the action is open for at least one skill. */
export function decideAnySkill(index: RuleIndex, subject: Subject, agent: string, action: Action): Decision {
  const groups = index.groupsFor(subject.caller, agent, action);
  const general = groups.map((group) => group.general);
  let decision = weigh(general, subject, 'own');
  if (decision.allowed || decision.rule?.effect === 'deny') return decision;
  for (const group of groups) {
    for (const skill of group.bySkill.keys()) {
      const named = weigh(bucketsFor(groups, skill), subject, 'own');
      if (named.allowed) return named;
      if (!decision.rule && decision.shadowed.length === 0) decision = named;
    }
  }
  return decision;
}

/**
 * Whether some call by this caller could be allowed. For when the caller is not there to show its scopes or meet a
 * condition, as when a push notification is delivered.
 */
export function couldAllow(index: RuleIndex, caller: Caller, question: AccessQuery): boolean {
  const { agent, action, skill, tasks = 'own' } = question;
  const buckets = bucketsFor(index.groupsFor(caller, agent, action), skill);
  const allow = best(buckets, 'allow', (rule) => scopeCovers(rule.tasks, tasks));
  return allow !== undefined && !best(buckets, 'deny', (rule) => !rule.when);
}

/** The first of a rule's fields that depend on the call, and that this call does not match. */
export function unmatchedField(
  rule: Rule,
  subject: Subject,
  tasks: TaskScope,
): 'tasks' | 'require' | 'when' | undefined {
  // A condition that fails must never open a door: it spoils an allow, and leaves a deny standing.
  if (rule.effect === 'deny') return rule.when?.test(subject) === false ? 'when' : undefined;
  if (!scopeCovers(rule.tasks, tasks)) return 'tasks';
  for (const scope of rule.scopes) if (!subject.scopes.has(scope)) return 'require';
  return rule.when && rule.when.test(subject) !== true ? 'when' : undefined;
}

function bucketsFor(groups: readonly RuleGroup[], skill: string | undefined): RuleBucket[] {
  const buckets: RuleBucket[] = [];
  for (const group of groups) {
    buckets.push(group.general);
    const particular = skill === undefined ? group.skillDenies : group.bySkill.get(skill);
    if (particular) buckets.push(particular);
  }
  return buckets;
}

function weigh(buckets: readonly RuleBucket[], subject: Subject, tasks: TaskScope): Decision {
  const matches = (rule: Rule): boolean => unmatchedField(rule, subject, tasks) === undefined;
  const deny = best(buckets, 'deny', matches);
  if (deny) return { allowed: false, rule: deny, shadowed: NONE };
  const allow = best(buckets, 'allow', matches);
  if (allow) return { allowed: true, rule: allow, shadowed: shadows(buckets, 'deny', matches) };
  return { allowed: false, rule: best(buckets, 'allow', () => true), shadowed: shadows(buckets, 'allow', matches) };
}

function best(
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

function shadows(
  buckets: readonly RuleBucket[],
  effect: Rule['effect'],
  matches: (rule: Rule) => boolean,
): readonly string[] {
  let names = NONE;
  for (const bucket of buckets) {
    for (const rule of bucket.shadow) {
      if (rule.effect === effect && !names.includes(rule.name) && matches(rule)) names = [...names, rule.name];
    }
  }
  return names;
}
