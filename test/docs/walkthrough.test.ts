import { expect, test } from 'vitest';
import { paste } from '../cli/workspace.ts';
import { runCli } from '../support/gateway.ts';
import { installed } from '../support/programs.ts';
import { argumentsOf, commandsOf, patternOf } from './pages.ts';
import { reader } from './reader.ts';

/** The curl command and the SDK program that `caller add` prints. */
const snippetsIn = (printed: string) => printed.split(/^# With .*\n/m).slice(1);

test.skipIf(!installed('curl'))('the README works as written, and so do certificates and tokens', async () => {
  const user = await reader();
  let printed = '';
  for (const command of commandsOf('README.md', ['console'])) printed += await user.type(command);
  const [curl, sdk] = snippetsIn(printed.replace(/(?<=^EOF\n)[\s\S]*/m, ''));
  expect(await paste(curl!)).toContain('"result"');
  expect(await paste(sdk!)).toMatch(/^\{"id":/);

  const [addNightly, getToken] = commandsOf('docs/authentication.md').filter(({ line }) =>
    line.includes('acme/nightly'),
  );
  const secret = /a2as_\S+/.exec(await user.type(addNightly!))![0];
  expect(await user.shell(`SECRET=${secret}; ${getToken!.line}`)).toContain('"access_token"');

  const [addProd, revoke] = commandsOf('docs/cli.md').filter(({ line }) =>
    /add acme\/prod|revoke acme\/prod$/.test(line),
  );
  const [curlWithCertificate] = snippetsIn(await user.type(addProd!));
  expect(await paste(curlWithCertificate!)).toContain('"result"');
  await user.type(revoke!);
  const refusal = await paste(curlWithCertificate!);
  const why = await user.run(`why ${/\(request (\S+)\)/.exec(refusal)?.[1]}`);
  expect(why.stdout).toMatch(/outcome +refused \(bad_credential\), HTTP 401[\s\S]*\nfix +\S/);
});

test.concurrent.for(commandsOf('policies/README.md'))('in a checkout, $line', async ({ line }) => {
  const { stdout, stderr } = await runCli(argumentsOf(line)!);
  expect(stderr).toBe('');
  expect(stdout).toMatch(/passed|^(allowed|denied): /);
});

test.concurrent.for(commandsOf('docs/policies.md'))('with the example policies, $line', async ({ line, shown }) => {
  const { stdout } = await runCli(argumentsOf(line)!, { cwd: 'policies/examples' });
  expect(stdout).toMatch(patternOf(shown));
});
