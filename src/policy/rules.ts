import type { Action } from '../a2a/operations.ts';
import type { Config, Located } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import { checkReferences } from '../config/references.ts';
import type { RuleConfig } from '../config/schema/policy.ts';
import { messageOf } from '../core/refusal.ts';
import { TASK_SCOPES, type TaskScope } from '../core/task-scope.ts';
import type { Condition } from './condition.ts';
import { MODE_CHOICES } from './modes.ts';

export interface Rule extends Located, Pick<RuleConfig, 'name' | 'callers' | 'shadow'> {
  readonly effect: 'allow' | 'deny';
  readonly actions: readonly Action[];
  /** `undefined` if the rule applies to all agents. */
  readonly agents: readonly string[] | undefined;
  /** `undefined` if the rule applies to all skills. */
  readonly skills: readonly string[] | undefined;
  readonly scopes: readonly string[];
  readonly tasks: TaskScope;
  readonly when: Condition | undefined;
  /** When several rules match, the one with the lowest rank is reported. Rank does not depend on order in files. */
  readonly rank: number;
}

type Entry = RuleConfig & Located;

/** The rules of every policy file, by rank. */
export async function compileRules(config: Config, problems: Problems): Promise<Rule[]> {
  const named = new Map<string, Entry>();
  for (const entry of config.rules) {
    const duplicate = named.get(entry.name)?.at('name');
    if (duplicate) {
      problems.add(
        entry.at('name'),
        `${duplicate.file}:${duplicate.line} has a rule named ${entry.name} too; rename one`,
      );
    }
    named.set(entry.name, entry);
    checkReferences(entry, config, problems);
    checkSkills(entry, config, problems);
    for (const key of ['require', 'tasks'] as const) {
      if (entry.deny && entry[key]) problems.add(entry.at(key), `${key} belongs to an allow; remove it from this deny`);
    }
  }

  const conditions = await compileConditions(config, problems);
  return config.rules.toSorted(byPrecedence).map((entry, rank) => ({
    name: entry.name,
    effect: entry.deny ? 'deny' : 'allow',
    actions: entry.deny ?? entry.allow ?? [],
    callers: entry.callers,
    agents: entry.agents,
    skills: entry.skills,
    scopes: entry.require?.scopes ?? [],
    tasks: entry.tasks ?? 'own',
    when: conditions.get(entry),
    shadow: entry.shadow,
    rank,
    at: entry.at,
  }));
}

/** Sorts by widest task scope, so that the first match grants the most, and then by the cost of testing the rule. */
function byPrecedence(a: Entry, b: Entry): number {
  const cost = (entry: Entry): number => (entry.when ? 2 : 0) + (entry.require ? 1 : 0);
  const width = (entry: Entry): number => TASK_SCOPES.indexOf(entry.tasks ?? 'own');
  return width(b) - width(a) || cost(a) - cost(b) || (a.name < b.name ? -1 : 1);
}

async function compileConditions(config: Config, problems: Problems): Promise<Map<Entry, Condition>> {
  const conditions = new Map<Entry, Condition>();
  if (!config.rules.some((entry) => entry.when)) return conditions;
  const { conditionCompiler } = await import('./condition.ts');
  const compile = conditionCompiler(config.timeZone);
  for (const entry of config.rules) {
    try {
      if (entry.when) conditions.set(entry, compile(entry.when));
    } catch (error) {
      problems.add(entry.at('when'), `when: ${messageOf(error)}`);
    }
  }
  return conditions;
}

function checkSkills(entry: Entry, { agents }: Config, problems: Problems): void {
  if (!entry.skills) return;
  const unenforced = (entry.agents ?? Object.keys(agents)).find(
    (name) => Object.hasOwn(agents, name) && agents[name]?.skills.enforce === undefined,
  );
  if (unenforced === undefined) return;
  const otherwise = entry.agents ? 'remove `skills`' : 'list the `agents` that this rule is for';
  problems.add(
    entry.at('skills'),
    `this rule names skills, but nothing holds a call to ${unenforced} to one skill; ${otherwise}, ` +
      `or set agents.${unenforced}.skills.enforce to ${MODE_CHOICES}`,
  );
}
