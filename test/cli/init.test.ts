import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { startAgent10 } from '../support/agents/v10.ts';
import { freePort } from '../support/servers.ts';
import { workspace } from './workspace.ts';

const agent = await startAgent10({ card: { name: 'Café Sales!' } });
afterAll(agent.stop);

describe('init', () => {
  test('writes a config that is valid, linked to its schema and keeps secrets out of git', async () => {
    const here = workspace({ '.gitignore': 'node_modules' });
    const { stdout } = await here.run(`init ${agent.url}/.well-known/agent-card.json`);

    expect(stdout).toMatch(/Skills +echo, price-lookup, discount-approval\nMode +all or nothing/);
    expect(here.yaml().agents).toEqual({ 'cafe-sales': { upstream: agent.url } });
    expect(here.read('.gitignore')).toBe('node_modules\n/data/\n/certs/\n');
    for (const key of ['ca-key.pem', 'server-key.pem']) {
      expect(statSync(join(here.folder, 'certs', key)).mode & 0o777).toBe(0o600);
    }
    for (const file of ['gateway.yaml', 'policies/callers.yaml']) {
      expect(existsSync(new URL(/\$schema=(\S+)/.exec(here.read(file))![1]!))).toBe(true);
    }
    expect(await here.ok('check')).toMatchObject({ warnings: [], callers: 0 });
  });

  test('overwrites nothing', async () => {
    expect(await workspace({ 'gateway.yaml': '# mine' }).refused(`init ${agent.url}`)).toContain('exists already');
  });

  test('writes nothing for an agent that is down, unless told to go on', async () => {
    const here = workspace();
    const url = `http://127.0.0.1:${await freePort()}`;
    expect(await here.refused(`init ${url}`)).toMatch(/cannot read the card[\s\S]*--offline/);
    await here.ok(`init ${url} --offline --name 007 --config sub/gateway.yaml`);
    expect(Object.keys(here.yaml('sub/gateway.yaml').agents)).toEqual(['007']);
  });

  test.concurrent.for([
    ['localhost:9999', 'expected an http:// or https:// URL'],
    [`${agent.url} --name a/b`, '--name: expected a name'],
    [`${agent.url} --listen 0.0.0.0:8443`, '--public-url'],
  ])('names the cause when given %s', async ([line, cause]) => {
    expect(await workspace().refused(`init ${line}`)).toContain(cause);
  });
});

describe('check', () => {
  const rule = { name: 'prices', allow: 'send', callers: 'all', agents: 'sales', skills: 'price-lokup' };

  test('needs neither the agent nor the store', async () => {
    const nobody = `127.0.0.1:${await freePort()}`;
    const config = { redis: `redis://${nobody}`, agents: { sales: { upstream: `http://${nobody}` } } };
    const { code, stdout, stderr } = await workspace({ 'gateway.yaml': config }).run('check');
    expect(code).toBe(0);
    expect(stdout).toMatch(/sales +all or nothing: a caller that may send can use every skill/);
    expect(stderr).toMatch(/^warning: .*cannot read the card of sales/);
  });

  test('warns of a skill that the card lacks', async () => {
    const here = workspace({
      'gateway.yaml': { agents: { sales: { upstream: agent.url, skills: { enforce: 'declared' } } } },
      'policies/main.yaml': { rules: [rule] },
    });
    expect((await here.ok('check')).warnings).toContainEqual(expect.stringContaining('did you mean price-lookup?'));
  });

  test('reports every problem with its position', async () => {
    const here = workspace({ 'gateway.yaml': 'agents: {}\nlisen: x\n', 'policies/main.yaml': 'rule: []\n' });
    expect(await here.refused('check')).toMatch(
      /gateway.yaml:2:1: unknown key lisen.*\n.*main.yaml:1:1: unknown key rule/,
    );
  });
});
