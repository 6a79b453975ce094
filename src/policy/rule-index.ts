import type { Action } from '../a2a/operations.ts';
import { type Caller, patternsMatching } from '../core/caller.ts';
import type { Rule } from './rules.ts';

/** Rules that differ only in what must be tested on each call, each list by rank. */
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
  /** The denies of `bySkill`, any one of which takes "every skill" away. */
  readonly skillDenies: RuleBucket;
}

/** Finds the rules that bear on a call in a few look-ups, however many rules and callers there are. */
export class RuleIndex {
  readonly #byPattern = new Map<string, PatternRules>();
  readonly #byCaller = new WeakMap<Caller, readonly PatternRules[]>();

  constructor(rules: readonly Rule[]) {
    for (const rule of rules) {
      for (const pattern of new Set(rule.callers)) ensure(this.#byPattern, pattern, () => new PatternRules()).add(rule);
    }
  }

  groupsFor(caller: Caller, agent: string, action: Action): RuleGroup[] {
    let audiences = this.#byCaller.get(caller);
    if (!audiences) {
      audiences = patternsMatching(caller.id).flatMap((pattern) => this.#byPattern.get(pattern) ?? []);
      this.#byCaller.set(caller, audiences);
    }
    return audiences.map((audience) => audience.groupFor(agent, action));
  }
}

/** The rules that name one caller pattern. They are grouped on first use, which keeps a reload quick. */
class PatternRules {
  readonly #rules: Rule[] = [];
  readonly #agents = new Set<string>();
  /** Agents that no rule here names share one entry, so this grows no larger than the rules themselves. */
  readonly #groups = new Map<string | undefined, Partial<Record<Action, RuleGroup>>>();

  add(rule: Rule): void {
    this.#rules.push(rule);
    for (const agent of rule.agents ?? []) this.#agents.add(agent);
  }

  groupFor(agent: string, action: Action): RuleGroup {
    const groups = ensure(this.#groups, this.#agents.has(agent) ? agent : undefined, noGroups);
    return groups[action] ?? this.#fill(groups, agent, action);
  }

  #fill(groups: Partial<Record<Action, RuleGroup>>, agent: string, action: Action): RuleGroup {
    const group = { general: emptyBucket(), bySkill: new Map<string, RuleBucket>(), skillDenies: emptyBucket() };
    for (const rule of this.#rules) {
      if (!rule.actions.includes(action) || rule.agents?.includes(agent) === false) continue;
      const buckets = rule.skills?.map((skill) => ensure(group.bySkill, skill, emptyBucket)) ?? [group.general];
      if (rule.skills && rule.effect === 'deny') buckets.push(group.skillDenies);
      for (const bucket of buckets) bucket[rule.shadow ? 'shadow' : rule.effect].push(rule);
    }
    groups[action] = group;
    return group;
  }
}

const noGroups = (): Partial<Record<Action, RuleGroup>> => ({});
const emptyBucket = (): RuleBucket => ({ allow: [], deny: [], shadow: [] });

function ensure<K, V>(map: Map<K, V>, key: K, create: () => V): V {
  const found = map.get(key);
  if (found !== undefined) return found;
  const created = create();
  map.set(key, created);
  return created;
}
