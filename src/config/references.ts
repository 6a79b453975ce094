import { orgOf } from '../core/caller.ts';
import type { Config, Located } from './config.ts';
import type { Problems } from './problems.ts';
import type { RuleConfig } from './schema/policy.ts';
import { didYouMean } from './suggest.ts';

/** A rule or a limit. */
type Referrer = Located & Pick<RuleConfig, 'name' | 'callers' | 'agents' | 'skills' | 'shadow' | 'allow' | 'deny'>;

/** A deny or a limit that is applied. Under a wrong name, it lets through the calls that it was written to stop. */
function restricts({ allow, shadow }: Referrer): boolean {
  return !allow && !shadow;
}

function lapsed({ name, deny }: Referrer, cause: string, advice: string): string {
  return `${cause}, so the ${deny ? 'deny' : 'limit'} ${name} has no effect there; ${advice}`;
}

/** Reports the orgs, callers and agents that an entry names and the config lacks. */
export function checkReferences(entry: Referrer, { registry, agents }: Config, problems: Problems): void {
  const report = (level: 'add' | 'warn', key: string, index: number, cause: string, advice: string): void => {
    if (restricts(entry)) problems.fault(entry.at(key, index), lapsed(entry, cause, advice));
    else problems[level](entry.at(key, index), `${cause}; ${advice}`);
  };
  for (const [index, pattern] of entry.callers.entries()) {
    if (!pattern.includes('/')) continue;
    const org = orgOf(pattern);
    if (!registry.org(org)) {
      const known = registry.orgs.map(({ name }) => name);
      report('add', 'callers', index, `unknown org ${org}`, didYouMean(org, known));
    } else if (!pattern.endsWith('/*') && !registry.caller(pattern)) {
      report('warn', 'callers', index, `there is no caller ${pattern}`, 'correct the name, or remove it here');
    }
  }
  for (const [index, name] of entry.agents?.entries() ?? []) {
    if (Object.hasOwn(agents, name)) continue;
    report('add', 'agents', index, `unknown agent ${name}`, didYouMean(name, Object.keys(agents)));
  }
}

/** Reports the skills in denies and limits that none of their agents has. `skillsOf` is `undefined` with no card. */
export function checkSkillReferences(
  config: Config,
  skillsOf: (agent: string) => readonly { readonly id: string }[] | undefined,
  problems: Problems,
): void {
  const entries: readonly Referrer[] = [...config.rules, ...config.quotas];
  for (const entry of entries) {
    // A deny of `card` alone may hide a skill that only the extended card has.
    if (!entry.skills || !restricts(entry) || entry.deny?.every((action) => action === 'card')) continue;
    const agents = (entry.agents ?? Object.keys(config.agents)).filter((name) => Object.hasOwn(config.agents, name));
    const cards = agents.map(skillsOf);
    if (cards.length === 0 || !cards.every((skills) => skills !== undefined)) continue;
    const offered = cards.flat().map(({ id }) => id);
    for (const [index, skill] of entry.skills.entries()) {
      if (offered.includes(skill)) continue;
      const cause = `the card of ${agents.join(' or ')} has no skill ${skill}`;
      problems.fault(entry.at('skills', index), lapsed(entry, cause, didYouMean(skill, offered)));
    }
  }
}
