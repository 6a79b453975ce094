import { LABEL_KEYS } from '../a2a/call.ts';
import type { Card } from '../a2a/card.ts';
import type { Config } from '../config/config.ts';
import type { Position, Problems } from '../config/problems.ts';
import type { SkillsConfig } from '../config/schema/skills.ts';
import { didYouMean } from '../config/suggest.ts';
import type { Contract } from './contracts.ts';
import { checkMode, dispatchKey, isEnforceable } from './modes.ts';
import { RuleIndex } from './rule-index.ts';
import { compileRules, type Rule } from './rules.ts';

/** How one agent's skills are enforced. */
export interface Enforcement {
  readonly settings: SkillsConfig;
  readonly contracts: ReadonlyMap<string, Contract>;
  /** The metadata keys whose values are labels. */
  readonly labelKeys: readonly string[];
}

export interface Policy {
  readonly config: Config;
  readonly rules: readonly Rule[];
  readonly index: RuleIndex;
  readonly agents: ReadonlyMap<string, Enforcement>;
}

/** Asynchronous only because the libraries for conditions, patterns and schemas are loaded when a config uses them. */
export async function compilePolicy(config: Config, problems: Problems): Promise<Policy> {
  const rules = await compileRules(config, problems);
  const entries = Object.entries(config.agents);
  const contracts = entries.some(([, { skills }]) => Object.keys(skills.contracts).length > 0)
    ? await (await import('./contracts.ts')).compileContracts(config, problems)
    : undefined;

  const agents = new Map<string, Enforcement>();
  for (const [name, { skills: settings }] of entries) {
    checkMode(config, name, settings, problems);
    const key = dispatchKey(settings);
    const labelKeys = key === undefined ? LABEL_KEYS : [...new Set([...LABEL_KEYS, key])];
    agents.set(name, { settings, contracts: contracts?.get(name) ?? new Map(), labelKeys });
  }
  return { config, rules, index: new RuleIndex(rules), agents };
}

export function enforcementOf(policy: Policy, agent: string): Enforcement {
  const enforcement = policy.agents.get(agent);
  if (!enforcement) throw new Error(`unknown agent ${agent}; ${didYouMean(agent, [...policy.agents.keys()])}`);
  return enforcement;
}

/** A place where the config names a skill of one agent. */
export interface SkillReference {
  readonly skill: string;
  readonly rule?: Rule;
  readonly at: () => Position;
}

export function skillReferences(policy: Policy, agent: string): SkillReference[] {
  const { settings } = enforcementOf(policy, agent);
  const inSettings = (['contracts', 'upstreams'] as const).flatMap((setting) =>
    Object.keys(settings[setting]).map((skill) => ({
      skill,
      at: () => policy.config.at('agents', agent, 'skills', setting, skill),
    })),
  );
  const inRules = policy.rules
    .filter((rule) => rule.agents?.includes(agent) ?? true)
    .flatMap((rule) => rule.skills?.map((skill, index) => ({ skill, rule, at: () => rule.at('skills', index) })) ?? []);
  return [...inSettings, ...inRules];
}

/** Only warns, because a card can change while the gateway runs. */
export function checkAgainstCard(policy: Policy, agent: string, card: Pick<Card, 'skills'>, problems: Problems): void {
  const { settings } = enforcementOf(policy, agent);
  const offered = card.skills.map((skill) => skill.id);
  for (const { skill, rule, at } of skillReferences(policy, agent)) {
    if (!offered.includes(skill)) {
      // A rule for several agents may mean a skill of another.
      if (rule && (rule.agents?.length ?? policy.agents.size) > 1) continue;
      problems.warn(at(), `the card of ${agent} has no skill ${skill}; ${didYouMean(skill, offered)}`);
    } else if (rule?.effect === 'allow' && rule.actions.includes('send') && !isEnforceable(settings, skill)) {
      problems.warn(at(), `this rule lets nobody send to ${skill}; ${howToEnforce(agent, settings, skill)}`);
    }
  }
}

/** What the operator must add before a skill can be granted by name. */
export function howToEnforce(agent: string, { enforce }: SkillsConfig, skill: string): string {
  if (enforce === undefined) return `set agents.${agent}.skills.enforce`;
  return `add ${skill} to agents.${agent}.skills.${enforce === 'route' ? 'upstreams' : 'contracts'}`;
}
