import { duration } from '../config/schema/values.ts';
import { formatTable } from '../core/text.ts';
import type { AdminOptions } from '../setup/admin-client.ts';
import { type AddOptions, addCaller } from '../setup/callers/add.ts';
import { CREDENTIAL_FLAGS, CREDENTIAL_LISTS, type CredentialFlag } from '../setup/callers/credentials.ts';
import { type CredentialSummary, fetchCertificatesInUse, listCallers } from '../setup/callers/list.ts';
import type { Onboarding } from '../setup/callers/onboarding.ts';
import { type RevokeResult, revokeCaller, revokeCredential } from '../setup/callers/revoke.ts';
import { rotateCaller } from '../setup/callers/rotate.ts';
import { parseDays } from '../setup/certs/certificates.ts';
import { loadSettings } from '../setup/editing/draft.ts';
import { parseInput } from '../setup/input.ts';
import type { CommandHandler } from './command.ts';
import { describeExpiry, describeSecrets, nextCommand, shortPath, warningsOf } from './wording.ts';

type Flags = Partial<Record<CredentialFlag, unknown>> & { readonly days?: string };
type AddFlags = Flags & Omit<AddOptions, 'days'>;
type RotateFlags = Flags & { readonly overlap: string };
type RevokeFlags = Flags & AdminOptions & { readonly credential?: readonly string[] };

const kindsIn = (flags: Flags): CredentialFlag[] => CREDENTIAL_FLAGS.filter((kind) => flags[kind]);

function certificateDays({ days, cert }: Flags): number {
  if (days === undefined || cert) return parseDays(days);
  throw new Error(
    '--days is the life of a certificate, so it needs --cert; to end a key or secret, give it `expires` in the config',
  );
}

export const callerAddCommand: CommandHandler<AddFlags> = async ({ args: [id = ''], options, configFile }) => {
  const added = await addCaller(configFile, id, { ...options, days: certificateDays(options) });
  const files = [configFile, added.policyFile].flatMap((file) => (file ? [shortPath(file)] : []));
  const lines = [
    `Added ${id} to ${files.join(' and ')}.`,
    ...(added.scopes.length > 0 ? [`Scopes: ${added.scopes.join(' ')}`] : []),
    ...describeSecrets(added),
    ...added.agents.flatMap(describeOnboarding),
    ...added.notes.map((note) => `\nNote: ${note}.`),
  ];
  return { text: lines.join('\n'), json: added, warnings: warningsOf(added) };
};

function describeOnboarding({ agent, url, curl, sdk, note }: Onboarding): string[] {
  return [
    `\n${agent} is at ${url}`,
    ...(note ? [note] : []),
    ...(curl ? ['\n# With curl:', curl] : []),
    ...(sdk ? [`\n# With the JavaScript SDK (${sdk.install}):`, sdk.command] : []),
  ];
}

export const callerListCommand: CommandHandler<AdminOptions> = async ({ options, configFile }) => {
  const loaded = loadSettings(configFile);
  const hasCertificates = loaded.config.registry.callers.some(({ certs }) => certs.length > 0);
  const inUse = hasCertificates ? await fetchCertificatesInUse(loaded, options) : [];
  const callers = listCallers(loaded.config, inUse instanceof Error ? [] : inUse);
  const rows = callers.flatMap(({ caller, external, scopes, credentials }) => {
    const held = credentials.flatMap(describeCredential);
    const who = external ? `${caller} (external)` : caller;
    return (held.length > 0 ? held : [['none', '', '']]).map((cells) => [who, ...cells, scopes.join(' ')]);
  });
  const text =
    rows.length > 0
      ? formatTable([['caller', 'credential', 'id', 'expires', 'scopes'], ...rows])
      : `No callers yet. Add one with: ${nextCommand(configFile, 'caller add org/name --key --allow <agent>')}`;
  const isIncomplete = inUse instanceof Error && callers.some(({ credentials }) => credentials.some(hasUnknownExpiry));
  const warnings = isIncomplete
    ? [`only the running gateway knows when partners' certificates expire: ${inUse.message}`]
    : [];
  return { text, json: { callers }, warnings };
};

function hasUnknownExpiry({ kind, expires }: CredentialSummary): boolean {
  return kind === 'cert' && expires === undefined;
}

/** A row for the entry, and one for each certificate that it matches by name. */
function describeCredential(credential: CredentialSummary): string[][] {
  const { id, kind, label, expires, inUse = [] } = credential;
  return [
    [`${kind} ${label}`, id, hasUnknownExpiry(credential) ? 'unknown until used' : describeExpiry(expires)],
    ...inUse.filter((one) => one.id !== id).map((one) => ['  in use', one.id, describeExpiry(one.expires)]),
  ];
}

export const callerRotateCommand: CommandHandler<RotateFlags> = async ({ args: [id = ''], options, configFile }) => {
  const overlap = parseInput('--overlap', duration, options.overlap);
  const rotation = { kinds: kindsIn(options), overlap, days: certificateDays(options) };
  const rotated = await rotateCaller(configFile, id, rotation);
  const old = rotated.oldExpire ? `work until ${describeExpiry(rotated.oldExpire)}` : 'stop working within seconds';
  const text = [`Rotated ${id}. The credentials that these replace ${old}.`, ...describeSecrets(rotated)].join('\n');
  return { text, json: rotated, warnings: warningsOf(rotated), failed: rotated.problems.length > 0 };
};

async function revoke(configFile: string, id: string, options: RevokeFlags): Promise<RevokeResult> {
  const kinds = kindsIn(options);
  const [credential, ...more] = options.credential ?? [];
  if (credential === undefined) return revokeCaller(configFile, id, kinds);
  if (kinds.length + more.length > 0) {
    throw new Error('--credential revokes one credential; give it once, and without --key, --oauth, --cert or --token');
  }
  const loaded = loadSettings(configFile, { skipInvalid: true });
  const inUse = credential.startsWith('cert-') ? await fetchCertificatesInUse(loaded, options) : [];
  const owners = new Map(inUse instanceof Error ? [] : inUse.map((one) => [one.id, one.caller]));
  return revokeCredential(configFile, id, credential, (certificate) => owners.get(certificate));
}

export const callerRevokeCommand: CommandHandler<RevokeFlags> = async ({ args: [id = ''], options, configFile }) => {
  const revoked = await revoke(configFile, id, options);
  const { kinds, credential, removed } = revoked;
  const lists = kinds.map((kind) => CREDENTIAL_LISTS[kind]).join(' and ');
  const what = credential ? `${credential} of ${id}` : lists ? `the ${lists} of ${id}` : id;
  const lines = [
    `Revoked ${what}. A running gateway applies this within seconds.`,
    ...(removed.length > 0 ? [`Removed the rules and limits that named only it: ${removed.join(', ')}.`] : []),
  ];
  return { text: lines.join('\n'), json: revoked, warnings: warningsOf(revoked) };
};
