import { orgOf } from '../core/caller.ts';
import type { Config, Located } from './config.ts';
import type { Problems } from './problems.ts';
import type { RuleConfig } from './schema/policy.ts';
import { didYouMean } from './suggest.ts';

/** A rule or a limit. */
type Referrer = Located & Pick<RuleConfig, 'callers' | 'agents'>;

/** Reports the orgs, callers and agents that an entry names and the config lacks. */
export function checkReferences(entry: Referrer, { registry, agents }: Config, problems: Problems): void {
  for (const [index, pattern] of entry.callers.entries()) {
    if (!pattern.includes('/')) continue;
    const org = orgOf(pattern);
    if (!registry.org(org)) {
      const known = registry.orgs.map(({ name }) => name);
      problems.add(entry.at('callers', index), `unknown org ${org}; ${didYouMean(org, known)}`);
    } else if (!pattern.endsWith('/*') && !registry.caller(pattern)) {
      // Only a warning: as an error it would fail the reload that revokes a caller, and keep its credentials valid.
      problems.warn(entry.at('callers', index), `there is no caller ${pattern}; correct the name, or remove it here`);
    }
  }
  for (const [index, name] of entry.agents?.entries() ?? []) {
    if (Object.hasOwn(agents, name)) continue;
    problems.add(entry.at('agents', index), `unknown agent ${name}; ${didYouMean(name, Object.keys(agents))}`);
  }
}
