import { formatTable } from '../core/text.ts';
import { serve } from '../server/serve.ts';
import type { CommandHandler } from './command.ts';

/** Reports once the gateway is listening. The process lives on until a signal has stopped it. */
export const serveCommand: CommandHandler = async ({ configFile }) => {
  const { urls, stopped } = await serve(configFile);
  void stopped.then(() => process.exit());
  return { json: urls, text: formatTable([...Object.entries(urls.agents), ['metrics', urls.metrics]]) };
};
