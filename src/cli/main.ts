#!/usr/bin/env node
import { Command, CommanderError } from 'commander';
import type { CommandHandler } from './command.ts';

type Globals = { readonly config: string; readonly json?: boolean };

const program = new Command('a2a-gateway')
  .description('Authentication, skill policies, quotas and metrics in front of any A2A agent.')
  .option('-c, --config <file>', 'the config file', './gateway.yaml')
  .option('--json', 'print the result as one line of JSON')
  .option('-V, --version', 'print the version')
  .configureHelp({ showGlobalOptions: true })
  .exitOverride()
  .on('option:version', () => {
    const manifest = process.getBuiltinModule('node:module').createRequire(import.meta.url)('../../package.json');
    console.log((manifest as { version: string }).version);
    throw new CommanderError(0, 'commander.version', '');
  });

/** A command's code is loaded only when it runs, which keeps `--help` and typing mistakes quick. */
function lazy<Options>(load: () => Promise<CommandHandler<Options>>): (this: Command) => Promise<void> {
  return async function () {
    const { config, json } = program.opts<Globals>();
    const run = await load();
    const report = await run({ args: this.args, options: this.opts() as Options, configFile: config });
    const output = json ? JSON.stringify(report.json) : report.text.replace(/\n$/, '');
    if (output) await print('log', output);
    for (const warning of report.warnings ?? []) await print('error', `warning: ${warning}`);
    if (report.failed) process.exitCode = 1;
  };
}

/** Output contains text from cards and callers, which must not be able to send commands to the terminal. */
async function print(stream: 'log' | 'error', text: string): Promise<void> {
  const { escapeControlChars } = await import('../core/text.ts');
  console[stream](escapeControlChars(text, { multiline: true }));
}

const repeated = (value: string, earlier: readonly string[] = []): string[] => [...earlier, value];
const DAYS = ['--days <n>', 'how long a new certificate lasts (default: 365)'] as const;
const HOST = ['--host <name>', 'another name or address of the gateway (repeatable)', repeated] as const;
const ADMIN = ['--admin <url>', 'the admin port, if it is not where the config says'] as const;

program
  .command('init')
  .description("read an agent's card, and write gateway.yaml, policies/ and certs/")
  .argument('<url>', 'where the agent runs')
  .option('--name <name>', 'its name in URLs and rules (default: from its card)')
  .option('--card <url-or-file>', 'its card, if that is not at a well-known path')
  .option('--listen <host:port>', 'where callers connect', '127.0.0.1:8443')
  .option('--admin <host:port>', 'where metrics and health checks are served', '127.0.0.1:9464')
  .option('--public-url <url>', 'the URL that callers use (default: localhost)')
  .option('--offline', 'do not read the card')
  .action(lazy(async () => (await import('./init.ts')).initCommand));

program
  .command('serve')
  .description('run the gateway')
  // SIGHUP would end the process while the server's code loads. No file has been read yet, so it can be ignored.
  .hook('preAction', () => void process.on('SIGHUP', () => {}))
  .action(lazy(async () => (await import('./serve.ts')).serveCommand));

program
  .command('check')
  .description('validate the config and policies without starting')
  .option('--offline', "do not compare them with the agents' cards")
  .action(lazy(async () => (await import('./check.ts')).checkCommand));

const caller = program.command('caller').description('add, list, rotate and revoke callers');

caller
  .command('add')
  .description('add a caller, and print what it needs to make a call')
  .argument('<org/name>')
  .option('--key', 'make an API key')
  .option('--oauth', "make a client secret for the gateway's own issuer")
  .option('--cert', "make a client certificate, from a CA for the caller's org")
  .option('--san <name>', "accept certificates with this name from the org's own CA")
  .option('--ca <file>', 'that CA, the first time')
  .option('--token <issuer:subject>', 'accept tokens for this client of an outside issuer')
  .option('--external', 'its org is another organisation, for which a key alone is never enough')
  .option('--allow <agent[:skill]>', 'let it send, read, cancel and see the extended card (repeatable)', repeated)
  .option('--scope <scope>', 'a scope beyond those that the card asks for (repeatable)', repeated)
  .option('--quota <rate>', 'limit its messages, such as 1000/day (repeatable)', repeated)
  .option('--webhook <url>', 'let it have push notifications sent below this URL (repeatable)', repeated)
  .option(...DAYS)
  .action(lazy(async () => (await import('./caller.ts')).callerAddCommand));

caller
  .command('list')
  .description('list callers, their credentials and when those expire')
  .option(...ADMIN)
  .action(lazy(async () => (await import('./caller.ts')).callerListCommand));

caller
  .command('rotate')
  .description("replace a caller's credentials; by default all that the gateway made")
  .argument('<org/name>')
  .option('--key', 'its API key')
  .option('--oauth', 'its client secret')
  .option('--cert', 'its certificate')
  .option('--overlap <duration>', 'how long the old ones go on working, such as 7d', '0')
  .option(...DAYS)
  .action(lazy(async () => (await import('./caller.ts')).callerRotateCommand));

caller
  .command('revoke')
  .description('remove a caller and its rules, or some of its credentials')
  .argument('<org/name>')
  .option('--key', 'only its API keys')
  .option('--oauth', 'only its client secrets')
  .option('--cert', 'only its certificates')
  .option('--token', 'only its tokens from outside issuers')
  .option('--credential <id>', 'only the credential with this id, from `caller list` or the audit log', repeated)
  .option(...ADMIN)
  .action(lazy(async () => (await import('./caller.ts')).callerRevokeCommand));

const certs = program.command('certs').description('make and list certificates');

certs
  .command('init')
  .description('make a private CA and a server certificate, and turn TLS on')
  .option(...HOST)
  .option(...DAYS)
  .action(lazy(async () => (await import('./certs.ts')).certsInitCommand));

certs
  .command('issue')
  .description('issue one more certificate and PKCS#12 bundle to a caller, or a certificate to the server')
  .argument('[org/name]')
  .option('--server', "issue the gateway's own certificate")
  .option(...HOST)
  .option('--force', 'replace the server certificate')
  .option(...DAYS)
  .action(lazy(async () => (await import('./certs.ts')).certsIssueCommand));

certs
  .command('list')
  .description('list certificates and when they expire')
  .action(lazy(async () => (await import('./certs.ts')).certsListCommand));

program
  .command('explain')
  .description('show the rule that decides a call, and the limits on it')
  .argument('<caller>', 'org/name, or anonymous')
  .argument('<agent>')
  .argument('[skill]')
  .option('--action <action>', 'send, read, cancel, push or card', 'send')
  .option('--scope <scope>', 'a scope that the credential carries (repeatable)', repeated)
  .option('--address <ip>', 'the address that the call comes from')
  .option(...ADMIN)
  .action(lazy(async () => (await import('./explain.ts')).explainCommand));

program
  .command('policy')
  .description('work with policies')
  .command('test')
  .description('run the *.test.yaml files beside the policies')
  .argument('[paths...]', 'test files or folders')
  .action(lazy(async () => (await import('./policy-test.ts')).policyTestCommand));

program
  .command('why')
  .description('show how a recent call was decided, and what would let it through')
  .argument('<request-id>', 'from the refusal, or the X-Request-Id header')
  .option(...ADMIN)
  .action(lazy(async () => (await import('./why.ts')).whyCommand));

program
  .command('usage')
  .description("report a month's requests, messages and tokens")
  .option('--month <yyyy-mm>', 'which month (default: this one)')
  .option('--by <columns>', 'any of org, caller, agent and skill, with commas', 'org,agent')
  .option('--csv', 'print CSV')
  .option(...ADMIN)
  .hook('preAction', (usage) => {
    if (usage.opts().csv && program.opts<Globals>().json) throw new Error('expected --csv or --json, not both');
  })
  .action(lazy(async () => (await import('./usage.ts')).usageCommand));

const card = program.command('card').description('review a card whose security has become weaker');

card
  .command('diff')
  .description('show what a held card would change')
  .argument('[agent]', 'by default every agent')
  .option(...ADMIN)
  .action(lazy(async () => (await import('./card.ts')).cardDiffCommand));

card
  .command('accept')
  .description('put in force the held card that `card diff` showed')
  .argument('[agent]', 'may be left out if there is only one')
  .option('--digest <digest>', 'accept only this card (default: the one that `card diff` last showed to anyone)')
  .option(...ADMIN)
  .action(lazy(async () => (await import('./card.ts')).cardAcceptCommand));

program
  .command('doctor')
  .description('check a running gateway as a caller would')
  .argument('[agent]', 'by default every agent')
  .option('--send <text>', 'also send this message, with the API key in A2A_GATEWAY_KEY')
  .option(...ADMIN)
  .action(lazy(async () => (await import('./doctor.ts')).doctorCommand));

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = error instanceof CommanderError ? error.exitCode : 1;
  const message = error instanceof Error ? error.message : String(error);
  if (!(error instanceof CommanderError)) await print('error', `error: ${message}`);
  if (process.exitCode !== 0 && program.opts<Globals>().json) console.log(JSON.stringify({ error: message }));
}
