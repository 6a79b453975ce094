import { duration } from '../config/schema/values.ts';
import { formatTable } from '../core/text.ts';
import { CREDENTIAL_FLAGS, CREDENTIAL_LISTS, type CredentialFlag } from '../setup/callers/credentials.ts';
import { listCallers } from '../setup/callers/list.ts';
import { revokeCaller } from '../setup/callers/revoke.ts';
import { rotateCaller } from '../setup/callers/rotate.ts';
import { parseDays } from '../setup/certs/certificates.ts';
import { loadSettings } from '../setup/editing/draft.ts';
import { parseInput } from '../setup/input.ts';
import type { CommandResult, Invocation } from './command.ts';
import { DAYS_NEED_CERT, describeExpiry, describeSecrets, nextCommand, warningsOf } from './wording.ts';

type Flags = Partial<Record<CredentialFlag, boolean>>;

const kindsIn = (flags: Flags): CredentialFlag[] => CREDENTIAL_FLAGS.filter((kind) => flags[kind]);

export function callerListCommand({ configFile }: Invocation): CommandResult {
  const callers = listCallers(loadSettings(configFile).config);
  const rows = callers.flatMap(({ caller, external, scopes, credentials }) => {
    const held = credentials.map(({ kind, label, expires }) => [`${kind} ${label}`, describeExpiry(expires)]);
    const who = external ? `${caller} (external)` : caller;
    return (held.length > 0 ? held : [['none', '']]).map((cells) => [who, ...cells, scopes.join(' ')]);
  });
  const text =
    rows.length > 0
      ? formatTable([['caller', 'credential', 'expires', 'scopes'], ...rows])
      : `No callers yet. Add one with: ${nextCommand(configFile, 'caller add org/name --key --allow <agent>')}`;
  return { text, json: { callers } };
}

export async function callerRotateCommand({
  args: [id = ''],
  options,
  configFile,
}: Invocation<Flags & { overlap: string; days?: string }>): Promise<CommandResult> {
  if (options.days !== undefined && !options.cert) throw new Error(DAYS_NEED_CERT);
  const overlap = parseInput('--overlap', duration, options.overlap);
  const rotated = await rotateCaller(configFile, id, {
    kinds: kindsIn(options),
    overlap,
    days: parseDays(options.days),
  });
  const old = rotated.oldExpire ? `work until ${describeExpiry(rotated.oldExpire)}` : 'stop working within seconds';
  const text = [`Rotated ${id}. The credentials that these replace ${old}.`, ...describeSecrets(rotated)].join('\n');
  return { text, json: rotated, warnings: warningsOf(rotated), failed: rotated.problems.length > 0 };
}

export async function callerRevokeCommand({
  args: [id = ''],
  options,
  configFile,
}: Invocation<Flags>): Promise<CommandResult> {
  const revoked = await revokeCaller(configFile, id, kindsIn(options));
  const { kinds, removed, problems } = revoked;
  const what = kinds.length > 0 ? `the ${kinds.map((kind) => CREDENTIAL_LISTS[kind]).join(' and ')} of ${id}` : id;
  const lines = [
    problems.length > 0
      ? `Removed ${what} from the config.`
      : `Revoked ${what}. A running gateway follows within seconds.`,
    ...(removed.length > 0 ? [`Removed the rules and limits that were its alone: ${removed.join(', ')}.`] : []),
  ];
  return { text: lines.join('\n'), json: revoked, warnings: warningsOf(revoked), failed: problems.length > 0 };
}
