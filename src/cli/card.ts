import type { CardDiff } from '../cards/watcher.ts';
import { type AdminOptions, callAdmin } from '../setup/admin-client.ts';
import { type LoadedConfig, loadSettings } from '../setup/editing/draft.ts';
import { requireAgent } from '../setup/input.ts';
import type { CommandHandler } from './command.ts';
import { nextCommand } from './wording.ts';

type AcceptOptions = AdminOptions & { readonly digest?: string };

export const cardDiffCommand: CommandHandler<AdminOptions> = async ({ args, options, configFile }) => {
  const loaded = loadSettings(configFile);
  const cards = await Promise.all(
    agentsIn(loaded, args).map((agent) => callAdmin<CardDiff>(loaded, options, 'GET', `/cards/${agent}/diff`)),
  );
  const lines = cards.flatMap((card) =>
    card.held
      ? [
          `${card.agent}: a card with weaker security is waiting for approval.`,
          ...describe(card),
          `To put it in force: ${nextCommand(configFile, `card accept ${card.agent} --digest ${card.digest}`)}`,
        ]
      : [`${card.agent}: no card is being held.`],
  );
  const warnings = cards.flatMap(({ agent, held, problem }) => (problem && !held ? [`${agent}: ${problem}`] : []));
  return { text: lines.join('\n'), json: { cards }, warnings };
};

export const cardAcceptCommand: CommandHandler<AcceptOptions> = async ({ args, options, configFile }) => {
  const loaded = loadSettings(configFile);
  const [agent, ...others] = agentsIn(loaded, args);
  if (agent === undefined || others.length > 0) throw new Error('say whose card: card accept <agent>');
  const query = options.digest === undefined ? '' : `?digest=${encodeURIComponent(options.digest)}`;
  const card = await callAdmin<CardDiff>(loaded, options, 'POST', `/cards/${agent}/accept${query}`);
  if (!card.held) throw new Error(`no card of ${agent} is being held, so there is nothing to accept`);
  return { text: [`${agent}: the new card is in force.`, ...describe(card)].join('\n'), json: card };
};

function agentsIn({ config }: LoadedConfig, args: readonly string[]): readonly string[] {
  for (const agent of args) requireAgent(config, agent);
  return args.length > 0 ? args : Object.keys(config.agents);
}

function describe({ weaker, changes }: CardDiff): string[] {
  return [...weaker.map((line) => `  weaker: ${line}`), ...changes.map((line) => `  also:   ${line}`)];
}
