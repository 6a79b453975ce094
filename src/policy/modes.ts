import type { Config } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import type { AgentConfig } from '../config/schema/agent.ts';
import type { SkillsConfig } from '../config/schema/skills.ts';

export const MODE_CHOICES =
  "contract (messages must fit the skill's contract), route (each skill has its own upstream), " +
  "agent (it dispatches on a key or header that the gateway writes) or declared (the caller's label is believed)";

/** The mode that each setting belongs to. */
const SETTINGS = [
  ['contracts', 'contract'],
  ['upstreams', 'route'],
  ['key', 'agent'],
  ['header', 'agent'],
] as const;

/** The metadata key to which the authorized skill is written, if the agent dispatches on one. */
export function dispatchKey({ enforce, key, header }: SkillsConfig): string | undefined {
  return enforce === 'agent' && header === undefined ? (key ?? 'skillId') : undefined;
}

/** Whether the mode can restrict a call to this skill. If it cannot, a send to the skill needs every skill. */
export function isEnforceable(skills: SkillsConfig, skill: string): boolean {
  if (skills.enforce === 'contract') return Object.hasOwn(skills.contracts, skill);
  if (skills.enforce === 'route') return Object.hasOwn(skills.upstreams, skill);
  return skills.enforce !== undefined;
}

/** The agent's mode and what it means, in one line. */
export function describeMode({ skills }: Pick<AgentConfig, 'skills'>): string {
  const names = (bySkill: object): string => Object.keys(bySkill).join(', ') || 'none yet';
  switch (skills.enforce) {
    case undefined:
      return 'all or nothing: a caller that may send can use every skill; set skills.enforce to grant them one by one';
    case 'contract':
      return `contract: a caller granted a skill by name may send only what fits its contract (${names(skills.contracts)}); anything else needs every skill`;
    case 'route':
      return `route: a call that names a skill goes to that skill's upstream (${names(skills.upstreams)}); any other needs every skill`;
    case 'agent': {
      const place = skills.header ? `header ${skills.header}` : `metadata key ${dispatchKey(skills)}`;
      return `agent: the gateway writes the authorized skill to the ${place}, and the agent must dispatch on that alone`;
    }
    case 'declared':
      return "declared: the caller's label is believed, so it can name one skill and ask for another; for metering and callers you trust";
  }
}

export function checkMode(config: Config, agent: string, skills: SkillsConfig, problems: Problems): void {
  const path = ['agents', agent, 'skills'];
  for (const [setting, mode] of SETTINGS) {
    if (skills.enforce === mode || Object.keys(skills[setting] ?? {}).length === 0) continue;
    problems.add(config.at(...path, setting), `${setting} has no effect here; set \`enforce: ${mode}\`, or remove it`);
  }
  if (skills.key !== undefined && skills.header !== undefined) {
    problems.add(config.at(...path, 'header'), 'expected either key or header: the one that the agent dispatches on');
  }

  const servedBy = new Map([[JSON.stringify(config.agents[agent]?.upstream), 'the agent as a whole']]);
  for (const [skill, upstream] of Object.entries(skills.upstreams)) {
    const other = servedBy.get(JSON.stringify(upstream));
    if (other === undefined) {
      servedBy.set(JSON.stringify(upstream), skill);
    } else {
      const consequence = 'so a caller granted it can use all that is served there; give it an upstream of its own';
      problems.warn(config.at(...path, 'upstreams', skill), `${skill} has the upstream of ${other}, ${consequence}`);
    }
  }
}
