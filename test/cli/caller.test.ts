import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { chmodSync, lstatSync, statSync, symlinkSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { DAY } from '../../src/core/clock.ts';
import { CARD_BASICS } from '../support/agents/agent.ts';
import { workspace } from './workspace.ts';

const sha256 = (text: string) => createHash('sha256').update(text).digest('hex');
const sales = { upstream: 'http://127.0.0.1:9999', card: 'card.json' };
const card = (more = {}) => JSON.stringify({ ...CARD_BASICS, protocolVersion: '0.3.0', url: sales.upstream, ...more });
const withConfig = (config = {}, files = {}) =>
  workspace({ 'gateway.yaml': { agents: { sales }, ...config }, 'card.json': card(), ...files });
const oauth = {
  securitySchemes: {
    o: { type: 'oauth2', flows: { clientCredentials: { tokenUrl: 'https://idp.test', scopes: {} } } },
  },
  security: [{ o: ['sales.read'] }, { o: ['sales.admin'] }],
};

describe.concurrent('caller add', () => {
  test('stores only hashes, with a rule and a quota', async () => {
    const here = withConfig();
    const { key, clientSecret } = await here.ok(
      'caller add finance/ledger --key --oauth --allow sales --quota 1000/day',
    );

    expect([key, clientSecret]).toEqual([expect.stringMatching(/^a2ag_.{43}$/), expect.stringMatching(/^a2as_.{43}$/)]);
    expect(here.yaml().orgs.finance.callers).toEqual({
      ledger: { keys: [{ sha256: sha256(key) }], secrets: [{ sha256: sha256(clientSecret) }] },
    });
    expect(here.yaml('policies/callers.yaml')).toMatchObject({
      rules: [{ allow: ['send', 'read', 'cancel', 'card'], callers: ['finance/ledger'], agents: ['sales'] }],
      limits: [{ callers: ['finance/ledger'], messages: ['1000/day'] }],
    });
  });

  test('keeps comments, line endings, the BOM, a symlink and the mode', async () => {
    const text = '\uFEFF# mine\r\nagents:   {}   # aligned\r\n';
    const here = workspace({ 'real/config.yaml': text });
    chmodSync(join(here.folder, 'real/config.yaml'), 0o640);
    symlinkSync('real/config.yaml', join(here.folder, 'gateway.yaml'));
    await here.ok('caller add a/b --key');

    expect(here.read('real/config.yaml').startsWith(`${text}orgs:\r\n`)).toBe(true);
    expect(here.read('real/config.yaml')).not.toMatch(/[^\r]\n/);
    expect(lstatSync(join(here.folder, 'gateway.yaml')).isSymbolicLink()).toBe(true);
    expect(statSync(join(here.folder, 'gateway.yaml')).mode & 0o777).toBe(0o640);
  });

  test('loses no caller when commands run at once, even after one was killed', async () => {
    const here = withConfig(
      {},
      { '.gateway.yaml.lock': `${spawnSync(process.execPath, ['--version']).pid} ${hostname()}` },
    );
    const names = ['a', 'b', 'constructor'];
    await Promise.all(names.map((name) => here.ok(`caller add team/${name} --key --allow sales`)));
    expect(Object.keys(here.yaml().orgs.team.callers).toSorted()).toEqual(names);
    expect(here.yaml('policies/callers.yaml').rules).toHaveLength(3);
  });

  test("needs none of the running gateway's variables", async () => {
    const here = withConfig({
      redis: '${NOT_SET_REDIS}',
      admin: { token: '${NOT_SET_TOKEN}', listen: '${NOT_SET_HOST}:9464' },
      limits: { inFlight: '${NOT_SET_COUNT}' },
      issuers: { corp: { issuer: '${NOT_SET_ISSUER}', audience: 'a2a', ca: '${NOT_SET_FILE}' } },
      agents: {
        sales: { ...sales, upstreamAuth: { header: 'X-Key', value: '${NOT_SET_KEY}' } },
        other: { upstream: '${NOT_SET_URL}' },
      },
    });
    const before = here.read('gateway.yaml');
    const added = await here.ok('caller add a/b --key --allow sales');
    expect(added).toMatchObject({ problems: [], warnings: [], agents: [{ curl: expect.stringContaining(added.key) }] });
    expect(here.read('gateway.yaml').startsWith(before)).toBe(true);
  });

  test('grants the scopes of one alternative, not of all', async () => {
    const here = withConfig({}, { 'card.json': card(oauth) });
    await here.ok('caller add a/b --oauth --allow sales --scope extra');
    expect(here.yaml().orgs.a.callers.b.scopes).toEqual(['extra', 'sales.read']);
  });

  test('warns when the credential cannot meet the card', async () => {
    const { stderr } = await withConfig({}, { 'card.json': card(oauth) }).run('caller add a/b --key --allow sales');
    expect(stderr).toMatch(/sales will refuse this credential.*--oauth/);
  });

  test('says what the agent must reach for webhooks', async () => {
    const here = withConfig();
    const { stdout } = await here.run('caller add a/b --key --allow sales --webhook https://hooks.test/a2a');
    expect(stdout).toContain('sales must reach http://localhost:8443/hooks/');
    expect(here.yaml().orgs.a.webhooks).toEqual(['https://hooks.test/a2a']);
    expect(here.yaml('policies/callers.yaml').rules[0].allow).toContain('push');
  });

  test.for([
    ['old/one --key', /exists already.*rotate/],
    ['acme/prod --key --external', /static key alone.*--cert or --oauth/],
    ['old/two --oauth --external', /would change them all/],
    ['a/b --key --allow sales:echo', /all or nothing.*contract.*route.*agent.*declared.*--allow sales\n/],
    ['a/b --key --allow sale', /did you mean sales\?/],
    ['a/b --key --quota 5/week', /--quota: expected a whole number per/],
    ['a/b --token corp:client', /nothing was changed.*corp/],
    ['Old/two --oauth', /org Old differs from old only in case/],
    ['old/One --key', /caller One differs from one only in case/],
    ['a/b --key --days 30', /--days .* needs --cert/],
    ['a/b', /--key, --oauth, --cert/],
    ['ledger --key', /org\/name/],
  ] as const)('refuses %s', async ([line, cause]) => {
    const here = withConfig({ orgs: { old: { callers: { one: {} } } } });
    expect(await here.refused(`caller add ${line}`)).toMatch(cause);
  });
});

describe.concurrent('caller rotate', () => {
  test('gives the old key an expiry, never extends it, and shows it in the list', async () => {
    const soon = new Date(Date.now() + DAY).toISOString();
    const keys = [
      { sha256: sha256('a') },
      { sha256: sha256('b'), expires: soon },
      { sha256: sha256('c'), expires: '2020-01-01' },
    ];
    const here = withConfig({ orgs: { a: { callers: { b: { keys } } } } });
    const { key, oldExpire } = await here.ok('caller rotate a/b --overlap 7d');

    expect(Math.round((Date.parse(oldExpire) - Date.now()) / DAY)).toBe(7);
    expect(here.yaml().orgs.a.callers.b.keys).toEqual([
      { ...keys[0], expires: oldExpire },
      keys[1],
      { sha256: sha256(key) },
    ]);
    expect((await here.run('caller list')).stdout).toContain(`${oldExpire} (in 7d)`);
  });

  test('without an overlap replaces only the kind asked for', async () => {
    const b = { keys: { sha256: sha256('k') }, secrets: [{ sha256: sha256('s') }] };
    const here = withConfig({ orgs: { a: { callers: { b } } } });
    const { key } = await here.ok('caller rotate a/b --key');
    expect(here.yaml().orgs.a.callers.b).toEqual({
      keys: [{ sha256: sha256(key) }],
      secrets: [{ sha256: sha256('s') }],
    });
  });
});

describe.concurrent('caller revoke', () => {
  const orgs = {
    a: { callers: { b: { keys: [{ sha256: sha256('k') }], secrets: [{ sha256: sha256('s') }] }, c: {} } },
  };

  test('takes the caller out of every rule, and leaves a config that loads', async () => {
    const rules = [
      { name: 'alone', allow: 'send', callers: 'a/b' },
      { name: 'shared', allow: 'read', callers: ['a/b', 'a/c'] },
    ];
    const limits = [{ name: 'quota', callers: ['a/b'], streams: 1 }];
    const here = withConfig({ orgs }, { 'policies/one.yaml': { rules }, 'policies/more/two.yml': { limits } });

    expect((await here.ok('caller revoke a/b')).removed.toSorted()).toEqual(['alone', 'quota']);
    expect(here.yaml('policies/one.yaml').rules).toEqual([{ ...rules[1], callers: ['a/c'] }]);
    expect(await here.ok('check --offline')).toMatchObject({ callers: 1, rules: 1, limits: 0 });
  });

  test('can remove one kind of credential', async () => {
    const here = withConfig({ orgs });
    await here.ok('caller revoke a/b --key');
    expect(here.yaml().orgs.a.callers.b).toEqual({ secrets: orgs.a.callers.b.secrets });
  });

  test('succeeds despite an earlier problem, and warns of it', async () => {
    const here = withConfig({ orgs }, { 'policies/broken.yaml': 'rule: []' });
    const { code, stderr } = await here.run('caller revoke a/b');
    expect(code).toBe(0);
    expect(stderr).toMatch(/applies only revocations[\s\S]*broken.yaml:1:1/);
  });
});
