import { formatTable } from '../core/text.ts';
import { check } from '../setup/check.ts';
import type { CommandHandler } from './command.ts';
import { countOf } from './wording.ts';

export const checkCommand: CommandHandler<{ offline?: boolean }> = async ({ options, configFile }) => {
  const checked = await check(configFile, options);
  const { agents, callers, rules, limits, warnings } = checked;
  const counts = [
    countOf(agents.length, 'agent'),
    countOf(callers, 'caller'),
    countOf(rules, 'rule'),
    countOf(limits, 'limit'),
  ];
  const modes = formatTable(agents.map(({ agent, mode }) => [agent, mode]));
  return { text: `${configFile} is valid: ${counts.join(', ')}.\n${modes}`, json: checked, warnings };
};
