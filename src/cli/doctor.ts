import { formatTable } from '../core/text.ts';
import type { AdminOptions } from '../setup/admin-client.ts';
import { doctor } from '../setup/doctor/doctor.ts';
import type { CommandHandler } from './command.ts';
import { countOf } from './wording.ts';

type Options = AdminOptions & { readonly send?: string };

export const doctorCommand: CommandHandler<Options> = async ({ args: [agent], options, configFile }) => {
  const { admin, send: text } = options;
  // From the environment, since arguments can be read by every user of the machine.
  const key = process.env.A2A_GATEWAY_KEY;
  if (text !== undefined && !key) throw new Error("--send needs a caller's API key in A2A_GATEWAY_KEY");

  const testSend = text !== undefined && key ? { text, key } : undefined;
  const findings = await doctor(configFile, { admin, agent, testSend });
  const count = (wanted: string): number => findings.filter(({ level }) => level === wanted).length;
  const table = formatTable(findings.map(({ level, subject, check, message }) => [level, subject, check, message]));
  return {
    text: `${table}\n\n${countOf(count('fail'), 'failure')}, ${countOf(count('warn'), 'warning')}.`,
    json: { findings },
    failed: count('fail') > 0,
  };
};
