import type { Action } from '../a2a/operations.ts';
import { type Caller, patternsMatching } from '../core/caller.ts';
import type { Rule } from './rules.ts';

/** The rules for one caller pattern, agent, action and skill. Each list is sorted by rank. */
export interface RuleBucket {
  readonly allow: Rule[];
  readonly deny: Rule[];
  readonly shadow: Rule[];
}

/** The rules for one caller pattern, agent and action. */
export interface RuleGroup {
  /** Those that name no skill. */
  readonly general: RuleBucket;
  readonly bySkill: ReadonlyMap<string, RuleBucket>;
  /** All deny rules of `bySkill`. Any one of them refuses a call that needs every skill. */
  readonly skillDenies: RuleBucket;
}

/** Finds the rules that apply to a call in a few look-ups, however many rules and callers there are. */
export class RuleIndex {
  readonly #byPattern = new Map<string, PatternRules>();

  constructor(rules: readonly Rule[]) {
    for (const rule of rules) {
      for (const pattern of new Set(rule.callers))
        getOrCreate(this.#byPattern, pattern, () => new PatternRules()).add(rule);
    }
  }

  groupsFor(caller: Caller, agent: string, action: Action): RuleGroup[] {
    return patternsMatching(caller.id)
      .map((pattern) => this.#byPattern.get(pattern)?.groupFor(agent, action))
      .filter((group) => group !== undefined);
  }
}

/** The rules that name one caller pattern. They are grouped on first use, which keeps a reload quick. */
class PatternRules {
  readonly #rules: Rule[] = [];
  readonly #agents = new Set<string>();
  /** Agents that no rule here names share one entry, so this grows no larger than the rules themselves. */
  readonly #groups = new Map<string | undefined, Map<Action, RuleGroup>>();

  add(rule: Rule): void {
    this.#rules.push(rule);
    for (const agent of rule.agents ?? []) this.#agents.add(agent);
  }

  groupFor(agent: string, action: Action): RuleGroup {
    const groups = getOrCreate(this.#groups, this.#agents.has(agent) ? agent : undefined, () => new Map());
    return getOrCreate(groups, action, () => this.#buildGroup(agent, action));
  }

  #buildGroup(agent: string, action: Action): RuleGroup {
    const group = { general: emptyBucket(), bySkill: new Map<string, RuleBucket>(), skillDenies: emptyBucket() };
    for (const rule of this.#rules) {
      if (!rule.actions.includes(action) || rule.agents?.includes(agent) === false) continue;
      const buckets = rule.skills?.map((skill) => getOrCreate(group.bySkill, skill, emptyBucket)) ?? [group.general];
      if (rule.skills && rule.effect === 'deny') buckets.push(group.skillDenies);
      for (const bucket of buckets) bucket[rule.shadow ? 'shadow' : rule.effect].push(rule);
    }
    return group;
  }
}

const emptyBucket = (): RuleBucket => ({ allow: [], deny: [], shadow: [] });

function getOrCreate<K, V>(map: Map<K, V>, key: K, create: () => V): V {
  const found = map.get(key);
  if (found !== undefined) return found;
  const created = create();
  map.set(key, created);
  return created;
}
