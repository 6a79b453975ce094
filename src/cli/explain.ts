import { isIP } from 'node:net';
import { ACTIONS } from '../a2a/operations.ts';
import { Problems } from '../config/problems.ts';
import { didYouMean } from '../config/suggest.ts';
import { enforcementOf } from '../policy/compile.ts';
import { explain, formatExplanation } from '../policy/explain.ts';
import type { CommandHandler } from './command.ts';
import { loadPolicy, readSkills } from './offline-policy.ts';

interface Options {
  readonly action: string;
  readonly scope?: readonly string[];
  readonly address?: string;
}

export const explainCommand: CommandHandler<Options> = async ({ args, options, configFile }) => {
  const [caller = '', agent = '', skill] = args;
  const { scope: scopes, address } = options;
  const action = ACTIONS.find((known) => known === options.action);
  if (!action) throw new Error(`unknown action ${options.action}; ${didYouMean(options.action, ACTIONS)}`);
  if (address !== undefined && isIP(address) === 0) throw new Error(`--address: ${address} is not an IP address`);

  const problems = new Problems();
  const policy = await loadPolicy(configFile, problems);
  problems.throwIfAny();
  // Throws for an unknown agent, before its card is looked for.
  enforcementOf(policy, agent);
  const { cards, warnings } = await readSkills(policy, [agent]);
  const explanation = explain(policy, cards, { caller, agent, skill, action, scopes, address, time: Date.now() });
  return { text: formatExplanation(explanation), json: { ...explanation, cardRead: cards.has(agent) }, warnings };
};
