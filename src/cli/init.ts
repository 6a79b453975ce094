import { formatTable } from '../core/text.ts';
import { type InitOptions, init } from '../setup/init.ts';
import type { CommandResult, Invocation } from './command.ts';
import { nextCommand, shortPath } from './wording.ts';

export async function initCommand({
  args: [url = ''],
  options,
  configFile,
}: Invocation<InitOptions>): Promise<CommandResult> {
  const made = await init(configFile, url, options);
  const facts = [
    ['Agent', `${made.agent}, to be served at ${made.url}`],
    ...(made.skills ? [['Skills', made.skills.join(', ') || 'none on its card']] : []),
    ['Mode', made.mode],
    ...(made.needs ? [['Needs', made.needs]] : []),
    ['Wrote', made.files.map(shortPath).toReversed().join(', ')],
  ];
  const text = `${formatTable(facts)}

Nobody may call it yet. Next:
  ${nextCommand(configFile, `caller add my-team/my-app ${made.flags} --allow ${made.agent}`)}
  ${nextCommand(configFile, 'serve')}`;
  return { text, json: made };
}
