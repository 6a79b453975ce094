import { formatTable } from '../core/text.ts';
import { type InitOptions, init } from '../setup/init.ts';
import type { CommandHandler } from './command.ts';
import { nextCommand, shortPath } from './wording.ts';

export const initCommand: CommandHandler<InitOptions> = async ({ args: [url = ''], options, configFile }) => {
  const result = await init(configFile, url, options);
  const facts = [
    ['Agent', `${result.agent}, to be served at ${result.url}`],
    ...(result.skills ? [['Skills', result.skills.join(', ') || 'none on its card']] : []),
    ['Mode', result.mode],
    ...(result.needs ? [['Needs', result.needs]] : []),
    ['Wrote', result.files.map(shortPath).toReversed().join(', ')],
  ];
  const text = `${formatTable(facts)}

Nobody may call it yet. Next:
  ${nextCommand(configFile, `caller add my-team/my-app ${result.flags} --allow ${result.agent}`)}
  ${nextCommand(configFile, 'serve')}`;
  return { text, json: result };
};
