import { formatTable } from '../core/text.ts';
import { rotateCaller } from '../setup/callers/rotate.ts';
import { listCertificates, parseDays } from '../setup/certs/certificates.ts';
import { setUpServerTls } from '../setup/certs/server-tls.ts';
import { loadSettings } from '../setup/editing/draft.ts';
import type { CommandHandler } from './command.ts';
import { describeExpiry, describeSecrets, shortPath, warningsOf } from './wording.ts';

interface Options {
  readonly server?: boolean;
  readonly host?: readonly string[];
  readonly force?: boolean;
  readonly days?: string;
}

export const certsInitCommand: CommandHandler<Options> = async ({ options, configFile }) => {
  const { host = [], force = false, days } = options;
  const made = await setUpServerTls(configFile, { hosts: host, days: parseDays(days), replace: force });
  const lines = [
    `Certificate: ${shortPath(made.cert)}, for ${made.hosts.join(', ')}, until ${made.expires}`,
    `Private key: ${shortPath(made.key)}`,
    `Callers must trust: ${shortPath(made.ca)}`,
  ];
  return { text: lines.join('\n'), json: made, warnings: warningsOf(made) };
};

export const certsIssueCommand: CommandHandler<Options> = async (invocation) => {
  const { args, options, configFile } = invocation;
  const [id] = args;
  if ((id === undefined) !== Boolean(options.server)) {
    throw new Error('expected either a caller (org/name) or --server');
  }
  if (id === undefined) return certsInitCommand(invocation);
  if (options.host || options.force) throw new Error('--host and --force go with --server');

  const rotation = { kinds: ['cert'], overlap: Number.POSITIVE_INFINITY, days: parseDays(options.days) } as const;
  const issued = await rotateCaller(configFile, id, rotation);
  const text = [`Issued a certificate to ${id}, beside any that it has.`, ...describeSecrets(issued)].join('\n');
  return { text, json: issued, warnings: warningsOf(issued) };
};

export const certsListCommand: CommandHandler = async ({ configFile }) => {
  const certificates = listCertificates(loadSettings(configFile).config);
  const rows = certificates.map(({ file, use, expires, subject }) => [
    shortPath(file),
    use,
    describeExpiry(expires),
    subject,
  ]);
  const text = rows.length > 0 ? formatTable([['file', 'use', 'expires', 'subject'], ...rows]) : 'No certificates.';
  return { text, json: { certificates } };
};
