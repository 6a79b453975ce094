import { formatTable } from '../core/text.ts';
import { serve } from '../server/serve.ts';
import type { CommandResult, Invocation } from './command.ts';

/** Reports once the gateway is listening. The process lives on until a signal has stopped it. */
export async function serveCommand({ configFile }: Invocation): Promise<CommandResult> {
  const { urls, stopped } = await serve(configFile);
  void stopped.then(() => process.exit());
  return { json: urls, text: formatTable([...Object.entries(urls.agents), ['metrics', urls.metrics]]) };
}
