import type { Skill } from '../a2a/card.ts';
import { loadConfig } from '../config/load.ts';
import { formatProblem, Problems } from '../config/problems.ts';
import { checkAgainstCard, compilePolicy, type Policy } from '../policy/compile.ts';
import type { CardSkills } from '../policy/offline.ts';
import { tryReadCard } from '../setup/agents/read-card.ts';
import { Draft } from '../setup/editing/draft.ts';

/** Compiles only the policy, so that this works on a machine without the gateway's certificates and secrets. */
export async function loadPolicy(configFile: string, problems: Problems): Promise<Policy> {
  const draft = new Draft(configFile);
  const config = loadConfig(configFile, problems, draft.loadOptions);
  draft.requireSet('policies');
  draft.requireSet('timeZone');
  for (const agent of Object.keys(config.agents)) draft.requireSet('agents', agent, 'skills', 'contracts');
  return compilePolicy(config, problems);
}

/** The skills of the agents whose cards can be read, and a warning for each of the others. */
export async function readSkills(
  policy: Policy,
  agents: readonly string[],
): Promise<{ readonly cards: CardSkills; readonly warnings: readonly string[] }> {
  const read = await Promise.all(agents.map(async (name) => [name, await tryReadCard(policy.config, name)] as const));
  const cards = new Map<string, readonly Skill[]>();
  const unread: string[] = [];
  const problems = new Problems();
  for (const [agent, card] of read) {
    if (card instanceof Error) {
      unread.push(`${card.message}; using the skills named in rules and contracts, without their own requirements`);
    } else {
      cards.set(agent, card.skills);
      checkAgainstCard(policy, agent, card, problems);
    }
  }
  return { cards, warnings: [...unread, ...problems.warnings.map(formatProblem)] };
}
