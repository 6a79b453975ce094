import { type AddOptions, addCaller } from '../setup/callers/add.ts';
import type { Onboarding } from '../setup/callers/onboarding.ts';
import { parseDays } from '../setup/certs/certificates.ts';
import type { CommandResult, Invocation } from './command.ts';
import { DAYS_NEED_CERT, describeSecrets, shortPath, warningsOf } from './wording.ts';

type Options = Omit<AddOptions, 'days'> & { readonly days?: string };

export async function callerAddCommand({
  args: [id = ''],
  options,
  configFile,
}: Invocation<Options>): Promise<CommandResult> {
  if (options.days !== undefined && !options.cert) throw new Error(DAYS_NEED_CERT);
  const added = await addCaller(configFile, id, { ...options, days: parseDays(options.days) });
  const files = [configFile, added.policyFile].flatMap((file) => (file ? [shortPath(file)] : []));
  const lines = [
    `Added ${id} to ${files.join(' and ')}.`,
    ...(added.scopes.length > 0 ? [`Scopes: ${added.scopes.join(' ')}`] : []),
    ...describeSecrets(added),
    ...added.agents.flatMap(describeWelcome),
    ...added.notes.map((note) => `\nNote: ${note}.`),
  ];
  return { text: lines.join('\n'), json: added, warnings: warningsOf(added) };
}

function describeWelcome({ agent, url, curl, sdk, note }: Onboarding): string[] {
  return [
    `\n${agent} is at ${url}`,
    ...(note ? [note] : []),
    ...(curl ? ['\n# With curl:', curl] : []),
    ...(sdk ? [`\n# With the JavaScript SDK (${sdk.install}):`, sdk.command] : []),
  ];
}
